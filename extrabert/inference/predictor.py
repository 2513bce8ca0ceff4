"""Predicting and scoring, whatever runs the encoder and the heads."""

import inspect
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import mean
from types import MappingProxyType
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from extrabert.data import Example, Split
from extrabert.data.example import Input, as_examples, chunked
from extrabert.data.formats.frames import is_table
from extrabert.data.learnt_rows import LearntRows
from extrabert.data.tables.columns import Column, OneOrMore
from extrabert.decoding.arrays import on_host
from extrabert.decoding.sentence_vectors import Pooling, SentenceVectors, Vectors, normalised
from extrabert.errors import quote_list, require, require_choice
from extrabert.inference import answering_files, scoring_files
from extrabert.inference.examples import Data, check_examples, dev_of, naming_task, prepared
from extrabert.inference.provenance import Provenance, labelled_for, report_learnt_rows
from extrabert.inference.scores import Scores
from extrabert.log import logger
from extrabert.tasks import Classification, Encoded, Retrieval, Task
from extrabert.tasks.rows import Row, rows_by_group
from extrabert.tasks.task import with_confidence
from extrabert.tokenization import Tokenizer, Tokens
from extrabert.tokenization.tokens import report_cut_texts

Finish = Callable[[Task, Any, Sequence[Encoded]], Sequence[Any]]
"""Turns a head's outputs for some examples into a result for each."""

# A head with an output for each token of a vocabulary can take far more memory than the encoder does.
MAX_OUTPUTS_AT_ONCE = 2**26


class Encoder(Protocol):
    """What prediction needs of an encoder, in torch or on an engine."""

    tokenizer: Tokenizer
    learnt_rows: LearntRows
    sentence_vectors: SentenceVectors | None

    @property
    def precision(self) -> str: ...
    def describe_device(self) -> str: ...
    def span_vectors(self, sequences: Sequence[Tokens]) -> NDArray[np.float32]: ...
    def embed(
        self, texts: Iterable[Input], pooling: Pooling | None = None, *, prompt_name: str | None = None
    ) -> NDArray[np.float32]: ...


