"""The BERT encoder that every task shares."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, Self, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint as recomputed

from extrabert.atomic import committed
from extrabert.data.example import Input, as_examples, in_chunks
from extrabert.errors import InputError, require, require_choice, require_count
from extrabert.model import checkpoint, hardware, weight_names
from extrabert.model.config import BertConfig
from extrabert.model.layers import Embeddings, Layer
from extrabert.model.packing import PackedBatch, pack, passes_by_length
from extrabert.model.tokenizer import Tokenizer, Tokens
from extrabert.model.vocabulary import read_tokenizer

Pooling = Literal["first", "pooler", "mean"]
POOLINGS = get_args(Pooling)


class BertEncoder(nn.Module):
    """BERT (Devlin et al. 2019) on packed tokens. `from_pretrained` loads one; the constructor gives random weights.

    >>> encoder = BertEncoder.from_pretrained("google-bert/bert-base-uncased")
    >>> encoder.embed(["A cat naps."], pooling="mean").shape
    (1, 768)
    """

    def __init__(self, config: BertConfig, tokenizer: Tokenizer, precision: str = "auto", pooler: bool = True) -> None:
        super().__init__()
        require_choice("precision", precision, ["auto", *hardware.PRECISIONS])
        self.config = config
        self.tokenizer = tokenizer
        self.name = "a new encoder"
        self.asked_precision = precision
        self.activation_checkpointing = False
        # Off until its tests have passed on a GPU.
        self.flash_attention = False
        self.embeddings = Embeddings(config)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.num_hidden_layers))
        self.pooler = nn.Linear(config.hidden_size, config.hidden_size) if pooler else None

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
            precision: Of the matrix products. "auto" takes "bf16" where the hardware has it, and "fp32" elsewhere.
                "fp16" is for GPUs without bf16.
            frozen: Train only the heads.
            max_length: Tokens at which a text is cut. The default is all that the checkpoint has positions for.
            dropout: Replaces the checkpoint's hidden and attention dropout rates.
        """
        chosen_device = hardware.choose_device(device)
        folder = checkpoint.find_checkpoint(name, revision)
        config = BertConfig.from_json(checkpoint.read_json(committed(folder, checkpoint.CONFIG_FILE)))
        if dropout is not None:
            config = replace(config, hidden_dropout_prob=dropout, attention_probs_dropout_prob=dropout)
        positions = config.max_position_embeddings
        max_length = positions if max_length is None else max_length
        require_count("max_length", max_length, least=5)
        require(max_length <= positions, f"{name} has {positions} positions. Use a max_length of at most that.")
        tokenizer = read_tokenizer(folder, int(max_length))
        stored = weight_names.modernised(checkpoint.read_weights(folder))
        with torch.device("meta"):
            encoder = cls(config, tokenizer, precision, pooler=weight_names.has_pooler(stored))
        encoder.load_state_dict(weight_names.from_foreign(stored, encoder.state_dict()), assign=True)
        encoder.name = str(name)
        return encoder.to(chosen_device).freeze(frozen).eval()

    def save_pretrained(self, folder: str | Path) -> None:
        """Write a standard checkpoint, which `transformers.AutoModel` and `AutoTokenizer` open too."""
        checkpoint.save_folder(folder, self.write_files)

    def write_files(self, folder: Path) -> None:
        checkpoint.write_json(folder / checkpoint.CONFIG_FILE, self.config.to_json())
        checkpoint.write_tensors(folder / checkpoint.WEIGHTS_FILE, weight_names.to_foreign(self.state_dict()))
        self.tokenizer.save(folder)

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
    def frozen(self) -> bool:
        return not any(parameter.requires_grad for parameter in self.parameters())

    def freeze(self, frozen: bool = True) -> Self:
        """Keep the weights fixed and dropout off in training. `freeze(False)` goes back to fine-tuning."""
        return self.requires_grad_(not frozen).train(self.training)

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    def pack(self, sequences: Sequence[Tokens]) -> PackedBatch:
        heads = self.config.num_attention_heads
        flash = self.flash_attention and hardware.has_flash_attention(self.device, self.precision, self.width // heads)
        # Most of prediction's passes are full, so coarse sizes cost it little. Training pays for each spare token.
        sizes = (32 if self.training else 8) if self.device == hardware.HOST else None
        return pack(sequences, heads, self.device, flash=flash, sizes_per_doubling=sizes)

    def forward(self, batch: PackedBatch) -> Tensor:
        """Return one fp32 vector for each span of the batch's sequences, in order."""
        dtype = hardware.PRECISIONS[self.precision]
        with torch.autocast(self.device.type, dtype, enabled=dtype != torch.float32):
            hidden = self.embeddings(batch)
            *lower_layers, last_layer = self.layers
            for layer in lower_layers:
                if self.activation_checkpointing and torch.is_grad_enabled():
                    hidden = recomputed(layer, hidden, batch.attention, use_reentrant=False)
                else:
                    hidden = layer(hidden, batch.attention)
            rows = last_layer(hidden, batch.read_attention, batch.read_rows)
        return batch.pool(rows.float())

    def apply_pooler(self, vectors: Tensor) -> Tensor:
        return self.require_pooler()(vectors).tanh()

    def require_pooler(self) -> nn.Linear:
        if self.pooler is None:
            raise InputError("This checkpoint has no pooler. Use pooling='first' or pooling='mean'.")
        return self.pooler

    @torch.no_grad()
    def embed(self, texts: Iterable[Input], pooling: Pooling = "mean") -> NDArray[np.float32]:
        """Return one vector for each text or joint pair: its first token's, BERT's pooler's, or the mean of all."""
        require_choice("pooling", pooling, POOLINGS)
        self.eval()
        chunks = [np.empty((0, self.width), np.float32)]
        for examples in in_chunks(as_examples(texts)):
            sequences = self.tokenizer.encode([example.input for example in examples], read_all=pooling == "mean")
            passes = list(passes_by_length(list(map(len, sequences)), hardware.tokens_per_prediction_pass(self.device)))
            vectors = torch.cat([self(self.pack([sequences[index] for index in members])) for members in passes])
            if pooling == "pooler":
                vectors = self.apply_pooler(vectors)
            chunks.append(vectors.numpy(force=True)[np.concatenate(passes).argsort()])
        return np.concatenate(chunks)
