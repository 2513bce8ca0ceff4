"""Any other bidirectional encoder, run by `transformers` as one opaque layer on padded batches.

Only that library's own classes are built. A repository's code is never fetched or run.
"""

import inspect
import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from extrabert.errors import InputError, quote_list, quoted, require
from extrabert.model.attention import Blocks, Lengths, group_by_length
from extrabert.model.config import BertConfig
from extrabert.model.families import FAMILIES, Family
from extrabert.model.hardware import CPU
from extrabert.model.packing import PackedBatch
from extrabert.storage.snapshot import Snapshot, reading
from extrabert.tokenization.loading import read_tokenizer
from extrabert.tokenization.tokenizer import TOKENIZER_FILE, Tokenizer

_FAMILY = Family("AutoModel", prefix="", modules={}, heads={}, network="adapted")
# These keys could have `transformers` load code, or a kernel from the hub.
_UNSAFE_ENDINGS = ("auto_map", "implementation", "implementation_internal", "custom_pipelines", "quantization_config")


@dataclass(frozen=True)
class AdaptedConfig(BertConfig):
    """`settings` is the whole `config.json`. The other fields are the few facts that extrabert reads."""

    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    reserved_positions: int = 0

    def __post_init__(self) -> None:
        """`transformers` has checked the settings."""

    @property
    def family(self) -> Family:
        return _FAMILY

    @property
    def first_position(self) -> int:
        return self.reserved_positions

    def with_dropout(self, rate: float) -> "AdaptedConfig":
        rates = {key: rate for key, value in self.settings.items() if "dropout" in key and type(value) in (int, float)}
        return replace(self, settings={**self.settings, **rates})

    def to_json(self) -> dict[str, Any]:
        return dict(self.settings)


def config_of(stored: Mapping[str, Any]) -> AdaptedConfig:
    kind = stored["model_type"]
    with _library(kind) as transformers:
        require(
            kind in transformers.models.auto.modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
            f"This checkpoint is a {quoted(kind)} model, which is not a bidirectional encoder that transformers knows. "
            f"Choose one that is, or one whose model_type is: {quote_list(FAMILIES, 20)}.",
        )
        safe = {key: value for key, value in stored.items() if not key.endswith(_UNSAFE_ENDINGS)}
        theirs = transformers.AutoConfig.for_model(**safe)
        is_encoder = not any(getattr(theirs, key, False) for key in ("is_decoder", "is_encoder_decoder", "causal"))
        require(is_encoder, f"This {quoted(kind)} model has a decoder. Choose a bidirectional encoder.")
        with torch.device("meta"):
            model = transformers.AutoModel.from_config(theirs, trust_remote_code=False)
    settings = {key: value for key, value in json.loads(theirs.to_json_string(use_diff=False)).items() if key[0] != "_"}
    # RoBERTa's relatives count their positions from after the padding token's id.
    padding = getattr(getattr(getattr(model, "embeddings", None), "position_embeddings", None), "padding_idx", None)
    return AdaptedConfig(
        theirs.vocab_size,
        theirs.hidden_size,
        theirs.num_hidden_layers,
        max_position_embeddings=getattr(theirs, "max_position_embeddings", BertConfig.max_position_embeddings),
        type_vocab_size=getattr(theirs, "type_vocab_size", 0),
        pad_token_id=getattr(theirs, "pad_token_id", None),
        model_type=kind,
        settings=settings | {"architectures": [type(model).__name__], "dtype": "float32"},
        reserved_positions=0 if padding is None else padding + 1,
    )


