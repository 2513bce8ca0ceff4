"""All tasks' data for a run, and what a model records when it learns them."""

from collections.abc import Mapping
from dataclasses import replace

from extrabert.data import Reading, Split, Splits
from extrabert.errors import quote_list
from extrabert.log import logger
from extrabert.model.hardware import weights_on_host
from extrabert.multitask import MultiTaskModel
from extrabert.reporting.report import Report
from extrabert.training.dev_rows import RunRows
from extrabert.training.task_data import TaskData


class RunData:
    """It holds no weights, so it serves copies of the model too."""

    def __init__(self, model: MultiTaskModel, splits: Mapping[str, Splits]) -> None:
        self.splits, self._scores_before = splits, model.scores
        self.rows = RunRows(splits, model.tasks, model.encoder.learnt_rows, model.provenance)
        tokenizer = model.encoder.tokenizer.remembering() if len(splits) > 1 else model.encoder.tokenizer
        self.tasks = {name: TaskData(name, model.tasks[name], splits[name], tokenizer, self.rows) for name in splits}

    def mark_as_trained(self, model: MultiTaskModel) -> None:
        """Before the first step, so that an interrupted run leaves no stale scores or records."""
        model.tasks |= {name: data.task for name, data in self.tasks.items()}
        model.untrained -= self.tasks.keys()
        model.scores = None
        self.rows.remember_in(model)
        for name, part in self.splits.items():
            if isinstance(part.train, Split) and part.train.reading != Reading():
                model.provenance[name] = replace(model.provenance[name], reading=part.train.reading)
        if not model.encoder.frozen:
            model.encoder.standardisers = {}

    def record_result(self, model: MultiTaskModel, report: Report) -> None:
        model.report = report
        if self.rows.unrecorded_tasks and report.scores:
            report.notes.append(
                f"The encoder's earlier training on {quote_list(sorted(self.rows.unrecorded_tasks))} left no record "
                "of its rows. If it had any of these dev rows, their scores are too high."
            )
            logger.warning(report.notes[-1])
        # Under a frozen encoder, tasks without data here answer just as before.
        earlier = self._scores_before.tasks if self._scores_before and model.encoder.frozen else {}
        scores = {name: values for name, values in earlier.items() if name not in self.tasks}
        scores |= report.scores.tasks if report.scores else {}
        model.scores = model.summarise(scores) if scores else None
        for name, data in self.tasks.items():
            if stored_head := data.task.stored_head:
                model.encoder.stored_heads[stored_head] = weights_on_host(model.head(name))
                model.encoder.learnt_rows = model.encoder.learnt_rows.merged(model.provenance[name].learnt_rows)
