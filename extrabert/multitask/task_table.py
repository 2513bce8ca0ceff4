"""A model's tasks by name, as a mapping that keeps each task with its head."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Self

from extrabert.tasks import Task


class TaskTable(MutableMapping[str, Task]):
    """Assigning to a name changes that task's settings, and deleting one removes its head too."""

    def __init__(
        self, tasks: Mapping[str, Task], change: Callable[[str, Task], None], remove: Callable[[str], None]
    ) -> None:
        self._tasks, self._change, self._remove = tasks, change, remove

    def __getitem__(self, name: str) -> Task:
        return self._tasks[name]

    def __setitem__(self, name: str, task: Task) -> None:
        self._change(name, task)

    def __delitem__(self, name: str) -> None:
        self._remove(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._tasks)

    def __len__(self) -> int:
        return len(self._tasks)

    def __or__(self, other: Mapping[str, Task]) -> dict[str, Task]:
        return {**self, **other}

    def __ror__(self, other: Mapping[str, Task]) -> dict[str, Task]:
        return {**other, **self}

    def copy(self) -> dict[str, Task]:
        return dict(self)

    def __ior__(self, other: Mapping[str, Task]) -> Self:
        self.update(other)
        return self

    def __repr__(self) -> str:
        return repr(self._tasks)
