"""How to fine-tune, from what the user set and from how well the probe did."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from extrabert.auto.task_defaults import Note
from extrabert.errors import quote_list
from extrabert.gradients import Strategy
from extrabert.model import BertEncoder
from extrabert.tasks import Regression
from extrabert.training.callbacks import Callback
from extrabert.training.evaluation import DevResult
from extrabert.training.optimizer import default_learning_rate
from extrabert.training.schedule import Budget
from extrabert.training.settings import Settings
from extrabert.training.task_data import TaskData

# The share of the baseline's error that a probe removes. From the first on, the lower layers already have what the
# task needs, as for topics and intents. From the second on, fine-tuning has nothing left to gain.
STRONG, SOLVED = 2 / 3, 0.98
# A sharp head passes little gradient on for the rows that it gets right, so fine-tuning starts from a softer one.
HEAD_SHARE = 0.25
_EPOCHS, _MAX_EPOCHS, _MIN_STEPS = 2, 10, 100
_MIN_LAYERS_TO_FREEZE = 6
_EPOCHS_FOR_WEAK_TEXTS = 1.5


@dataclass(frozen=True)
class Given:
    """What the user set.

    Attributes:
        frozen: Only the heads learn.
        keeps_encoder: The shared layers must stay as they are, for the sake of tasks that have no data here.
        may_branch: The tasks for which it is open how many layers of their own they then get.
    """

    budget: Budget
    strategy: Strategy | None
    settings: Mapping[str, Any]
    callbacks: Sequence[Callback]
    progress: bool
    frozen: bool
    keeps_encoder: bool = False
    may_branch: Sequence[str] = ()

    @property
    def leaves_training_open(self) -> bool:
        """Whoever says how to train wants that to happen: once, and even where the probe would do."""
        shaping = {setting.name for setting in fields(Settings) if setting.compare} - {"seed"}
        return self.budget == Budget() and self.strategy is None and shaping.isdisjoint(self.settings)

    @property
    def checked(self) -> Settings:
        return Settings.of(dict(self.settings))

    @property
    def batch_size(self) -> int:
        return self.checked.batch_size


@dataclass(frozen=True)
class Recipe:
    """`settings` has the user's own too. `cached_layers` are frozen, and computed once for each text."""

    budget: Budget
    settings: Mapping[str, Any] = field(default_factory=dict)
    dropout: bool = True
    cached_layers: int = 0
    own_layers: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Evidence:
    """`skills` has each task's, and 0 for one whose probe has no score. It is empty where words are tagged."""

    skills: Mapping[str, float]
    has_pairs: bool
    has_search: bool = False

    @property
    def weak(self) -> list[str]:
        return [name for name, value in self.skills.items() if value < STRONG]


def skill(data: TaskData, result: DevResult) -> float:
    """The share of the baseline's dev error that the result removes."""
    task, labels = result.task, [example.label for example in data.dev]
    if isinstance(task, Regression):
        return max(0.0, result.scores["pearson"]) ** 2
    baseline = task.headline(task.score(task.baseline_answers(data.train, data.dev) or [], labels))
    return (task.headline(result.scores) - baseline) / (1 - baseline) if baseline < 1 else 0.0


def epochs_for(rows: int, batch_size: int) -> int:
    return min(max(_EPOCHS, math.ceil(_MIN_STEPS * batch_size / rows)), _MAX_EPOCHS)


def choose_recipe(
    encoder: BertEncoder, given: Given, evidence: Evidence, rows: int, cache_fits: bool, note: Note
) -> Recipe:
    layers, settings, budget = encoder.config.num_hidden_layers, dict[str, Any](), given.budget
    if budget == Budget():
        epochs: float = epochs_for(rows, given.batch_size)
        budget, shorter = Budget(int(epochs)), math.ceil(_EPOCHS_FOR_WEAK_TEXTS * rows / given.batch_size)
        # Sentiment and the like overfit in the second epoch. Pairs, and the last points of a strong probe, need it.
        if len(evidence.weak) == len(evidence.skills) and not evidence.has_pairs and shorter >= _MIN_STEPS:
            epochs, budget = _EPOCHS_FOR_WEAK_TEXTS, Budget(max_steps=shorter)
        start = "" if evidence.has_search else " after a probe"
        note(f"Fine-tuning for {epochs} epochs, which is enough for {rows:,} such rows{start}.")
        # The rate falls to nothing, so the last weights are the best but for the noise in the dev scores.
        settings |= {} if "patience" in given.settings else {"keep_best": None}
    steps = min((budget.epochs or math.inf) * rows / given.batch_size, budget.max_steps or math.inf)

    if "frozen_layers" not in given.settings and not encoder.is_adapted:
        settings["frozen_layers"], reason = _layers_to_freeze(layers, evidence)
        note(f"Training {layers - settings['frozen_layers']} of the encoder's {layers} layers, because {reason}.")
    if "learning_rate" not in given.settings:
        # A short run from a fitted head bears a higher rate. A deep encoder, or a long run, bears less of it.
        factor = max(1.0, 3 * min(1.0, (6 / max(1, layers)) ** 0.5) * min(1.0, (300 / steps) ** 0.25))
        # Retrieval has no labels to hold its vectors in place, and loses what they knew at a higher rate.
        factor = 1.0 if evidence.has_search else factor
        settings["learning_rate"] = float(f"{factor * default_learning_rate(encoder.width):.1e}")
    settings |= given.settings

    passes = steps * given.batch_size / rows
    dropout = passes > 3 or not evidence.skills or encoder.asked_dropout is not None
    dropout |= encoder.is_adapted
    depth = settings.get("frozen_layers", 0)
    cached_layers = depth if depth < layers and passes > 1 and cache_fits and not encoder.asked_dropout else 0
    how = ["with dropout" if dropout else "without dropout, which so few epochs do not need"]
    how += ["the frozen layers' output is cached"] * bool(cached_layers)
    note(f"The learning rate is {settings['learning_rate']:g}, {'; '.join(how)}.")
    return Recipe(budget, settings, dropout, cached_layers)


def with_own_layers(recipe: Recipe, encoder: BertEncoder, given: Given, cache_fits: bool, note: Note) -> Recipe:
    """The layers that would have been fine-tuned become the tasks' own."""
    layers = len(encoder.layers)
    shared = recipe.settings.get("frozen_layers", layers // 3 if layers >= _MIN_LAYERS_TO_FREEZE else 0)
    if given.may_branch:
        note(
            f"{quote_list(given.may_branch)}: the top {layers - shared} of {layers} layers are copied, to learn apart."
        )
    own_layers = dict.fromkeys(given.may_branch, layers - shared)
    # The trainer caches only as far as the lowest fork.
    return replace(recipe, own_layers=own_layers, cached_layers=layers if cache_fits else 0)


def _layers_to_freeze(layers: int, evidence: Evidence) -> tuple[int, str]:
    if layers < _MIN_LAYERS_TO_FREEZE:
        return 0, "so shallow an encoder needs them all"
    if not evidence.skills:
        return layers // 6, "tagging needs all but the lowest"
    if evidence.weak:
        # Only attention between a pair's texts compares them, and that needs more layers.
        frozen = layers // (6 if evidence.has_pairs else 3)
        return frozen, f"the frozen vectors are not enough for {quote_list(evidence.weak)}"
    return layers // 2, "the frozen vectors do well already" if evidence.has_search else "the probe does well"
