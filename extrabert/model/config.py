"""The shape of an encoder, under the names that the hub's `config.json` uses."""

from dataclasses import asdict, dataclass, fields
from functools import partial
from typing import Any, Self

from torch.nn import functional

from extrabert.errors import require, require_choice

ACTIVATIONS: dict[str, Any] = {
    "gelu": functional.gelu,
    "gelu_new": partial(functional.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
}


@dataclass(frozen=True)
class BertConfig:
    """The defaults are BERT-base."""

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12
    initializer_range: float = 0.02
    pad_token_id: int | None = 0

    def __post_init__(self) -> None:
        require_choice("activation", self.hidden_act, ACTIVATIONS)
        for rate in (self.hidden_dropout_prob, self.attention_probs_dropout_prob):
            require(0 <= rate < 1, f"A dropout rate must be at least 0 and below 1, not {rate}.")

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        # Checkpoints from before `model_type` existed are BERT.
        family = stored.get("model_type", "bert")
        require(family == "bert", f"This checkpoint is a {family!r} model. Choose one whose model_type is 'bert'.")
        require(
            stored.get("position_embedding_type", "absolute") == "absolute" and not stored.get("is_decoder"),
            "This BERT is a decoder or uses relative positions. Choose an encoder with absolute positions.",
        )
        return cls(**{field.name: stored[field.name] for field in fields(cls) if field.name in stored})

    def to_json(self) -> dict[str, Any]:
        return {"model_type": "bert", "architectures": ["BertModel"], **asdict(self)}
