"""Each task's part of the report, made when a run ends."""

from collections.abc import Mapping

from extrabert.tasks.findings import Concern, Finding
from extrabert.training.dev import Answered
from extrabert.training.feed import Feed
from extrabert.training.report import TaskReport


def review(feeds: Mapping[str, Feed], answers: Mapping[str, Answered]) -> dict[str, TaskReport]:
    return {name: _review(feed, answers.get(name)) for name, feed in feeds.items()}


def _review(feed: Feed, answered: Answered | None) -> TaskReport:
    task = answered.task if answered else feed.task
    baseline = None
    findings: list[Finding] = []
    if answered:
        findings = task.findings(feed.train, feed.dev, answered.answers)
        if answered.outputs is not None:
            findings += task.calibration_findings(answered.outputs, [example.label for example in feed.dev])
        if (trivial := task.baseline_answers(feed.train, feed.dev)) is not None:
            baseline = task.score(trivial, [example.label for example in feed.dev])
            if task.headline(answered.scores) <= task.headline(baseline):
                findings.insert(0, Concern("No better on dev than the baseline, which needs no model."))
    for count, reason in [
        (feed.dev_in_training, "they are also in the training data"),
        (feed.dev_learnt_earlier, "an earlier training may have learnt them"),
    ]:
        if count:
            findings.insert(0, Concern(f"{count:,} dev examples were not scored, because {reason}."))
    if not feed.drawn:
        findings.insert(0, Concern("Not trained: no step took its examples. Give the run a larger budget."))
    return TaskReport(
        description=task.describe(),
        examples=len(feed),
        dev_examples=len(feed.dev),
        drawn=feed.drawn,
        never_seen=max(0, len(feed) - feed.drawn),
        cut=feed.cut,
        dev_in_training=feed.dev_in_training,
        dev_learnt_earlier=feed.dev_learnt_earlier,
        baseline=baseline,
        findings=findings,
        answers=[(a, e.label) for (a, _), e in zip(answered.answers, feed.dev, strict=True)] if answered else [],
    )
