"""The encoder: configuration, tokenizer, packed batches, layers and checkpoints."""

from extrabert.model.config import BertConfig
from extrabert.model.encoder import BertEncoder
from extrabert.model.features import TokenVectors
from extrabert.model.new_vocabulary import train_tokenizer
from extrabert.model.tokenizer import Tokenizer
from extrabert.model.tokens import Tokens

__all__ = ["BertConfig", "BertEncoder", "TokenVectors", "Tokenizer", "Tokens", "train_tokenizer"]
