"""Any of TorchJD's Gramian weightings as a strategy."""

import copy
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from extrabert.errors import InputError, importing_extra, require, require_choice
from extrabert.gradients.strategy import Strategy, register_strategy


@register_strategy("torchjd")
@dataclass
class TorchJD(Strategy):
    """Weights from TorchJD (Quinton and Rey 2024), which solves for them on the host.

    Attributes:
        weighting: One of `torchjd.aggregation`'s weightings: an instance, or a name such as "UPGrad" or "MGDA".
        options: The arguments for a name.

    >>> eb.TorchJD("MGDA", {"max_iters": 50}).weigh(["sentiment", "topic"], torch.eye(2), losses=torch.ones(2))
    tensor([0.5000, 0.5000])
    """

    weighting: str | nn.Module
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        with importing_extra("torchjd"):
            from torchjd import aggregation

            template: Any = self.weighting
            if isinstance(template, str):
                names = [name.removesuffix("Weighting") for name in dir(aggregation) if name.endswith("Weighting")]
                require_choice("TorchJD weighting", template, list(filter(None, names)))
                try:
                    template = getattr(aggregation, f"{template}Weighting")(**self.options)
                except (TypeError, ValueError) as error:
                    raise InputError(f"Wrong options for TorchJD's {self.weighting}: {error}") from error
        require(
            isinstance(template, aggregation.Weighting) and "_MatrixWeighting" not in str(type(template).mro()),
            f"{self.weighting} does not work from a Gramian. Give a weighting such as UPGradWeighting().",
        )
        self._template = template
        self.reset()

    def weigh(self, tasks: Sequence[str], gram: Tensor, losses: Tensor) -> Tensor:
        if len(tasks) == 1 or not losses.isfinite().all():
            return gram.new_ones(len(tasks))
        return self._for(json.dumps(list(tasks)))(gram.cpu())

    def arguments(self) -> dict[str, Any]:
        # An instance does not show all of its own arguments.
        numbers = [value for part in self._template.modules() for value in vars(part).values() if type(value) is float]
        return super().arguments() | {"numbers": numbers}

    def reset(self) -> None:
        self._by_tasks: dict[str, nn.Module] = {}

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{tasks}\n{name}": value
            for tasks, weighting in self._by_tasks.items()
            for name, value in weighting.state_dict().items()
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        for key, value in state.items():
            tasks, name = key.split("\n")
            if tasks not in self._by_tasks:
                # A weighting makes its buffers on the first call.
                with torch.random.fork_rng(devices=[]):
                    self._for(tasks)(torch.eye(len(json.loads(tasks))))
            self._for(tasks).load_state_dict({name: value}, strict=False)

    def _for(self, tasks: str) -> nn.Module:
        """A weighting remembers tasks by their position, so each set of tasks gets its own."""
        if tasks not in self._by_tasks:
            self._by_tasks[tasks] = copy.deepcopy(self._template)
        return self._by_tasks[tasks]
