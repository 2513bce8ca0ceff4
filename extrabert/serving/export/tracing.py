"""From a torch module to an ONNX file."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from extrabert.errors import importing_extra

# ONNX Runtime has run this from 1.17 on. The exporter's default moves with torch's version.
OPSET = 20

Sample = tuple[Tensor, Sequence[str]]
"""An input to trace with, and names for its first dimensions, which may then have any size."""


def write_graph(module: nn.Module, inputs: Mapping[str, Sample], outputs: Sequence[str], path: Path) -> None:
    with importing_extra("onnx"):
        import onnxscript  # noqa: F401  # torch's exporter needs it.
    with _quietly(), torch.no_grad():
        program = torch.onnx.export(
            module,
            tuple(sample for sample, _ in inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=[dict(enumerate(free)) for _, free in inputs.values()],
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    # The exporter notes each operation's source line, with the paths of this computer.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.save(path)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals, which a user can do nothing about."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
