"""The encoder. `bert.py` is the network, and `encoder.py` adds the tokenizer, loading and saving."""

from extrabert.model.config import BertConfig
from extrabert.model.encoder import BertEncoder
from extrabert.model.vectors import TokenVectors

__all__ = ["BertConfig", "BertEncoder", "TokenVectors"]