def tokenizer_of(files: Snapshot, config: AdaptedConfig, max_length: int) -> Tokenizer:
    """Many such checkpoints have only a SentencePiece file, which `transformers` converts."""
    if files.has(TOKENIZER_FILE):
        return read_tokenizer(files, max_length)
    with _library(config.model_type) as transformers, tempfile.TemporaryDirectory() as folder:
        with reading(files.folder / "the tokenizer", OSError, ValueError):
            theirs = transformers.AutoTokenizer.from_pretrained(files.folder, trust_remote_code=False)
        # Without its files, a tokenizer is built with nothing but the special tokens.
        has_files = any(files.has(name) for name in theirs.vocab_files_names.values())
        require(has_files, f"{files.folder} has no tokenizer. Give a whole checkpoint.")
        theirs.save_pretrained(folder)
        return read_tokenizer(Snapshot(Path(folder)), max_length)


class Padding(Blocks):
    """Takes the place of a batch's attention: the padded blocks that the whole model runs on."""

    def __init__(self, lengths: Lengths, heads: int, device: torch.device) -> None:
        super().__init__(lengths, list(group_by_length(lengths, max_padding=256 if device == CPU else 4096)), device)


class Embeddings(nn.Module):
    """The model has its own."""

    def forward(self, batch: PackedBatch) -> Tensor:
        return batch.ids


class WholeModel(nn.Module):
    def __init__(self, config: AdaptedConfig) -> None:
        super().__init__()
        self.facts = config
        with _library(config.model_type) as transformers:
            theirs = transformers.AutoConfig.for_model(**config.settings)
            self.model = transformers.AutoModel.from_config(theirs, trust_remote_code=False)
        self._takes_segments = (
            config.type_vocab_size and "token_type_ids" in inspect.signature(self.model.forward).parameters
        )

    def load(self, stored: Mapping[str, Tensor]) -> None:
        """Nothing that is read is ever filled in at random."""
        weights = {name: tensor.clone() for name, tensor in stored.items()}
        with _library(self.facts.model_type):
            try:
                self.model, found = type(self.model).from_pretrained(
                    None, config=self.model.config, state_dict=weights, dtype=torch.float32, output_loading_info=True
                )
            except RuntimeError as error:
                raise InputError(
                    "The checkpoint's tensors do not fit its config.json. Use the one that belongs to them."
                ) from error
        missing = sorted(name for name in found["missing_keys"] if "pooler" not in name)
        require(not missing, f"The checkpoint lacks the tensor {next(iter(missing), '')}. Download or save it again.")

    def forward(self, ids: Tensor, batch: PackedBatch, only_outputs: bool = False) -> Tensor:
        blocks: Any = batch.attention
        segments = batch.segments.clamp(max=self.facts.type_vocab_size - 1)
        states = []
        for own_ids, own_segments, bias in zip(blocks.gather(ids), blocks.gather(segments), blocks.biases, strict=True):
            is_token = torch.ones_like(own_ids, dtype=torch.bool) if bias is None else bias[:, 0] == 0
            inputs = {
                "input_ids": own_ids.where(is_token, self.facts.pad_token_id or 0),
                "attention_mask": is_token.long(),
            }
            inputs |= {"token_type_ids": own_segments} if self._takes_segments else {}
            states.append(self.model(**inputs, return_dict=True).last_hidden_state.float())
        packed = blocks.scatter(states)
        return packed.index_select(0, batch.output_tokens) if only_outputs else packed


def build_modules(config: AdaptedConfig) -> tuple[nn.Module, list[nn.Module], nn.Module]:
    return Embeddings(), [WholeModel(config)], nn.Identity()


@contextmanager
def _library(kind: str) -> Iterator[Any]:
    """`transformers`, without its progress bars and its reports of the heads that an encoder leaves unused."""
    try:
        import transformers
    except ImportError as error:
        raise InputError(
            f"This checkpoint is a {quoted(kind)} model. Install extrabert's `transformers` extra for it, or choose "
            f"one whose model_type is: {quote_list(FAMILIES, 20)}."
        ) from error
    logs = transformers.logging
    level, had_bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield transformers
    finally:
        logs.set_verbosity(level)
        if had_bars:
            logs.enable_progress_bar()
