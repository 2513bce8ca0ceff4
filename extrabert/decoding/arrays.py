"""The few operations on a head's outputs that numpy and torch spell differently."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def on_host(outputs: Any) -> NDArray[Any]:
    return outputs if isinstance(outputs, np.ndarray) else outputs.numpy(force=True)


def softmax(logits: Any) -> Any:
    """Of each row."""
    if not isinstance(logits, np.ndarray):
        return logits.softmax(1)
    powers = np.exp(logits - logits.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def sigmoid(logits: Any) -> Any:
    return np.exp(-np.logaddexp(0, -logits)) if isinstance(logits, np.ndarray) else logits.sigmoid()


def in_float64(values: Any) -> Any:
    return values.astype(np.float64) if isinstance(values, np.ndarray) else values.double()


def largest(values: Any, count: int) -> tuple[Any, Any]:
    """Each row's `count` largest values in falling order, and their columns."""
    if not isinstance(values, np.ndarray):
        return values.topk(count)
    columns = np.argsort(-values, 1, kind="stable")[:, :count]
    return np.take_along_axis(values, columns, 1), columns
