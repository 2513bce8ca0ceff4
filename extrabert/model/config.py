"""The shape of an encoder, under the names that BERT's `config.json` uses."""

from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from typing import Any, Self

from torch.nn import functional

from extrabert.errors import quote_list, quoted, require, require_choice, require_count, require_rate
from extrabert.model.families import FAMILIES, Family

ACTIVATIONS: dict[str, Any] = {
    "gelu": functional.gelu,
    "gelu_new": partial(functional.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "silu": functional.silu,
    "tanh": functional.tanh,
}


@dataclass(frozen=True)
class BertConfig:
    """The defaults are BERT-base. RoBERTa, XLM-R and DistilBERT differ from it only in these values."""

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
    model_type: str = "bert"

    def __post_init__(self) -> None:
        require_choice("model_type", self.model_type, FAMILIES)
        require_choice("activation", self.hidden_act, ACTIVATIONS)
        require_count("max_position_embeddings", self.max_position_embeddings)
        for name in ("vocab_size", "hidden_size", "num_attention_heads", "intermediate_size"):
            require_count(name, getattr(self, name))
        for name in ("num_hidden_layers", "type_vocab_size"):
            require_count(name, getattr(self, name), least=0)
        pad_id = 0 if self.pad_token_id is None else self.pad_token_id
        require(pad_id in range(-1, self.vocab_size), "pad_token_id must be a token's id.")
        require(self.layer_norm_eps >= 0, f"layer_norm_eps must be at least 0, not {self.layer_norm_eps}.")
        require(self.hidden_size % self.num_attention_heads == 0, "The width must be a multiple of the heads.")
        for rate in (self.hidden_dropout_prob, self.attention_probs_dropout_prob):
            require_rate("A dropout rate", rate)

    @property
    def family(self) -> Family:
        return FAMILIES[self.model_type]

    @property
    def first_position(self) -> int:
        return (self.pad_token_id or 0) + 1 if self.family.positions_follow_padding else 0

    @property
    def positions(self) -> int:
        """The most tokens in one sequence."""
        return self.max_position_embeddings - self.first_position

    def with_dropout(self, rate: float) -> "BertConfig":
        return replace(self, hidden_dropout_prob=rate, attention_probs_dropout_prob=rate)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "BertConfig":
        # Checkpoints from before `model_type` existed are BERT.
        model_type = stored.get("model_type", "bert")
        require(
            model_type in list(FAMILIES),
            f"This checkpoint is a {quoted(model_type)} model. Choose one whose model_type is: {quote_list(FAMILIES)}.",
        )
        family = FAMILIES[model_type]
        # Other networks have positions of their own, whatever this key says.
        usual = (
            family.network not in ("bert", "electra") or stored.get("position_embedding_type", "absolute") == "absolute"
        )
        require(
            usual and not stored.get("is_decoder"),
            "This BERT is a decoder or uses relative positions. Choose an encoder with absolute positions.",
        )
        renamed = {ours: stored[theirs] for ours, theirs in family.config_names.items() if theirs in stored}
        return _CONFIGS[family.network]._of(family.config_defaults | stored | renamed)

    def to_json(self) -> dict[str, Any]:
        values = {self.family.config_names.get(name, name): value for name, value in asdict(self).items()}
        return {"architectures": [self.family.architecture], **values}

    @classmethod
    def _of(cls, values: dict[str, Any]) -> Self:
        return cls(**{field.name: values[field.name] for field in fields(cls) if field.name in values})


@dataclass(frozen=True)
class ModernBertConfig(BertConfig):
    model_type: str = "modernbert"
    embedding_dropout: float = 0.0
    attention_bias: bool = False
    mlp_bias: bool = False
    norm_bias: bool = False
    local_attention: int = 128
    layer_types: tuple[str, ...] = ()
    global_attn_every_n_layers: int = 3
    global_rope_theta: float = 160_000.0
    local_rope_theta: float = 10_000.0
    classifier_activation: str = "gelu"

    @classmethod
    def _of(cls, values: dict[str, Any]) -> Self:
        ropes = values.get("rope_parameters") or {}
        require(
            not values.get("rope_scaling") and all(r.get("rope_type", "default") == "default" for r in ropes.values()),
            "This ModernBERT scales its rotary positions. Choose one with the default rope_type.",
        )
        # `transformers` 5 writes these two in another form than 4 did. The older one opens in both.
        names = {"full_attention": "global_rope_theta", "sliding_attention": "local_rope_theta"}
        thetas = {names[kind]: rope["rope_theta"] for kind, rope in ropes.items() if kind in names}
        every = values.get("global_attn_every_n_layers", cls.global_attn_every_n_layers)
        usual = ["sliding_attention" if at % every else "full_attention" for at in range(values["num_hidden_layers"])]
        return super()._of(values | thetas | {"layer_types": tuple(values.get("layer_types") or usual)})


@dataclass(frozen=True)
class MPNetConfig(BertConfig):
    model_type: str = "mpnet"
    relative_attention_num_buckets: int = 32

    @property
    def first_position(self) -> int:
        return 2


@dataclass(frozen=True)
class ElectraConfig(BertConfig):
    model_type: str = "electra"
    embedding_size: int = 128


_CONFIGS = {"bert": BertConfig, "electra": ElectraConfig, "modernbert": ModernBertConfig, "mpnet": MPNetConfig}
