"""The encoder that every task shares: the network of `bert.py` with its tokenizer, precision and files."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from types import MethodType
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from extrabert.data.example import Input, as_examples
from extrabert.data.learnt_rows import LearntRows
from extrabert.decoding.sentence_vectors import Pooling, SentenceVectors
from extrabert.errors import InputError, require, require_choice, require_count, require_rate
from extrabert.model import adapted, bert, cpu, cuda_graphs, electra, hardware, modernbert, mpnet
from extrabert.model.attention import BlockAttention, FlashAttention
from extrabert.model.checkpoints import files as checkpoint
from extrabert.model.checkpoints import weight_names
from extrabert.model.checkpoints.extras import Extras
from extrabert.model.checkpoints.files import CONFIG_FILE, EXTRAS_FILE, TASKS_FILE, WEIGHTS_FILE
from extrabert.model.config import BertConfig
from extrabert.model.modes import set_mode
from extrabert.model.packing import PackedBatch, pack
from extrabert.model.vectors import Standardiser, TokenVectors
from extrabert.storage.atomic import committed
from extrabert.storage.folders import TensorSnapshot, save_folder, write_digests, write_tensors
from extrabert.storage.snapshot import write_json
from extrabert.tokenization.batching import batch_by_tokens
from extrabert.tokenization.loading import read_tokenizer
from extrabert.tokenization.tokenizer import Tokenizer
from extrabert.tokenization.tokens import Tokens, report_cut_texts

_NETWORKS = {"adapted": adapted, "bert": bert, "electra": electra, "modernbert": modernbert, "mpnet": mpnet}
NEW_ENCODER = "a new encoder"
_STANDARDISERS = "extrabert_standardisers"


class BertEncoder(bert.Transformer):
    """BERT (Devlin et al. 2019) or one of its family, on packed tokens.

    Attributes:
        stored_heads: The weights of the heads that the checkpoint came with, by the names in `Family.heads`.
        sentence_vectors: How `embed` pools by default, for a checkpoint from `sentence-transformers`.
        flash_attention, cuda_graphs: Faster paths for Ampere and later GPUs. The second includes the first.
        learnt_rows: A coarse sketch of the rows that these weights have learnt, which are never scored as dev rows.

    >>> encoder = eb.BertEncoder.from_pretrained("google/bert_uncased_L-2_H-128_A-2")
    >>> encoder.embed(["A cat naps."], pooling="mean").shape
    (1, 128)
    """

    flash_attention = cuda_graphs = False  # Off until their tests have passed on a GPU.

    def __init__(self, config: BertConfig, tokenizer: Tokenizer, precision: str = "auto", pooler: bool = True) -> None:
        super().__init__(*_NETWORKS[config.family.network].build_modules(config))
        self.config = config
        if not self.is_adapted:
            cpu.swap_in_kernels(self)
        self.tokenizer = tokenizer
        self.name = NEW_ENCODER
        self.asked_dropout: float | None = None
        self.base_model: dict[str, str] = {}
        self.stored_heads: dict[str, dict[str, Tensor]] = {}
        self.sentence_vectors: SentenceVectors | None = None
        self.learnt_rows = LearntRows()
        self.standardisers: dict[str, Standardiser] = {}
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
        with hardware.seeded(hardware.CPU, seed):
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
            precision: Of the matmuls. "auto" takes "bf16" where the hardware has it, "fp16" on older GPUs
                such as the T4, and "fp32" elsewhere. "int8" is for prediction on a CPU.
            frozen: Train only the heads.
            max_length: Longer texts are truncated. By default, the saved value or else the checkpoint's limit.
            dropout: Replaces the checkpoint's hidden and attention dropout rates.
        """
        chosen_device = hardware.choose_device(device, precision)
        files = checkpoint.open_checkpoint(name, revision)
        encoder = cls.from_files(name, files, chosen_device, precision, max_length=max_length, dropout=dropout)
        return encoder.freeze(frozen)

    @classmethod
    def from_files(
        cls,
        name: str | Path,
        files: TensorSnapshot,
        device: torch.device,
        precision: str,
        *,
        max_length: int | None = None,
        dropout: float | None = None,
    ) -> Self:
        config, extras = checkpoint.read_config(files), Extras.read(files)
        if dropout is not None:
            require_rate("A dropout rate", dropout)
            config = config.with_dropout(dropout)
        family, positions = config.family, config.positions
        length = (extras.max_length or positions) if max_length is None else max_length
        require_count("max_length", length, least=5)
        require(length <= positions, f"{files.folder} has {positions} positions. Use a max_length of at most that.")
        if isinstance(config, adapted.AdaptedConfig):
            tokenizer = adapted.tokenizer_of(files, config, int(length))
        else:
            tokenizer = read_tokenizer(files, int(length))
        last_id = max(tokenizer.backend.get_vocab().values(), default=0)
        require(
            last_id < config.vocab_size,
            f"The tokenizer of {files.folder} has token ids up to {last_id:,}, but its weights have vectors for "
            f"{config.vocab_size:,} tokens. Use the tokenizer that belongs to them.",
        )
        stored = weight_names.with_standard_names(family, checkpoint.read_weights(files))
        with torch.device("meta"):
            encoder = cls(config, tokenizer, precision, pooler=weight_names.has_pooler(family, stored))
        if encoder.is_adapted:
            encoder._whole_model.load(stored)
        else:
            encoder.load_state_dict(weight_names.from_hub_names(family, stored, encoder.state_dict()), assign=True)
        with files.parsing(CONFIG_FILE) as settings:
            tied = settings.get("tie_word_embeddings", True)
            fitted = settings.get(_STANDARDISERS, {})
            encoder.standardisers = {key: Standardiser.from_json(part, encoder.width) for key, part in fitted.items()}
        encoder.stored_heads = weight_names.stored_heads(family, stored, tied=tied) | extras.heads
        encoder.name, encoder.learnt_rows, encoder.asked_dropout = str(name), extras.learnt_rows, dropout
        encoder.base_model = extras.base_model or checkpoint.base_model(name, files)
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
                not committed(Path(folder).expanduser(), TASKS_FILE).exists(),
                f"{folder} holds a whole model, whose heads need its own encoder. Save this one in another folder.",
            )
            self.write_files(staging)
            write_digests(staging)

        save_folder(folder, write, own_if=[EXTRAS_FILE], overwrite=overwrite)

    def write_files(self, folder: Path) -> None:
        fitted = {key: asdict(standardiser) for key, standardiser in self.standardisers.items()}
        settings = self.config.to_json() | ({_STANDARDISERS: fitted} if fitted else {})
        write_json(folder / CONFIG_FILE, settings)
        if self.is_adapted:
            write_tensors(folder / WEIGHTS_FILE, self._whole_model.model.state_dict())
        else:
            write_tensors(folder / WEIGHTS_FILE, weight_names.to_hub_names(self.config.family, self.state_dict()))
        self.tokenizer.save(folder)
        max_length = self.tokenizer.max_length
        Extras(max_length, self.sentence_vectors, self.learnt_rows, self.stored_heads, self.base_model).write(folder)

    @property
    def trained_pooling(self) -> Pooling | None:
        """The pooling that a `sentence-transformers` checkpoint was trained for, or the nearest that heads have."""
        if self.sentence_vectors is None:
            return None
        return "first" if self.sentence_vectors.poolings[0] == "cls" else "mean"

    @property
    def is_adapted(self) -> bool:
        """Whether `transformers` runs it. Then `layers` holds just one module, which is the whole model."""
        return isinstance(self.config, adapted.AdaptedConfig)

    def require_native(self, option: str) -> None:
        require(
            not self.is_adapted,
            f"{option} does not work on a {self.config.model_type!r} encoder, which runs through transformers. "
            "Leave it out, or choose an encoder of a built-in family.",
        )

    @property
    def word_vectors(self) -> Tensor:
        return (self._whole_model.model.get_input_embeddings() if self.is_adapted else self.embeddings.words).weight

    @property
    def width(self) -> int:
        return self.config.hidden_size

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def precision(self) -> str:
        return hardware.choose_precision(self.asked_precision, self.device)

    @property
    def tokens_per_prediction_pass(self) -> int:
        return hardware.tokens_per_prediction_pass(self.device, self.asked_precision)

    def describe_device(self) -> str:
        return hardware.describe(self.device, self.precision)

    def use_precision(self, precision: str) -> Self:
        """Change the precision of the matmuls. The weights themselves stay as they are, in fp32."""
        require_choice("precision", precision, ["auto", *hardware.PRECISIONS])
        if precision == "int8":
            self.require_native("precision='int8'")
        self.asked_precision = precision
        cpu.use_int8(self, precision == "int8")
        return self

    def compile(self, **options: Any) -> None:
        """Fuse all that follows attention in each layer, for any number of tokens. `torch.compile` takes `options`."""
        self.require_native("compile")
        require(self.precision != "int8", "int8 has kernels of its own. Leave compile out, or use precision='auto'.")
        for layer in self.layers:
            compiled = torch.compile(vars(type(layer))["feed_forward"], **{"dynamic": True, **options})
            vars(layer)["feed_forward"] = MethodType(compiled, layer)

    @property
    def frozen(self) -> bool:
        return not any(parameter.requires_grad for parameter in self.parameters())

    def freeze(self, frozen: bool = True) -> Self:
        """Keep the weights fixed and dropout off in training. `freeze(False)` goes back to fine-tuning."""
        return self.requires_grad_(not frozen).train(self.training)

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    def pack(self, sequences: Sequence[Tokens]) -> PackedBatch:
        heads = self.config.num_attention_heads
        if self.is_adapted:
            batch = pack(sequences, heads, self.device, cast(Any, adapted.Padding))
        elif self.device == hardware.CPU:
            batch = cpu.pack(sequences, heads, self.width, training=self.training)
        else:
            flash = (self.flash_attention or self.cuda_graphs) and not hasattr(self.embeddings, "attention_bias")
            flash = flash and hardware.has_flash_attention(self.device, self.precision, self.width // heads)
            if flash and self.cuda_graphs:
                batch = cuda_graphs.pack(sequences, self, self.config, self.device)
            else:
                batch = pack(sequences, heads, self.device, FlashAttention if flash else BlockAttention)
        cached = [tokens.cached for tokens in sequences if tokens.cached]
        if len(cached) < len(sequences):
            return batch
        states = torch.cat([states for _, states in cached])
        return replace(batch, start=(cached[0][0], functional.pad(states, (0, 0, 0, len(batch.ids) - len(states)))))

    @torch.no_grad()
    def with_lower_layers(self, sequences: Sequence[Tokens], depth: int) -> list[Tokens]:
        """Run the first `depth` layers now, without dropout, so that later passes start above them."""
        was_training, ready = self.training, list(sequences)
        set_mode([self], training=False)
        for members in self._batches(sequences):
            states = self._last_states(self.pack([sequences[at] for at in members]), depth, only_outputs=False)
            lengths = [len(sequences[at]) for at in members]
            for at, own in zip(members, states[: sum(lengths)].split(lengths), strict=True):
                ready[at] = replace(sequences[at], cached=(depth, own))
        set_mode([self], training=was_training)
        return ready

    def autocast(self) -> torch.autocast:
        dtype = hardware.activation_type(self.precision)
        return torch.autocast(self.device.type, dtype, enabled=dtype != torch.float32)

    def forward(self, batch: PackedBatch, depth: int | None = None) -> Tensor:
        """Return one fp32 vector for each span of the batch's sequences, in order, after all layers or `depth`."""
        return batch.pool(self._last_states(batch, depth, only_outputs=True).float())

    def read(self, sequences: Sequence[Tokens], depth: int | None = None) -> Tensor:
        """As `forward`, but for any number of sequences: without gradients, it takes as many batches as they need."""
        if not sequences:
            return torch.zeros(0, self.width, device=self.device)
        batches = self._batches(sequences)
        if len(batches) == 1 or torch.is_grad_enabled():
            return self(self.pack(sequences), depth)
        vectors = torch.cat([self(self.pack([sequences[index] for index in members]), depth) for members in batches])
        order = np.concatenate(batches)
        owners = order.repeat([len(sequences[index].spans) for index in order])
        return vectors[hardware.to_device(owners.argsort(kind="stable"), self.device)]

    @torch.no_grad()
    def span_vectors(self, sequences: Sequence[Tokens]) -> NDArray[np.float32]:
        """As `read`, without dropout and on the host."""
        set_mode([self], training=False)
        return self.read(sequences).numpy(force=True)

    def apply_pooler(self, vectors: Tensor) -> Tensor:
        return self.require_pooler()(vectors).tanh()

    def require_pooler(self) -> nn.Linear:
        self.require_native("pooling='pooler'")
        if self.pooler is None:
            raise InputError("This checkpoint has no pooler. Use pooling='first' or pooling='mean'.")
        return self.pooler

    @torch.no_grad()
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
        depth, use_pooler = self._depth(layer), pooling == "pooler"
        recipe = self.sentence_vectors
        if recipe is None or (pooling, layer, standardised) != (None, -1, False):
            pooling = "mean" if pooling is None else pooling
            recipe = SentenceVectors.of(pooling)
        require(not use_pooler or depth == len(self.layers), "The pooler reads only the last layer.")
        require(
            not standardised or f"{pooling} {depth}" in self.standardisers,
            f"First call fit_standardiser(texts, {pooling!r}, layer={layer}), and again after the encoder has trained.",
        )
        set_mode([self], training=False)

        def read(sequences: Sequence[Tokens]) -> NDArray[np.float32]:
            rows = self.read(sequences, depth)
            return (self.apply_pooler(rows) if use_pooler else rows).numpy(force=True)

        vectors = recipe.embed(texts, self.tokenizer, read, prompt_name)
        return self.standardisers[f"{pooling} {depth}"](vectors) if standardised else vectors

    def fit_standardiser(self, texts: Iterable[Input], pooling: Pooling = "mean", *, layer: int = -1) -> Self:
        """Find each dimension's mean and standard deviation over these texts, for `embed`. They are saved too."""
        fitted = Standardiser.fit(self.embed(texts, pooling, layer=layer))
        self.standardisers[f"{pooling} {self._depth(layer)}"] = fitted
        return self

    @torch.no_grad()
    def token_vectors(self, texts: Iterable[Input]) -> list[TokenVectors]:
        """Return every layer's vector for every token of each text or joint pair.

        >>> [found] = encoder.token_vectors(["A cat naps."])
        >>> found.tokens, found.layers.shape
        (['[CLS]', 'a', 'cat', 'nap', '##s', '.', '[SEP]'], (3, 7, 128))
        """
        self.require_native("token_vectors")
        set_mode([self], training=False)
        inputs = [example.input for example in as_examples(texts)]
        sequences = self.tokenizer.encode(inputs)
        report_cut_texts(sum(tokens.cut for tokens in sequences), len(sequences), self.tokenizer.max_length)
        found: dict[int, NDArray[np.float32]] = {}
        for members in self._batches(sequences):
            with self.autocast():
                states = list(self.hidden_states(self.pack([sequences[at] for at in members]), only_outputs=False))
            lengths = [len(sequences[at]) for at in members]
            parts = torch.stack(states).float()[:, : sum(lengths)].split(lengths, 1)
            found |= {at: part.numpy(force=True).copy() for at, part in zip(members, parts, strict=True)}
        return [TokenVectors(*self.tokenizer.show(text), found[at]) for at, text in enumerate(inputs)]

    @property
    def _whole_model(self) -> adapted.WholeModel:
        return cast(adapted.WholeModel, self.layers[0])

    def _last_states(self, batch: PackedBatch, depth: int | None, *, only_outputs: bool) -> Tensor:
        states = cuda_graphs.last_states(self, batch, depth, hardware.activation_type(self.precision))
        if states is not None:
            return states.index_select(0, batch.output_tokens) if only_outputs else states
        with self.autocast():
            # Only the newest state is held, so that prediction's memory does not grow with the depth.
            return deque(self.hidden_states(batch, depth, only_outputs=only_outputs), maxlen=1)[0]

    def _batches(self, sequences: Sequence[Tokens]) -> list[list[int]]:
        return list(batch_by_tokens(list(map(len, sequences)), self.tokens_per_prediction_pass))

    def _depth(self, layer: int) -> int:
        count = len(self.layers)
        if layer != -1:
            self.require_native("layer=")
        require(layer in range(-count - 1, count + 1), f"layer must be from 0 to {count}, or -1 for the last.")
        return int(layer) % (count + 1)
