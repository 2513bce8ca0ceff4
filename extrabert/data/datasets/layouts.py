"""The layouts in which a named data set's files come, and loading whichever a folder holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from extrabert import hub
from extrabert.data.example import Example
from extrabert.data.formats.opening import open_table
from extrabert.data.splits import Split, Splits
from extrabert.data.tables.columns import Column, choose_columns, layout_for
from extrabert.data.tables.examples import examples_of
from extrabert.data.tables.label_forms.base import LabelOptions
from extrabert.errors import InputError, NotFoundError, quote_list, quoted

Folder = str | Path | None


@dataclass(frozen=True)
class Files:
    """One layout of a data set: a file pattern for each split, and the columns where they are not obvious."""

    train: str
    dev: str
    test: str
    columns: tuple[Column | None, ...] = ()
    repository: str | None = None
    scale: float = 1
    told_by_test: bool = False
    """Another layout has the same training file's name."""
    test_columns: tuple[Column | None, ...] | None = None
    """Where the test file is laid out otherwise."""

    def lie_in(self, folder: Path) -> bool:
        return all(any(folder.glob(name)) for name in [self.train, *([self.test] if self.told_by_test else [])])


def hub_parquet(repository: str, subfolder: str, suffix: str = "") -> Files:
    train, dev, test = (f"{subfolder}/{split}-*.parquet" for split in ("train", f"validation{suffix}", f"test{suffix}"))
    return Files(train, dev, test, repository=repository)


def load(title: str, folder: Folder, labels: tuple[str, ...], *layouts: Files) -> Splits:
    if folder is not None:
        root = Path(folder).expanduser()
    elif (first := layouts[0]).repository is not None:
        root = hub.download(first.repository, [first.train, first.dev, first.test], kind="dataset")
    else:
        raise NotFoundError(f"{title} has no copy on the hub. Give the folder that holds {first.train}.")
    # A folder with a dev file alone still serves for scoring.
    whole = [layout for layout in layouts if layout.lie_in(root)]
    files = next(iter(whole or [layout for layout in layouts if any(root.glob(layout.dev))]), None)
    if files is None:
        expected = quote_list(dict.fromkeys(layout.train for layout in layouts))
        raise NotFoundError(f"{root} does not hold {title}. Give a folder with one of: {expected}.")
    if not any(root.glob(files.dev)):
        raise NotFoundError(f"{root} has {title}'s training file but not {files.dev}. Put it beside that file.")

    def label_of(example: Example) -> Any:
        if not labels and not isinstance(example.label, str):
            return round(float(example.label) * files.scale, 6)
        if example.label in labels:
            return example.label
        if example.label in range(len(labels)):
            return labels[example.label]
        raise InputError(f"{example.origin}: {quoted(example.label)} is not a label of {title}. Restore the file.")

    def split(pattern: str, columns: tuple[Column | None, ...]) -> Split:
        paths = sorted(root.glob(pattern))
        # Several Parquet files are shards. Other matches are one file, packed and unpacked.
        parts = [_read(path, columns) for path in (paths if pattern.endswith(".parquet") else paths[:1])]
        return relabelled(sum(parts, Split()), label_of)

    test = split(files.test, files.test_columns or files.columns)
    return Splits(split(files.train, files.columns), split(files.dev, files.columns), test, labels)


def _read(path: Path, columns: tuple[Column | None, ...]) -> Split:
    text, text_pair, label = (*columns, None, None, None)[:3]
    # Some rows of the original STS Benchmark end in extra fields that name their source.
    with open_table(path, layout_for(text, long_rows=isinstance(text, int))) as table:
        found = choose_columns(table, text, text_pair, label, None)
        examples, _, _ = examples_of(table, found, LabelOptions(missing=["-", -1], separator=""))
        return examples


def relabelled(examples: Sequence[Example], label_of: Callable[[Example], Any]) -> Split:
    split = Split() + examples
    changed = [example if example.label is None else replace(example, label=label_of(example)) for example in split]
    return Split(changed, split.skipped, split.notes)
