"""A few hundred model-written, model-labelled rows for the demo. They are a toy, and measure nothing."""

from pathlib import Path

from extrabert.data.reader import read
from extrabert.data.splits import Splits


def toy_data() -> dict[str, Splits]:
    folder = Path(__file__).parent
    names = ("sentiment", "paraphrase", "similarity")
    return {name: Splits(read(folder / f"{name}-train.tsv"), read(folder / f"{name}-dev.tsv")) for name in names}
