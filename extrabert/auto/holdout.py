"""Dev sets for tasks that came without one."""

import random
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from functools import cache

from extrabert.data import Example, Splits
from extrabert.data.learnt_rows import comparison_form, key_of
from extrabert.tasks import Task
from extrabert.tasks.labelled import LabelledTask

DEV_SHARE = 0.1
MAX_DEV_EXAMPLES = 2000
_MIN_TO_SPARE_ONE = 3

Stratum = tuple[str, Hashable]
TaskRow = tuple[str, int]


def hold_out(
    data: Mapping[str, Splits],
    tasks: Mapping[str, Task],
    seed: int,
    learnt: Mapping[str, Sequence[bool]] | None = None,
    *,
    by_text: bool = True,
) -> dict[str, Splits]:
    """Move a stratified tenth of each such task's examples to dev, so that no task trains on any of their texts.

    Examples that share a text, directly or through a chain of pairs, go to one side together. No example is dropped.
    A row stays in training if `learnt` says that the model may know it.

    Rows are taken in the order of their texts' hashes, so a later run on a longer file takes nearly the same rows.
    Runs that began before that rule resume with `by_text=False`.
    """
    learnt = learnt or {}
    lacking_dev = [name for name, splits in data.items() if not splits.dev and not all(learnt.get(name, [False]))]
    if not lacking_dev:
        return dict(data)
    train = {name: list(splits.train) for name, splits in data.items()}
    without_dev = {name: train[name] for name in lacking_dev}
    stratum_of = {
        (name, index): (name, tasks[name].stratum(example.label))
        for name, examples in without_dev.items()
        for index, example in enumerate(examples)
    }
    sizes = Counter(stratum_of.values())
    # A group that reaches into a task with its own dev set must stay in training.
    spare = stratum_of.keys() - _first_row_of_each_label(without_dev, tasks)
    spare -= {(name, index) for name, flags in learnt.items() for index, flag in enumerate(flags) if flag}
    linked = {text: rows for text, rows in linked_rows(train).items() if spare.issuperset(rows)}
    groups = list(linked.values())
    if by_text:
        groups = [linked[text] for text in sorted(linked, key=lambda text: key_of(str(seed), text))]
    else:
        random.Random(seed).shuffle(groups)
    # Rare strata choose first. Else a task on the same texts could fill its own quota and shut them out.
    groups.sort(key=lambda rows: min(min(sizes[stratum_of[row]] for row in rows), 50))

    def quota(stratum: Stratum) -> int:
        share = min(DEV_SHARE, MAX_DEV_EXAMPLES / len(train[stratum[0]]))
        return max(round(share * sizes[stratum]), int(sizes[stratum] >= _MIN_TO_SPARE_ONE))

    quotas = {stratum: quota(stratum) for stratum in sizes}
    taken: Counter[Stratum] = Counter()
    taken_by_task: Counter[str] = Counter()
    held: set[TaskRow] = set()
    for lenient in (False, True):
        # The second round lets a stratum pass its quota, for the sake of one that is still far short.
        for rows in groups:
            adds = Counter(stratum_of[row] for row in rows)
            fits = all(taken[s] + count <= (sizes[s] // 3 if lenient else quotas[s]) for s, count in adds.items())
            needed = not lenient or any(taken[s] < quotas[s] / 2 for s in adds)
            # One row of each of thousands of classes would make scoring quadratic in their number.
            has_room = not by_text or all(taken_by_task[name] < MAX_DEV_EXAMPLES for name, _ in rows)
            if fits and needed and has_room and rows[0] not in held:
                taken.update(adds)
                taken_by_task.update(name for name, _ in rows)
                held.update(rows)

    def side(name: str, in_dev: bool) -> list[Example]:
        return [example for index, example in enumerate(train[name]) if ((name, index) in held) == in_dev]

    return {name: s if s.dev else Splits(side(name, False), side(name, True)) for name, s in data.items()}


def _first_row_of_each_label(train: Mapping[str, Sequence[Example]], tasks: Mapping[str, Task]) -> set[TaskRow]:
    """A row with several labels or tags is in one stratum only, so strata alone could send all of a rare one to dev."""
    first_row: dict[tuple[str, Hashable], TaskRow] = {}
    for name, examples in train.items():
        if isinstance(task := tasks[name], LabelledTask):
            for index, example in enumerate(examples):
                for label in task.labels_in(example.label):
                    first_row.setdefault((name, label), (name, index))
    return set(first_row.values())


def linked_rows(train: Mapping[str, Sequence[Example]]) -> dict[str, list[TaskRow]]:
    """The groups of rows that share texts, each under the first of its texts in alphabetical order."""
    from scipy.sparse import coo_array, csgraph

    rows = [(name, index) for name, examples in train.items() for index in range(len(examples))]
    node_of: dict[str, int] = {}
    form_of = cache(comparison_form)  # Several tasks may have the same texts.
    nodes = [[node_of.setdefault(form_of(text), len(node_of)) for text in train[name][at].texts] for name, at in rows]
    firsts, lasts = [ends[0] for ends in nodes], [ends[-1] for ends in nodes]
    links = coo_array(([True] * len(rows), (firsts, lasts)), shape=(len(node_of), len(node_of)))
    component_of = csgraph.connected_components(links, directed=False)[1].tolist()
    groups: dict[int, list[TaskRow]] = {}
    for row, node in zip(rows, firsts, strict=True):
        groups.setdefault(component_of[node], []).append(row)
    first_text = {component_of[node_of[text]]: text for text in sorted(node_of, reverse=True)}
    return {first_text[component]: rows for component, rows in groups.items()}
