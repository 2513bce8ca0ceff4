"""Each task's part of the report, made when a run ends."""

from collections.abc import Mapping

from extrabert.data import Example
from extrabert.data.table import bare
from extrabert.tasks.findings import Concern, Finding
from extrabert.training.dev import Answered
from extrabert.training.feed import Feed
from extrabert.training.report import TaskReport


def review(feeds: Mapping[str, Feed], answers: Mapping[str, Answered]) -> dict[str, TaskReport]:
    trained_on: set[frozenset[str]] = set()
    if any(feed.dev for feed in feeds.values()):
        wanted = {_content(example) for feed in feeds.values() for example in feed.dev}
        for example in (example for feed in feeds.values() for example in feed.train):
            content = _content(example)
            # A single dev text has been seen if it is one side of a training pair, too.
            trained_on |= wanted & {content, *(frozenset([text]) for text in content)}
    return {name: _review(feed, answers.get(name), trained_on) for name, feed in feeds.items()}


def _review(feed: Feed, answered: Answered | None, trained_on: set[frozenset[str]]) -> TaskReport:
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
    if not feed.drawn:
        findings.insert(0, Concern("Not trained: no step took its examples. Give the run a larger budget."))
    return TaskReport(
        description=task.describe(),
        examples=len(feed),
        dev_examples=len(feed.dev),
        drawn=feed.drawn,
        never_seen=max(0, len(feed) - feed.drawn),
        cut=feed.cut,
        dev_in_training=sum(_content(example) in trained_on for example in feed.dev),
        baseline=baseline,
        findings=findings,
        answers=[(a, e.label) for (a, _), e in zip(answered.answers, feed.dev, strict=True)] if answered else [],
    )


def _content(example: Example) -> frozenset[str]:
    return frozenset(bare(text) or text for text in example.texts)
