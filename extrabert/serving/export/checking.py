"""Compare an exported model's graphs with the model that they came from."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from extrabert.errors import ExtrabertError
from extrabert.serving.export.source import PROBES, Model
from extrabert.serving.runtime import ExportedModel
from extrabert.tasks import Encoded
from extrabert.tokenization import Tokens

TOLERANCE = 2e-3
# For the encoder's vectors. Rounding moves them by far less than this, and a wrong graph by about their own length.
_TOLERANCES = {"fp32": TOLERANCE, "fp16": 0.1, "bf16": 0.1, "int8": 0.25}


class GraphMismatchError(ExtrabertError):
    """A graph's outputs are not the model's."""


def require_close(differences: Mapping[str, float], tolerance: float) -> None:
    if wrong := {part: difference for part, difference in differences.items() if not difference <= tolerance}:
        raise GraphMismatchError(
            f"The graph's outputs differ from the model's, so it was not kept: {wrong}. Use fp32, or run it in torch."
        )


@torch.no_grad()
def check(model: Model, exported: ExportedModel) -> float:
    """On other shapes than the graphs were traced with. Returns the largest relative difference."""
    tokenizer = model.encoder.tokenizer
    texts = tokenizer.encode([*PROBES, (PROBES[0], PROBES[3])], read_all=True)
    every_token = [tokens.reading(range(len(tokens))) for tokens in texts]
    encoders = {top: model.encoder_of(top) if top else model.encoder for top in [None, *exported.encoder.branches]}
    of_encoder = max(
        _difference(exported.encoder.span_vectors(batch, [top]), encoder.read(batch))
        for top, encoder in encoders.items()
        for batch in (texts[3:4], every_token)
    )
    require_close({"the encoder": of_encoder}, _TOLERANCES[exported.encoder.precision])

    vectors, of_heads = model.encoder.read(every_token), dict[str, float]()
    for name, task in exported.tasks.items():
        items = [_reading(texts[0], spans * (1 + task.head.siamese)) for spans in (2, 1, 3, 1)]
        for own in (items, items[1:2]):
            rows = vectors[: sum(item.spans for item in own)]
            found = _difference(exported.apply_head(name, rows.numpy(), own), model.apply_head(name, rows, own))
            of_heads[name] = float(np.max([found, of_heads.get(name, 0.0)]))
    require_close(of_heads, TOLERANCE)
    return max(of_encoder, *of_heads.values())


def _reading(tokens: Tokens, spans: int) -> Encoded:
    return Encoded((replace(tokens, spans=tokens.spans * spans),))


def _difference(actual: np.ndarray, expected: torch.Tensor) -> float:
    if actual.shape != expected.shape:
        return np.inf
    return float(np.linalg.norm(actual - expected.numpy()) / max(1.0, float(expected.norm())))