class Predictor(ABC):
    """What `MultiTaskModel` and `ExportedModel` share."""

    encoder: Encoder
    provenance: dict[str, Provenance]
    scores: Scores | None
    _tasks: dict[str, Task]

    @property
    def tasks(self) -> Mapping[str, Task]:
        return MappingProxyType(self._tasks)

    def task(self, name: str) -> Task:
        require_choice("task", name, self._tasks)
        return self._tasks[name]

    @abstractmethod
    def map_outputs(self, rows: Sequence[Row], finish: Finish) -> list[dict[str, Any]]:
        """Each row's result for each of its tasks. `finish` turns a batch's outputs into one for each example."""

    def embed(
        self,
        texts: Iterable[Input],
        pooling: Pooling | None = None,
        *,
        task: str | None = None,
        prompt_name: str | None = None,
    ) -> NDArray[np.float32]:
        """One vector for each text: a retrieval task's unit vector, or else the encoder's own.

        Args:
            task: By default the model's retrieval task, if it has one and no `pooling` is given.
            prompt_name: For a retrieval task, "query" (the default) or "passage".
        """
        require(task is None or pooling is None, "A task has its own pooling. Leave pooling= out.")
        model = self._snapshot()
        if pooling is not None:
            return model.encoder.embed(texts, pooling, prompt_name=prompt_name)
        recipe, read = model.embedding(task)
        return recipe.embed(texts, model.encoder.tokenizer, read, prompt_name)

    def embedding(self, task: str | None) -> tuple[SentenceVectors, Callable[[Sequence[Tokens]], Vectors]]:
        """How `embed` tokenizes texts, and the function from those tokens to vectors."""
        searches = {name: own for name, own in self._tasks.items() if isinstance(own, Retrieval)}
        if task is None and not searches:
            return self.encoder.sentence_vectors or SentenceVectors(), self.encoder.span_vectors
        require(searches, f"Only a retrieval task has vectors of its own, and {task!r} is none. Leave task= out.")
        require(task is not None or len(searches) == 1, f"Name one of {quote_list(searches)} with task=.")
        require_choice("retrieval task", name := task or next(iter(searches)), searches)

        def read(sequences: Sequence[Tokens]) -> Vectors:
            rows = [{name: Encoded((tokens,))} for tokens in sequences]
            results = self.map_outputs(rows, lambda _, outputs, items: list(normalised(on_host(outputs))))
            return np.array([result[name] for result in results])

        return searches[name].sentence_vectors, read

    def predict(self, task: str, inputs: Iterable[Input], **options: Any) -> list[Any]:
        """Answer each text, pair or example, in order.

        With `confidence=True` each answer comes in a tuple with its probability, or with None for a regression.
        A classifier's `probabilities=True` gives a dict of every label's probability instead of the likeliest label.
        With `accuracy=0.98`, a classifier answers None unless it is sure enough to be right that often.
        """
        return self.predict_all(inputs, [task], **options)[task]

    def predict_all(
        self, inputs: Iterable[Input], tasks: Sequence[str] | None = None, **options: Any
    ) -> dict[str, list[Any]]:
        """Each task's answers from one encoder pass. The default `tasks` are all that take single texts."""
        if tasks is None:
            tasks = [name for name, task in self.tasks.items() if not task.takes_pairs]
            require(tasks, "Every task of this model takes pairs. Name the ones that you want with tasks=.")
        require(tasks and not isinstance(tasks, str), "tasks must be a list of task names.")
        chosen = {name: self.task(name) for name in tasks}
        return self._predict(chosen, check_examples(chosen, inputs, "predict"), **options)

    def predict_frame(
        self,
        frame: Any,
        tasks: Sequence[str] | None = None,
        *,
        text: OneOrMore | None = None,
        text_pair: Column | None = None,
        accuracy: float | None = None,
    ) -> Any:
        """A copy of a pandas or polars DataFrame, with its index, and with TASK_prediction and TASK_confidence.

        Each task reads the columns that it was trained on, unless `text` names others. The default `tasks` are all
        that find their columns. A row with no text gets nulls. `accuracy` is as for `predict`.

        >>> import pandas
        >>> model = eb.train({"sentiment": reviews}, encoder)
        >>> frame = pandas.DataFrame({"text": ["A lovely film."]}, index=[7])
        >>> model.predict_frame(frame)["sentiment_prediction"].to_dict()
        {7: 'positive'}
        """
        require(tasks is None or (tasks and not isinstance(tasks, str)), "tasks must be a list of task names.")
        return answering_files.answer_frame(self._snapshot(), frame, tasks or (), text, text_pair, accuracy)

    def predict_counting_cuts(
        self,
        tasks: Sequence[str],
        examples: Iterable[Example],
        *,
        confidence: bool = False,
        accuracy: float | None = None,
        **options: Any,
    ) -> tuple[dict[str, list[Any]], Counter[str]]:
        """Each task's answers to checked examples, and how many of those were truncated."""
        model = self._snapshot()
        for option in options:
            taken = any(_takes(model.task(name), option) for name in tasks)
            require(taken, f"{quote_list(tasks)} takes no option {option!r}. Leave it out.")

        cutoffs = {} if accuracy is None else model.cutoffs(tasks, accuracy)

        def finish(task: Task, outputs: Any, items: Sequence[Encoded]) -> Sequence[Any]:
            own = {option: value for option, value in options.items() if _takes(task, option)}
            return (
                with_confidence(task, outputs, items, **own)
                if confidence or cutoffs
                else task.decode(outputs, items, **own)
            )

        answers, cut = {name: list[Any]() for name in tasks}, Counter[str]()
        for chunk in chunked(examples):
            rows = model.encode_rows(tasks, chunk)
            cut.update(name for row in rows for name, item in row.items() if item.cut)
            for results in model.map_outputs(rows, finish):
                for name, answer in results.items():
                    answers[name].append(answer)
        for name, cutoff in cutoffs.items():
            answers[name] = [(answer if sureness >= cutoff else None, sureness) for answer, sureness in answers[name]]
        if cutoffs and not confidence:
            answers = {name: [answer for answer, _ in own] for name, own in answers.items()}
        return answers, cut

    def cutoffs(self, tasks: Sequence[str], accuracy: float) -> dict[str, float]:
        """For each classifier among the tasks, the confidence from which its answers have this accuracy."""
        cutoffs = {}
        for name in tasks:
            if isinstance(task := self.task(name), Classification):
                with naming_task(name):
                    cutoffs[name] = task.cutoff(accuracy)
        require(cutoffs, f"Only a classifier takes accuracy=, and {quote_list(tasks)} has none. Leave it out.")
        return cutoffs

    def evaluate(self, task: str, examples: Data) -> dict[str, float]:
        """Score labelled examples, a DataFrame, or the dev split of a data set."""
        return self._score({task: examples})[task]

    def evaluate_all(self, data: Mapping[str, Data] | Any) -> Scores:
        """Score several tasks, and give the paper's overall score with them. A text is encoded once for all.

        `data` has each task's examples by name. Or it is one DataFrame or file, on which every task is scored whose
        columns it has.
        """
        if is_table(data):
            data = self._read_to_score(data)
        require(isinstance(data, Mapping) and data, "Give the examples of at least one task, as in {'mood': sst.dev}.")
        return self.summarise(self._score(data))

    def summarise(self, scores: Mapping[str, dict[str, float]]) -> Scores:
        """Add the overall score to the results of `evaluate`."""
        for name, values in scores.items():
            require(isinstance(values, Mapping), f"Task {name!r}: score must return a dict such as {{'f1': 0.5}}.")
        plain = {name: {metric: float(value) for metric, value in values.items()} for name, values in scores.items()}
        return Scores(plain, mean(float(self.task(name).headline(values)) for name, values in plain.items()))

    def encode_rows(self, tasks: Sequence[str], examples: Sequence[Example]) -> list[Row]:
        """Tokenize checked examples, once for all the tasks."""
        tokenizer = self.encoder.tokenizer.remembering() if len(tasks) > 1 else self.encoder.tokenizer
        encoded = [self._tasks[name].encode(examples, tokenizer, labelled=False) for name in tasks]
        return [dict(zip(tasks, items, strict=True)) for items in zip(*encoded, strict=True)]

    def output_size(self, row: Row) -> int:
        """How many numbers the heads give for a row. Masked LM gives one for each token of the vocabulary."""
        return sum(
            item.spans * (getattr(self._tasks[name], "outputs", None) or self._vocabulary_size())
            for name, item in row.items()
        )

    def _vocabulary_size(self) -> int:
        return self.encoder.tokenizer.vocab_size

    def _snapshot(self) -> Self:
        """A view that stays as it is while this model is changed."""
        return self

    def _predict(self, tasks: Mapping[str, Task], examples: Iterable[Example], **options: Any) -> dict[str, list[Any]]:
        answers, cut = self.predict_counting_cuts(list(tasks), examples, **options)
        for name, count in cut.items():
            report_cut_texts(count, len(answers[name]), tasks[name].length_limit(self.encoder.tokenizer), name)
        return answers

    def _read_to_score(self, table: Any, task: str | None = None) -> dict[str, Split]:
        data = scoring_files.read_for_tasks(self, table, task=task)
        for note in dict.fromkeys(note for examples in data.values() for note in examples.notes):
            logger.warning(note)
        return data

    def _score(self, data: Mapping[str, Data]) -> dict[str, dict[str, float]]:
        model, labelled = self._snapshot(), {}
        tokenizer = model.encoder.tokenizer.remembering()
        for name, given in data.items():
            task = model.task(name)
            examples = model._read_to_score(given, name)[name] if is_table(given) else dev_of(given)
            own = list(as_examples(labelled_for(name, examples, model.provenance)))
            labelled[name] = prepared(name, task, own, "score", tokenizer)
            require(labelled[name], f"There are no examples to score {name!r} on. Give at least one labelled example.")
            learnt = [model.encoder.learnt_rows, model.provenance[name].learnt_rows]
            report_learnt_rows(name, own, task.needs_labels, learnt)

        encoded = {name: model.tasks[name].encode(own, tokenizer, labelled=False) for name, own in labelled.items()}
        for name, items in encoded.items():
            report_cut_texts(
                sum(item.cut for item in items), len(items), model.tasks[name].length_limit(tokenizer), name
            )
        answers: dict[str, list[Any]] = {}
        for rows in rows_by_group(encoded):
            results = (model.map_outputs(chunk, lambda task, *batch: task.decode(*batch)) for chunk in chunked(rows))
            answers |= rows.by_example([result for chunk in results for result in chunk])
        return {name: model.tasks[name].score(answers[name], [e.label for e in labelled[name]]) for name in data}


def _takes(task: Task, option: str) -> bool:
    parameters = inspect.signature(task.decode).parameters.values()
    return any(each.name == option or each.kind is each.VAR_KEYWORD for each in parameters)
