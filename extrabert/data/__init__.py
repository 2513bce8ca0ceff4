"""Examples, readers for users' files, and loaders for named data sets."""

from extrabert.data.datasets.glue_tasks import glue
from extrabert.data.datasets.paper import cfimdb, quora, snli, snli_similarity, sst5, stsb
from extrabert.data.example import Example, PartialLabels
from extrabert.data.reader import read, read_tasks
from extrabert.data.reading import Reading
from extrabert.data.splits import Split, Splits

__all__ = [
    "Example",
    "PartialLabels",
    "Reading",
    "Split",
    "Splits",
    "cfimdb",
    "glue",
    "quora",
    "read",
    "read_tasks",
    "snli",
    "snli_similarity",
    "sst5",
    "stsb",
]
