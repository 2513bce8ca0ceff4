"""A mean-pooled linear head for `transformers`, whose classifiers read only the first token: one more encoder layer.

With no queries or keys, that layer's attention is the mean of all tokens. Its output projection is the head, scaled
far above the residual. Two large constants beside the logits fix the norms' divisor, so that the norms are linear.
"""

import torch
from torch import Tensor

from extrabert.model import BertConfig

Weights = dict[str, Tensor]

_ABOVE_THE_RESIDUAL, _ABOVE_ANY_LOGIT = 2.0**20, 2.0**17
# One dimension stays at zero, to show what the norms subtract. Two hold the constants.
SPARE_DIMENSIONS = 3


def pooling_layer(config: BertConfig, weight: Tensor, bias: Tensor) -> tuple[Weights, Tensor]:
    """The layer's weights under our names, and the matrix that reads the logits off its first token."""
    outputs, width = weight.shape
    constants = torch.tensor([0, _ABOVE_ANY_LOGIT, -_ABOVE_ANY_LOGIT])
    layer = {
        "qkv.weight": torch.cat([torch.zeros(2 * width, width), torch.eye(width)]),
        "attention_out.weight": torch.cat([weight, torch.zeros(width - outputs, width)]) * _ABOVE_THE_RESIDUAL,
        "attention_norm.weight": torch.ones(width),
        "up.weight": torch.zeros(config.intermediate_size, width),
        "down.weight": torch.zeros(width, config.intermediate_size),
        "output_norm.weight": torch.ones(width),
    }
    layer |= {name.replace("weight", "bias"): torch.zeros(len(tensor)) for name, tensor in layer.items()}
    layer["attention_out.bias"][: outputs + SPARE_DIMENSIONS] = torch.cat([bias, constants]) * _ABOVE_THE_RESIDUAL

    reader = torch.eye(outputs, width)
    reader[:, outputs] = -1
    divisor = _ABOVE_ANY_LOGIT * (2 / width * (1 + config.layer_norm_eps)) ** 0.5
    return {f"layers.{config.num_hidden_layers}.{name}": tensor for name, tensor in layer.items()}, reader * divisor
