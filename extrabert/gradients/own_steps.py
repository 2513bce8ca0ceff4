"""The plan for tasks that learn from the other rows of their step."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from extrabert.gradients.plans import Step
from extrabert.gradients.strategy import Strategy


@dataclass
class OwnSteps(Strategy):
    """As `Sum`, but each of `tasks` saves up its rows for whole steps. With a share of each, it has few negatives."""

    tasks: Sequence[str]

    def plan(self, sizes: Mapping[str, int], batch_size: int, epoch: int, epochs: int) -> list[Step]:
        steps, waiting = list[Step](), defaultdict[str | None, Counter[str]](Counter)
        for shared in super().plan(sizes, batch_size, epoch, epochs):
            for name in Counter(shared).elements():
                owner = name if name in self.tasks else None
                waiting[owner][name] += 1
                if waiting[owner].total() == batch_size:
                    steps.append(dict(waiting.pop(owner)))
        return steps + [dict(rest) for rest in waiting.values()]

    @property
    def can_share_rows(self) -> bool:
        return True
