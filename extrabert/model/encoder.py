"""The BERT encoder that every task shares."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint as recomputed

from extrabert import storage
from extrabert.atomic import committed
from extrabert.data.example import Input
from extrabert.data.learnt_rows import LearntRows
from extrabert.errors import InputError, require, require_choice, require_count
from extrabert.model import checkpoint, features, hardware, memory, weight_names
from extrabert.model.config import BertConfig, ModernBertConfig
from extrabert.model.extras import Extras
from extrabert.model.features import Pooling, Standardiser, TokenVectors
from extrabert.model.layers import Embeddings, Layer
from extrabert.model.modern_layers import ModernEmbeddings, ModernLayer, modern_norm
from extrabert.model.packing import PackedBatch, pack, passes_by_length
from extrabert.model.projection import Projection
from extrabert.model.sentence_vectors import SentenceVectors
from extrabert.model.tokenizer import Tokenizer
from extrabert.model.tokens import Tokens
from extrabert.model.vocabulary import read_tokenizer

_STANDARDISERS = "extrabert_standardisers"


class BertEncoder(nn.Module):
    """BERT (Devlin et al. 2019) or one of its family, on packed tokens.

    Attributes:
        stored_heads: The weights of the heads that the checkpoint came with, by the names in `Family.heads`.
        sentence_vectors: How `embed` pools by default, for a checkpoint from `sentence-transformers`.
        learnt_rows: A coarse sketch of the rows that these weights have learnt, which are never scored as dev rows.

    >>> encoder = BertEncoder.from_pretrained("google-bert/bert-base-uncased")
    >>> encoder.embed(["A cat naps."], pooling="mean").shape
    (1, 768)
    """

    def __init__(self, config: BertConfig, tokenizer: Tokenizer, precision: str = "auto", pooler: bool = True) -> None:
        super().__init__()
        memory.keep_freed_memory()
        self.config = config
        self.tokenizer = tokenizer
        self.name = "a new encoder"
        self.activation_checkpointing = False
        # Off until its tests have passed on a GPU.
        self.flash_attention = False
        self.stored_heads: dict[str, dict[str, Tensor]] = {}
        self.sentence_vectors: SentenceVectors | None = None
        self.learnt_rows = LearntRows()
        self.standardisers: dict[str, Standardiser] = {}
        depth = range(config.num_hidden_layers)
        self.embeddings: Embeddings | ModernEmbeddings
        self.final_norm: nn.Module
        if isinstance(config, ModernBertConfig):
            self.embeddings = ModernEmbeddings(config)
            self.layers = nn.ModuleList(ModernLayer(config, index) for index in depth)
            self.final_norm = modern_norm(config)
        else:
            self.embeddings = Embeddings(config)
            self.layers = nn.ModuleList(Layer(config) for _ in depth)
            self.final_norm = nn.Identity()
        has_pooler = pooler and "pooler" in config.family.modules
        self.pooler = nn.Linear(config.hidden_size, config.hidden_size) if has_pooler else None
        self.use_precision(precision)

    @classmethod
    def from_scratch(
        cls,
        tokenizer: Tokenizer,
        layers: int = 4,
        width: int = 256,
        *,
        seed: int = 0,
        device: str | torch.device = "auto",
        precision: str = "auto",
    ) -> Self:
        """Make a BERT with random weights, to pre-train. It has an attention head for each 64 of its `width`."""
        require_count("layers", layers)
        require_count("width", width)
        shape = (tokenizer.vocab_size, width, layers, max(1, width // 64), 4 * width)
        config = BertConfig(*shape, max_position_embeddings=tokenizer.max_length, pad_token_id=None)
        with hardware.seeded(hardware.HOST, seed):
            encoder = cls(config, tokenizer, precision)
            for name, parameter in encoder.named_parameters():
                if parameter.ndim > 1:
                    nn.init.normal_(parameter, std=config.initializer_range)
                elif name.endswith("bias"):
                    nn.init.zeros_(parameter)
        return encoder.to(hardware.choose_device(device, precision)).eval()

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path,
        *,
        revision: str | None = None,
        device: str | torch.device = "auto",
        precision: str = "auto",
        frozen: bool = False,
        max_length: int | None = None,
        dropout: float | None = None,
    ) -> Self:
        """Load a folder, or a hub repository at `revision`.

        Args:
            device: "auto" takes CUDA where there is one.
            precision: Of the matrix products. "auto" takes "bf16" where the hardware has it, "fp16" on older GPUs
                such as the T4, and "fp32" elsewhere. "int8" is for prediction on a CPU.
            frozen: Train only the heads.
            max_length: Tokens at which a text is cut. The default is what the encoder was saved with, or else all
                that the checkpoint has positions for.
            dropout: Replaces the checkpoint's hidden and attention dropout rates.
        """
        chosen_device = hardware.choose_device(device, precision)
        files = checkpoint.open_checkpoint(name, revision)
        encoder = cls.from_files(files, chosen_device, precision, max_length=max_length, dropout=dropout)
        encoder.name = str(name)
        return encoder.freeze(frozen)

    @classmethod
    def from_files(
        cls,
        files: storage.Snapshot,
        device: torch.device,
        precision: str,
        *,
        max_length: int | None = None,
        dropout: float | None = None,
    ) -> Self:
        config, extras = checkpoint.read_config(files), Extras.read(files)
        if dropout is not None:
            config = replace(config, hidden_dropout_prob=dropout, attention_probs_dropout_prob=dropout)
        family, positions = config.family, config.positions
        length = (extras.max_length or positions) if max_length is None else max_length
        require_count("max_length", length, least=5)
        require(length <= positions, f"{files.folder} has {positions} positions. Use a max_length of at most that.")
        tokenizer = read_tokenizer(files, int(length))
        last_id = max(tokenizer.backend.get_vocab().values(), default=0)
        require(
            last_id < config.vocab_size,
            f"The tokenizer of {files.folder} has token ids up to {last_id:,}, but its weights have vectors for "
            f"{config.vocab_size:,} tokens. Use the tokenizer that belongs to them.",
        )
        stored = weight_names.modernised(family, checkpoint.read_weights(files))
        with torch.device("meta"):
            encoder = cls(config, tokenizer, precision, pooler=weight_names.has_pooler(family, stored))
        encoder.load_state_dict(weight_names.from_foreign(family, stored, encoder.state_dict()), assign=True)
        with files.parsing(checkpoint.CONFIG_FILE) as settings:
            tied = settings.get("tie_word_embeddings", True)
            fitted = settings.get(_STANDARDISERS, {})
            encoder.standardisers = {key: Standardiser.from_json(part, encoder.width) for key, part in fitted.items()}
        encoder.stored_heads = weight_names.stored_heads(family, stored, tied=tied) | extras.heads
        encoder.name, encoder.learnt_rows = str(files.folder), extras.learnt_rows
        encoder.sentence_vectors = extras.sentence_vectors
        if extras.sentence_vectors and max_length is not None:
            encoder.sentence_vectors = replace(extras.sentence_vectors, max_length=int(max_length))
        return encoder.to(device).eval()

    def save_pretrained(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write a standard checkpoint, which `transformers.AutoModel` and `AutoTokenizer` open too.

        It replaces an encoder that extrabert saved there. `overwrite` lets it replace anyone's files.
        """

        def write(staging: Path) -> None:
            require(
                not committed(Path(folder).expanduser(), checkpoint.TASKS_FILE).exists(),
                f"{folder} holds a whole model, whose heads need its own encoder. Save this one in another folder.",
            )
            self.write_files(staging)
            storage.write_digests(staging)

        storage.save_folder(folder, write, own_if=[checkpoint.EXTRAS_FILE], overwrite=overwrite)

    def write_files(self, folder: Path) -> None:
        fitted = {key: asdict(standardiser) for key, standardiser in self.standardisers.items()}
        settings = self.config.to_json() | ({_STANDARDISERS: fitted} if fitted else {})
        storage.write_json(folder / checkpoint.CONFIG_FILE, settings)
        weights = weight_names.to_foreign(self.config.family, self.state_dict())
        storage.write_tensors(folder / checkpoint.WEIGHTS_FILE, weights)
        self.tokenizer.save(folder)
        Extras(self.tokenizer.max_length, self.sentence_vectors, self.learnt_rows, self.stored_heads).write(folder)

    @property
    def trained_pooling(self) -> Pooling | None:
        """The pooling that a `sentence-transformers` checkpoint was trained for, or the nearest that heads have."""
        if self.sentence_vectors is None:
            return None
        return "first" if self.sentence_vectors.poolings[0] == "cls" else "mean"

    @property
    def width(self) -> int:
        return self.config.hidden_size

    @property
    def device(self) -> torch.device:
        return self.embeddings.words.weight.device

    @property
    def precision(self) -> str:
        return hardware.choose_precision(self.asked_precision, self.device)

    @property
    def tokens_per_prediction_pass(self) -> int:
        return hardware.tokens_per_prediction_pass(self.device, self.asked_precision)

    def describe_device(self) -> str:
        return hardware.describe(self.device, self.precision)

    def use_precision(self, precision: str) -> Self:
        """Change the precision of the matrix products. The weights themselves stay as they are, in fp32."""
        require_choice("precision", precision, ["auto", *hardware.PRECISIONS])
        self.asked_precision = precision
        for module in self.modules():
            if isinstance(module, Projection):
                module.multiplier.int8 = precision == "int8"
        return self

    def compile(self, **options: Any) -> None:
        """Fuse all that follows attention in each layer, for any number of tokens. `torch.compile` takes `options`."""
        require(self.precision != "int8", "int8 has kernels of its own. Leave compile out, or use precision='auto'.")
        for layer in self.modules():
            if isinstance(layer, Layer | ModernLayer):
                layer.compiled = torch.compile(type(layer).feed_forward, **{"dynamic": True, **options})

    @property
    def frozen(self) -> bool:
        return not any(parameter.requires_grad for parameter in self.parameters())

    def freeze(self, frozen: bool = True) -> Self:
        """Keep the weights fixed and dropout off in training. `freeze(False)` goes back to fine-tuning."""
        return self.requires_grad_(not frozen).train(self.training)

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    def pack(self, sequences: Sequence[Tokens]) -> PackedBatch:
        if self.device == hardware.HOST and not torch.is_grad_enabled():
            memory.give_back_gaps(self.width * sum(map(len, sequences)))
        heads = self.config.num_attention_heads
        flash = self.flash_attention and hardware.has_flash_attention(self.device, self.precision, self.width // heads)
        # Spare tokens are cheaper than kernels for more sizes only where a narrow encoder predicts.
        sizes = (32 if self.training or self.width >= 512 else 8) if self.device == hardware.HOST else None
        return pack(sequences, self.config, self.device, flash=flash, sizes_per_doubling=sizes)

    def autocast(self) -> torch.autocast:
        dtype = hardware.activation_type(self.precision)
        return torch.autocast(self.device.type, dtype, enabled=dtype != torch.float32)

    def forward(self, batch: PackedBatch, depth: int | None = None) -> Tensor:
        """Return one fp32 vector for each span of the batch's sequences, in order, after all layers or `depth`."""
        with self.autocast():
            # Only the newest state is held, so that prediction's memory does not grow with the depth.
            [rows] = deque(self.states(batch, depth, only_read_rows=True), maxlen=1)
        return batch.pool(rows.float())

    def states(self, batch: PackedBatch, depth: int | None = None, *, only_read_rows: bool) -> Iterator[Tensor]:
        """Yield the embeddings, then each layer's output. The last has every row, or only those that heads read."""
        layers = list(self.layers)[:depth]
        hidden = self.embeddings(batch)
        for layer in layers:
            yield hidden
            if layer is layers[-1]:
                hidden = layer(hidden, batch, only_read_rows)
            elif self.activation_checkpointing and torch.is_grad_enabled():
                hidden = recomputed(layer, hidden, batch, use_reentrant=False)
            else:
                hidden = layer(hidden, batch)
        if only_read_rows and not layers:
            hidden = hidden[batch.read_rows]
        yield self.final_norm(hidden) if len(layers) == len(self.layers) else hidden

    def read(self, sequences: Sequence[Tokens], depth: int | None = None) -> Tensor:
        """As `forward`, but for any number of sequences: without gradients, it takes as many passes as they need."""
        if not sequences:
            return torch.zeros(0, self.width, device=self.device)
        passes = list(self.passes(sequences))
        if len(passes) == 1 or torch.is_grad_enabled():
            return self(self.pack(sequences), depth)
        vectors = torch.cat([self(self.pack([sequences[index] for index in members]), depth) for members in passes])
        order = np.concatenate(passes)
        owners = order.repeat([len(sequences[index].spans) for index in order])
        return vectors[hardware.to_device(owners.argsort(kind="stable"), self.device)]

    def apply_pooler(self, vectors: Tensor) -> Tensor:
        return self.require_pooler()(vectors).tanh()

    def require_pooler(self) -> nn.Linear:
        if self.pooler is None:
            raise InputError("This checkpoint has no pooler. Use pooling='first' or pooling='mean'.")
        return self.pooler

    def embed(
        self,
        texts: Iterable[Input],
        pooling: Pooling | None = None,
        *,
        layer: int = -1,
        standardised: bool = False,
        prompt_name: str | None = None,
    ) -> NDArray[np.float32]:
        """Return one vector for each text or joint pair: its first token's, BERT's pooler's, or the mean of all.

        With no `pooling`, `layer` or `standardised`, a checkpoint from `sentence-transformers` gives the vectors that
        it gives there. Otherwise the default is the mean.

        Args:
            prompt_name: One of such a checkpoint's prompts, such as "query", in place of its default one.
            layer: 0 is the embeddings, and -1 the last layer. The layers above it are not computed.
            standardised: Apply what `fit_standardiser` found for this pooling and layer.
        """
        if self.sentence_vectors and (pooling, layer, standardised) == (None, -1, False):
            return features.embed_as_checkpoint_says(self, self.sentence_vectors, texts, prompt_name)
        require(prompt_name is None, "prompt_name needs a checkpoint with prompts, and no other option. Leave it out.")
        return features.embed(self, texts, "mean" if pooling is None else pooling, layer, standardised)

    def fit_standardiser(self, texts: Iterable[Input], pooling: Pooling = "mean", *, layer: int = -1) -> Self:
        """Find each dimension's mean and spread over these texts, for `embed`. They are saved with the encoder."""
        features.fit_standardiser(self, texts, pooling, layer)
        return self

    def token_vectors(self, texts: Iterable[Input]) -> list[TokenVectors]:
        """Return every layer's vector for every token of each text or joint pair."""
        return features.token_vectors(self, texts)

    def passes(self, sequences: Sequence[Tokens]) -> Iterator[list[int]]:
        return passes_by_length(list(map(len, sequences)), self.tokens_per_prediction_pass)
