"""A task's own top layers, above a trunk that all tasks share and that runs once (Wei et al. 2022)."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from extrabert.model import BertEncoder, cpu, hardware
from extrabert.tokenization import Tokens
from extrabert.tokenization.batching import deduplicate


class Branch(nn.ModuleList):
    """Layers that take the place of as many of the encoder's top ones. Most tasks have none."""

    _is_int8: bool | None = None

    def grow(self, encoder: BertEncoder, count: int) -> None:
        """The new layers are copies of those that they replace, so the task's answers stay as they are."""
        for layer in reversed(list(encoder.layers)[len(encoder.layers) - count : self.depth(encoder)]):
            self.insert(0, copy.deepcopy(layer).requires_grad_(True).train(self.training))
        self._is_int8 = None

    def depth(self, encoder: BertEncoder) -> int:
        """How many shared layers lie below."""
        return len(encoder.layers) - len(self)

    def on(self, encoder: BertEncoder) -> BertEncoder:
        """A view of the encoder with these layers on top. It copies no weights."""
        if not len(self):
            return encoder
        if self._is_int8 != (is_int8 := encoder.asked_precision == "int8"):
            cpu.use_int8(self, is_int8)
            self._is_int8 = is_int8
        view = copy.copy(encoder)
        layers = nn.ModuleList([*list(encoder.layers)[: self.depth(encoder)], *self])
        vars(view).update(_modules=encoder._modules | {"layers": layers}, training=self.training)
        return view


def read(
    encoder: BertEncoder,
    branches: Mapping[str, Branch],
    sequences: Mapping[str, Sequence[Tokens]],
    owners: Mapping[str, Sequence[int]] | None,
) -> dict[str, Tensor]:
    """Each task's vectors. Equal sequences with the same number in `owners` are read once."""
    groups = [[name] for name in sequences if len(branches[name])]
    groups += [shared] if (shared := [name for name in sequences if not len(branches[name])]) else []
    # A trunk that learns needs its gradient, which its cached states would not carry.
    if len(groups) > 1 and not (torch.is_grad_enabled() or encoder.training):
        sequences = _above_the_trunk(encoder, branches, sequences)
    vectors: dict[str, Tensor] = {}
    for names in groups:
        own, view = [tokens for name in names for tokens in sequences[name]], branches[names[0]].on(encoder)
        if owners is None:
            rows = view.read(own)
        else:
            distinct, places = deduplicate(own, [owner for name in names for owner in owners[name]])
            rows = view.read(distinct)[hardware.to_device(np.array(places, int), encoder.device)]
        sizes = [sum([len(tokens.spans) for tokens in sequences[name]]) for name in names]
        vectors |= zip(names, rows.split(sizes), strict=True)
    return vectors


def _above_the_trunk(
    encoder: BertEncoder, branches: Mapping[str, Branch], sequences: Mapping[str, Sequence[Tokens]]
) -> dict[str, Sequence[Tokens]]:
    """Go up the trunk once, and leave each task's sequences with their states at its fork."""
    depths = {name: branches[name].depth(encoder) for name in sequences}
    ready = dict(sequences)
    for depth in sorted(set(depths.values()) - {0, len(encoder.layers)}):
        going_on = [name for name in sequences if depths[name] >= depth]
        distinct = {tokens.ids.tobytes(): tokens for name in going_on for tokens in ready[name]}
        states = dict(zip(distinct, encoder.with_lower_layers(list(distinct.values()), depth), strict=True))
        for name in going_on:
            ready[name] = [replace(tokens, cached=states[tokens.ids.tobytes()].cached) for tokens in ready[name]]
    return ready
