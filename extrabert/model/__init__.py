"""The encoder: configuration, tokenizer, packed batches, layers and checkpoints."""

from extrabert.model.config import BertConfig
from extrabert.model.encoder import BertEncoder
from extrabert.model.tokenizer import Tokenizer, Tokens

__all__ = ["BertConfig", "BertEncoder", "Tokenizer", "Tokens"]
