"""The weights with the best dev score so far."""

import math
from collections.abc import Mapping

from torch import Tensor

from extrabert.errors import require, require_choice
from extrabert.model.hardware import HOST
from extrabert.multitask import MultiTaskModel
from extrabert.training.feed import Feed
from extrabert.training.report import Evaluation
from extrabert.training.settings import Settings


class Best:
    """Judges evaluations by `settings.keep_best`: "overall", a task's name, or "task.metric"."""

    def __init__(self, model: MultiTaskModel, feeds: Mapping[str, Feed], settings: Settings) -> None:
        self._model, self._settings = model, settings
        self.weights: dict[str, Tensor] = {}
        scored = {name: feed for name, feed in feeds.items() if feed.dev}
        require(scored or settings.patience is None, "patience needs dev examples that are not trained on. Give some.")
        self._task = self._metric = None
        if (criterion := settings.keep_best or "overall") != "overall":
            self._task, _, self._metric = (criterion, "", "") if criterion in scored else str(criterion).rpartition(".")
            require_choice("keep_best", self._task or criterion, ["overall", *scored])
            if self._metric:
                task, dev = scored[self._task].task, scored[self._task].dev[:2]
                answers = model.predict_counting_cuts([self._task], dev)[0][self._task]
                require_choice("metric in keep_best", self._metric, task.score(answers, [e.label for e in dev]))
                task.is_error(self._metric)

    def choose(self, history: list[Evaluation]) -> Evaluation:
        """The evaluation to end on. Of equals it is the latest, which has trained longest."""
        return max(reversed(history), key=self._merit) if self._settings.keep_best else history[-1]

    def out_of_patience(self, history: list[Evaluation]) -> bool:
        since_gain = len(history) - 1 - history.index(max(history, key=self._merit))
        return self._settings.patience is not None and since_gain >= self._settings.patience

    def remember(self) -> None:
        if self._settings.keep_best:
            self.weights = {name: tensor.to(HOST, copy=True) for name, tensor in self._model.state_dict().items()}

    def _merit(self, evaluation: Evaluation) -> float:
        """A user's score can be NaN, as a correlation with constant answers is. That ranks last."""
        value = self._value(evaluation)
        return -math.inf if math.isnan(value) else value

    def _value(self, evaluation: Evaluation) -> float:
        if self._task is None:
            return evaluation.scores.overall
        task, scores = self._model.tasks[self._task], evaluation.scores[self._task]
        if not self._metric:
            return task.headline(scores)
        return -scores[self._metric] if task.is_error(self._metric) else scores[self._metric]
