"""What a training run did."""

import html
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from extrabert.errors import printable
from extrabert.multitask import Scores
from extrabert.reporting import pages
from extrabert.reporting.charts import series
from extrabert.tasks.findings import Concern, Finding

_TEACHER_COLUMNS = ("", "Teacher", "Student", "Ratio")


@dataclass(frozen=True)
class Losses:
    """Each task's mean training loss over the steps that led up to `step`."""

    step: int
    epoch: float
    tasks: dict[str, float]


@dataclass(frozen=True)
class Cosine:
    """Between two tasks' encoder gradients in one step. Below 0, they conflict."""

    step: int
    first: str
    second: str
    value: float


@dataclass(frozen=True)
class Evaluation:
    step: int
    epoch: float
    scores: Scores


@dataclass(frozen=True)
class TaskReport:
    """One task's part in a run.

    Attributes:
        examples, dev_examples: How many it trained on, and how many were scored.
        drawn: Examples trained on, counting repeats.
        never_seen: Training examples that no step took.
        cut: Training and dev examples that were truncated.
        dev_in_training: Dev examples that are also in some task's training data, and so were not scored.
        dev_learnt_earlier: More that were not scored, because an earlier training may have learnt them.
        baseline: The dev scores of answers that need no model, such as the training set's majority label or mean.
        margins: Half the width of each dev score's 95% interval.
        probe: The dev scores of a linear head on the frozen encoder, where `eb.train` fitted one.
        answers: Each dev example's answer and true label.
    """

    description: str
    examples: int
    dev_examples: int
    drawn: int
    never_seen: int
    cut: int
    dev_in_training: int
    dev_learnt_earlier: int
    baseline: dict[str, float] | None
    findings: list[Finding] = field(repr=False)
    answers: list[tuple[Any, Any]] = field(default_factory=list, repr=False)
    margins: dict[str, float] = field(default_factory=dict)
    probe: dict[str, float] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A pickled model must not carry dev texts."""
        return vars(self) | {"findings": [f for f in self.findings if isinstance(f, Concern)], "answers": []}

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def beside(self, metric: str) -> tuple[str | None, float | None, float | None]:
        """A score's margin, and the probe's and the baseline's score, where there are such."""
        margin = f"+/- {self.margins[metric]:.3f}" if metric in self.margins else None
        return margin, (self.probe or {}).get(metric), (self.baseline or {}).get(metric)

    @property
    def concerns(self) -> list[str]:
        return [finding.text for finding in self.findings if isinstance(finding, Concern)]

    def __str__(self) -> str:
        counts = f"{self.examples:,} examples, {self.drawn:,} drawn, {self.never_seen:,} never seen, {self.cut:,} cut"
        return f"{counts}; {self.dev_examples:,} dev examples."


@dataclass(frozen=True)
class Standing:
    """A teacher's or a student's dev scores, size, and speed in torch on the same texts."""

    scores: Scores | None
    megabytes: float
    texts_a_second: float


