"""Examples, readers for users' files, and loaders for named data sets."""

from extrabert.data.datasets.glue_tasks import glue
from extrabert.data.datasets.paper import cfimdb, quora, snli, snli_similarity, sst5, stsb
from extrabert.data.example import Example
from extrabert.data.reader import read
from extrabert.data.reading import Reading
from extrabert.data.splits import Split, Splits

__all__ = [
    "Example",
    "Reading",
    "Split",
    "Splits",
    "cfimdb",
    "glue",
    "quora",
    "read",
    "snli",
    "snli_similarity",
    "sst5",
    "stsb",
]
