"""How each family of encoders names its settings and weights on the hub. To add a family, add it to `FAMILIES`."""

from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Family:
    """In each table, the keys are our names.

    Attributes:
        prefix: What checkpoints with a head put before the encoder's names.
        modules: Several hub modules for one of ours are concatenated. `{}` stands for a layer's index.
        heads: The modules of each head that a checkpoint may hold.
        network: The file in `model/` that has its layers.
        config_names, config_defaults: Where its `config.json` differs from BERT's.
        classifier_activation: Between the "dense" and "output" modules of a sequence classifier.
    """

    architecture: str
    prefix: str
    modules: dict[str, list[str]]
    heads: dict[str, dict[str, str]]
    network: str = "bert"
    classifier_activation: str = "tanh"
    config_names: dict[str, str] = field(default_factory=dict)
    config_defaults: dict[str, Any] = field(default_factory=dict)
    positions_follow_padding: bool = False
    attention_output_dropout: bool = True


_EMBEDDINGS = {
    "embeddings.words": ["embeddings.word_embeddings"],
    "embeddings.segments": ["embeddings.token_type_embeddings"],
    "embeddings.positions": ["embeddings.position_embeddings"],
    "embeddings.norm": ["embeddings.LayerNorm"],
}
_TOKEN_HEADS = {"tagging": {"output": "classifier"}, "questions": {"output": "qa_outputs"}}

_BERT = Family(
    "BertModel",
    "bert.",
    {
        **_EMBEDDINGS,
        "layers.{}.qkv": [f"encoder.layer.{{}}.attention.self.{part}" for part in ("query", "key", "value")],
        "layers.{}.attention_out": ["encoder.layer.{}.attention.output.dense"],
        "layers.{}.attention_norm": ["encoder.layer.{}.attention.output.LayerNorm"],
        "layers.{}.up": ["encoder.layer.{}.intermediate.dense"],
        "layers.{}.down": ["encoder.layer.{}.output.dense"],
        "layers.{}.output_norm": ["encoder.layer.{}.output.LayerNorm"],
        "pooler": ["pooler.dense"],
    },
    {
        **_TOKEN_HEADS,
        "sequences": {"dense": "pooler.dense", "output": "classifier"},
        "next_sentence": {"dense": "pooler.dense", "output": "cls.seq_relationship"},
        "words": {
            "dense": "cls.predictions.transform.dense",
            "norm": "cls.predictions.transform.LayerNorm",
            "output": "cls.predictions",
        },
    },
)

_ROBERTA = Family(
    "RobertaModel",
    "roberta.",
    _BERT.modules,
    {
        **_TOKEN_HEADS,
        "sequences": {"dense": "classifier.dense", "output": "classifier.out_proj"},
        "words": {"dense": "lm_head.dense", "norm": "lm_head.layer_norm", "output": "lm_head"},
    },
    config_defaults={"pad_token_id": 1},
    positions_follow_padding=True,
)

_DISTILBERT = Family(
    "DistilBertModel",
    "distilbert.",
    {
        **_EMBEDDINGS,
        "layers.{}.qkv": [f"transformer.layer.{{}}.attention.{part}_lin" for part in "qkv"],
        "layers.{}.attention_out": ["transformer.layer.{}.attention.out_lin"],
        "layers.{}.attention_norm": ["transformer.layer.{}.sa_layer_norm"],
        "layers.{}.up": ["transformer.layer.{}.ffn.lin1"],
        "layers.{}.down": ["transformer.layer.{}.ffn.lin2"],
        "layers.{}.output_norm": ["transformer.layer.{}.output_layer_norm"],
    },
    {
        **_TOKEN_HEADS,
        "sequences": {"dense": "pre_classifier", "output": "classifier"},
        "words": {"dense": "vocab_transform", "norm": "vocab_layer_norm", "output": "vocab_projector"},
    },
    classifier_activation="relu",
    config_names={
        "hidden_size": "dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "hidden_act": "activation",
        "hidden_dropout_prob": "dropout",
        "attention_probs_dropout_prob": "attention_dropout",
    },
    config_defaults={"type_vocab_size": 0, "num_hidden_layers": 6},
    attention_output_dropout=False,
)

_MPNET = replace(
    _ROBERTA,
    architecture="MPNetModel",
    prefix="mpnet.",
    modules=_BERT.modules
    | {
        "embeddings.distances": ["encoder.relative_attention_bias"],
        "layers.{}.qkv": [f"encoder.layer.{{}}.attention.attn.{part}" for part in "qkv"],
        "layers.{}.attention_out": ["encoder.layer.{}.attention.attn.o"],
        "layers.{}.attention_norm": ["encoder.layer.{}.attention.LayerNorm"],
    },
    network="mpnet",
    config_defaults={"pad_token_id": 1, "type_vocab_size": 0},
)

_ELECTRA = Family(
    "ElectraModel",
    "electra.",
    {ours: theirs for ours, theirs in _BERT.modules.items() if ours != "pooler"}
    | {"embeddings.widen": ["embeddings_project"]},
    {
        **_ROBERTA.heads,
        "words": {
            "dense": "generator_predictions.dense",
            "norm": "generator_predictions.LayerNorm",
            "output": "generator_lm_head",
        },
    },
    network="electra",
    classifier_activation="gelu",
    config_defaults={"hidden_size": 256, "num_attention_heads": 4, "intermediate_size": 1024},
)

_MODERN_HEAD = {"dense": "head.dense", "norm": "head.norm", "output": "classifier"}
_MODERNBERT = Family(
    "ModernBertModel",
    "model.",
    {
        "embeddings.words": ["embeddings.tok_embeddings"],
        "embeddings.norm": ["embeddings.norm"],
        "layers.{}.attention_norm": ["layers.{}.attn_norm"],
        "layers.{}.qkv": ["layers.{}.attn.Wqkv"],
        "layers.{}.attention_out": ["layers.{}.attn.Wo"],
        "layers.{}.feed_norm": ["layers.{}.mlp_norm"],
        "layers.{}.up": ["layers.{}.mlp.Wi"],
        "layers.{}.down": ["layers.{}.mlp.Wo"],
        "final_norm": ["final_norm"],
    },
    {
        **dict.fromkeys(["sequences", "tagging", "questions"], _MODERN_HEAD),
        "words": _MODERN_HEAD | {"output": "decoder"},
    },
    network="modernbert",
    classifier_activation="gelu",
    config_names={
        "hidden_act": "hidden_activation",
        "hidden_dropout_prob": "mlp_dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "layer_norm_eps": "norm_eps",
    },
    config_defaults={
        "type_vocab_size": 0,
        "num_hidden_layers": 22,
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
        "layer_norm_eps": 1e-5,
    },
)

FAMILIES = {
    "bert": _BERT,
    "camembert": replace(_ROBERTA, architecture="CamembertModel"),
    "distilbert": _DISTILBERT,
    "electra": _ELECTRA,
    "modernbert": _MODERNBERT,
    "mpnet": _MPNET,
    "roberta": _ROBERTA,
    "xlm-roberta": replace(_ROBERTA, architecture="XLMRobertaModel"),
}
