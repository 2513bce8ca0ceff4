"""Dev sets for tasks that came without one."""

import random
import zlib
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence

from extrabert.data import Example, Splits
from extrabert.data.table import bare
from extrabert.tasks import Task
from extrabert.tasks.labelled import LabelledTask, is_list_of_labels

DEV_SHARE = 0.1
MOST_DEV_EXAMPLES = 2000
_LEAST_TO_SPARE_ONE = 3

Stratum = tuple[str, Hashable]
Row = tuple[str, int]


def hold_out(
    data: Mapping[str, Splits], tasks: Mapping[str, Task], seed: int, trained: Collection[str] = ()
) -> dict[str, Splits]:
    """Move a stratified tenth of each such task's examples to dev, so that no task trains on any of their texts.

    Examples that share a text, directly or through a chain of pairs, go to one side together. No example is dropped.
    The `trained` tasks give up none, because the model may have learnt any of them.
    """
    if all(splits.dev or name in trained for name, splits in data.items()):
        return dict(data)
    train = {name: list(splits.train) for name, splits in data.items()}
    without_dev = {name: train[name] for name, splits in data.items() if not splits.dev and name not in trained}
    stratum_of = {
        (name, index): (name, tasks[name].stratum(example.label))
        for name, examples in without_dev.items()
        for index, example in enumerate(examples)
    }
    sizes = Counter(stratum_of.values())
    # A group that reaches into a task with its own dev set must stay in training.
    spare = stratum_of.keys() - _a_row_of_each_listed_label(without_dev, tasks)
    groups = [rows for rows in _linked_rows(train) if spare.issuperset(rows)]
    random.Random(seed).shuffle(groups)
    # Rare strata choose first. Else a task on the same texts could fill its own quota and shut them out.
    groups.sort(key=lambda rows: min(min(sizes[stratum_of[row]] for row in rows), 50))

    def quota(stratum: Stratum) -> int:
        share = min(DEV_SHARE, MOST_DEV_EXAMPLES / len(train[stratum[0]]))
        return max(round(share * sizes[stratum]), int(sizes[stratum] >= _LEAST_TO_SPARE_ONE))

    quotas = {stratum: quota(stratum) for stratum in sizes}
    taken: Counter[Stratum] = Counter()
    held: set[Row] = set()
    for lenient in (False, True):
        # The second round lets a stratum pass its quota, for the sake of one that is still far short.
        for rows in groups:
            adds = Counter(stratum_of[row] for row in rows)
            fits = all(taken[s] + count <= (sizes[s] // 3 if lenient else quotas[s]) for s, count in adds.items())
            needed = not lenient or any(taken[s] < quotas[s] / 2 for s in adds)
            if fits and needed and rows[0] not in held:
                taken.update(adds)
                held.update(rows)

    def side(name: str, in_dev: bool) -> list[Example]:
        return [example for index, example in enumerate(train[name]) if ((name, index) in held) == in_dev]

    return {name: s if s.dev else Splits(side(name, False), side(name, True)) for name, s in data.items()}


def checksum(example: Example) -> int:
    """Enough to know an example again, whatever its spacing, and too little to give its text back."""
    return zlib.crc32("\n".join(bare(text) or text for text in example.texts).encode())


def held_out_again(splits: Splits, checksums: Collection[int]) -> Splits:
    earlier = set(checksums)
    sides: dict[bool, list[Example]] = {False: [], True: []}
    for example in splits.train:
        sides[checksum(example) in earlier].append(example)
    return Splits(sides[False], sides[True]) if sides[False] else splits


def _a_row_of_each_listed_label(train: Mapping[str, Sequence[Example]], tasks: Mapping[str, Task]) -> set[Row]:
    """A row with several labels or tags is in one stratum only, so strata alone could send all of a rare one to dev."""
    first_row: dict[tuple[str, Hashable], Row] = {}
    for name in (name for name in train if isinstance(tasks[name], LabelledTask)):
        for index, example in enumerate(train[name]):
            for label in example.label if is_list_of_labels(example.label) else ():
                first_row.setdefault((name, label), (name, index))
    return set(first_row.values())


def _linked_rows(train: Mapping[str, Sequence[Example]]) -> list[list[Row]]:
    from scipy.sparse import coo_array, csgraph

    rows = [(name, index) for name, examples in train.items() for index in range(len(examples))]
    node_of: dict[str, int] = {}
    nodes = [
        [node_of.setdefault(bare(text) or text, len(node_of)) for text in train[name][at].texts] for name, at in rows
    ]
    firsts, lasts = [ends[0] for ends in nodes], [ends[-1] for ends in nodes]
    links = coo_array(([True] * len(rows), (firsts, lasts)), shape=(len(node_of), len(node_of)))
    component_of = csgraph.connected_components(links, directed=False)[1].tolist()
    groups: dict[int, list[Row]] = {}
    for row, node in zip(rows, firsts, strict=True):
        groups.setdefault(component_of[node], []).append(row)
    return list(groups.values())