@dataclass
class Report:
    """The result of `fit`. Printing it gives a short summary, and a notebook shows the whole page.

    Attributes:
        history: The dev scores at each evaluation.
        best: The evaluation whose weights the model ended on.
        skipped_steps: Steps whose gradient was not finite, and which changed nothing.
        notes: What was decided on the user's behalf.
        device: Where the run was computed, and in which precision.
        settings: The encoder's name, the budget and the settings that the run had.
        folds: Where the scores come from cross-validation, into how many parts the rows were divided.
        teacher, student: After `eb.distil`, each one's `scores`, `megabytes` and `texts_a_second`.
    """

    steps: int = 0
    seconds: float = 0.0
    skipped_steps: int = 0
    history: list[Evaluation] = field(default_factory=list)
    losses: list[Losses] = field(default_factory=list, repr=False)
    cosines: list[Cosine] = field(default_factory=list, repr=False)
    best: Evaluation | None = None
    tasks: dict[str, TaskReport] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    device: str = ""
    settings: dict[str, Any] = field(default_factory=dict, repr=False)
    folds: int | None = None
    teacher: Standing | None = None
    student: Standing | None = None

    @property
    def scores(self) -> Scores | None:
        """The dev scores of the model as training left it, or None without dev data."""
        return self.best.scores if self.best else None

    @property
    def summary(self) -> str:
        text = f"Trained for {self.steps:,} steps in {self.seconds:,.0f} s."
        if not self.steps:
            text = f"Fitted the heads on the frozen encoder in {self.seconds:,.0f} s."
        if self.skipped_steps:
            text += f" Skipped {self.skipped_steps:,} whose gradient was not finite."
        if self.best and self.steps and not self.best.step:
            text += " Kept the probe, which scored better on dev."
        elif self.best and self.best.step != self.steps:
            text += f" Kept the weights of step {self.best.step:,}, which scored best on dev."
        return text

    def __str__(self) -> str:
        lines = [self.summary, *(f"{name}: {task}" for name, task in self.tasks.items())]
        if self.scores:
            lines += [f"Dev scores{f', from {self.folds}-fold cross-validation' * bool(self.folds)}:", str(self.scores)]
            lines += [self._in_context(name, *next(iter(own.items()))) for name, own in self.scores.tasks.items()]
        if rows := self._beside_the_teacher():
            width = max(len(row[0]) for row in rows)
            lines += [f"{a:<{width}}  {b:>8}  {c:>8}  {d:>6}" for a, b, c, d in [_TEACHER_COLUMNS, *rows]]
        lines += [f"{name}: {concern}" for name, task in self.tasks.items() for concern in task.concerns]
        return printable("\n".join(lines))

    def _in_context(self, name: str, metric: str, value: float) -> str:
        margin, probe, baseline = self.tasks[name].beside(metric)
        others = [f"; the {who} has {x:.3f}" for who, x in [("probe", probe), ("baseline", baseline)] if x is not None]
        return f"{name}: {metric} {value:.3f}{f' {margin}' if margin else ''}{''.join(others)}."

    def _beside_the_teacher(self) -> list[tuple[str, str, str, str]]:
        if not ((teacher := self.teacher) and (student := self.student)):
            return []
        figures = []
        if teacher.scores and student.scores:
            for task, values in teacher.scores.tasks.items():
                metric = next(iter(values))
                figures.append((f"{task}: {metric}", values[metric], student.scores[task][metric], ".3f"))
        figures.append(("Texts a second", teacher.texts_a_second, student.texts_a_second, ",.0f"))
        figures.append(("Megabytes", teacher.megabytes, student.megabytes, ",.0f"))
        return [(name, f"{a:{form}}", f"{b:{form}}", f"{b / a:.2f}" if a > 0 else "") for name, a, b, form in figures]

    def curves_to_json(self) -> dict[str, Any]:
        """The part that grows during a run, for a checkpoint."""
        curves = {name: list(map(asdict, getattr(self, name))) for name in ("history", "losses", "cosines")}
        return {"steps": self.steps, "seconds": self.seconds, **curves}

    @classmethod
    def from_curves(cls, stored: dict[str, Any]) -> Self:
        return cls(
            steps=int(stored["steps"]),
            seconds=float(stored["seconds"]),
            history=[Evaluation(**each | {"scores": Scores.from_json(each["scores"])}) for each in stored["history"]],
            losses=[Losses(**entry) for entry in stored["losses"]],
            cosines=[Cosine(**entry) for entry in stored["cosines"]],
        )

    def save_html(self, path: str | Path) -> None:
        """Write one self-contained page. It quotes dev texts, so share it only where you would share them."""
        pages.save(self.to_html(), path)

    def _repr_html_(self) -> str:
        """For a notebook. A frame keeps the page's styles to itself."""
        style = "width: 100%; height: 40em; border: 0; resize: vertical"
        return (
            f'<iframe sandbox title="Training report" style="{style}" srcdoc="{html.escape(self.to_html())}"></iframe>'
        )

    def to_html(self) -> str:
        scores = [
            (task, metric, value, *self.tasks[task].beside(metric))
            for task, values in (self.scores.tasks.items() if self.scores else ())
            for metric, value in values.items()
        ]
        first_scores = (
            (f"{task} ({metric})", entry.step, value)
            for entry in self.history
            for task, values in entry.scores.tasks.items()
            for metric, value in list(values.items())[:1]
        )
        cosines = series((f"{entry.first} and {entry.second}", entry.step, entry.value) for entry in self.cosines)
        return pages.render(
            "report.html",
            report=self,
            teacher=(_TEACHER_COLUMNS, self._beside_the_teacher()),
            scores=self.scores and [*scores, ("all", "overall", self.scores.overall, None, None, None)],
            losses=series((task, entry.step, loss) for entry in self.losses for task, loss in entry.tasks.items()),
            dev_scores=series(first_scores),
            cosines=cosines,
            conflicts=[
                (pair, fmean(y for _, y in points), f"{fmean(y < 0 for _, y in points):.0%}")
                for pair, points in cosines.items()
            ],
        )
