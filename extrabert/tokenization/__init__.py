"""From text to token ids, without torch."""

from extrabert.tokenization.tokenizer import Tokenizer
from extrabert.tokenization.tokens import Tokens
from extrabert.tokenization.training import train_tokenizer

__all__ = ["Tokenizer", "Tokens", "train_tokenizer"]
