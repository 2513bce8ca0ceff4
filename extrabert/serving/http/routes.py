"""The routes that run the model. Their docstrings are the descriptions in /openapi.json."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np
from starlette.responses import Response

from extrabert.data import Example
from extrabert.data.example import as_examples
from extrabert.decoding.arrays import sigmoid
from extrabert.decoding.sentence_vectors import Vectors, normalised
from extrabert.errors import quote_list, require, require_choice
from extrabert.inference.examples import check_examples
from extrabert.inference.predictor import Finish, Predictor
from extrabert.serving.http import work
from extrabert.serving.http.batcher import Batcher, Work
from extrabert.serving.http.limits import Limits, RefusedError, as_json
from extrabert.serving.http.schemas import EmbedRequest, OpenAIRequest, PredictAllRequest, PredictRequest, RerankRequest
from extrabert.tasks import Regression, Retrieval, Task

_POSITIVE_LABELS = ("1", "true", "yes", "relevant", "label_1")


class Routes:
    def __init__(self, model: Predictor, name: str, tasks: Sequence[str], batcher: Batcher, limits: Limits) -> None:
        self._model, self._name, self._batcher, self._limits = model, name, batcher, limits
        self._tasks = {task: model.task(task) for task in tasks}

    async def predict(self, request: PredictRequest) -> Response:
        """One task's labels with their scores, best first. A kind without labels gives its own answer."""
        asked = None if request.task is None else [request.task]
        inputs, is_batch, tasks = self._inputs_and_tasks(request.inputs, asked)
        require(len(tasks) == 1, f"Name one of {quote_list(tasks)} as 'task', or use /predict_all.")
        finish = work.raw_scores if request.raw_scores else work.scores
        answers = [answer[tasks[0]] for answer in await self._answer(tasks, inputs, finish, request.truncate)]
        return as_json(answers if is_batch else answers[0])

    async def predict_all(self, request: PredictAllRequest) -> Response:
        """Each task's prediction and confidence, from one pass of the encoder."""
        inputs, is_batch, tasks = self._inputs_and_tasks(request.inputs, request.tasks)
        cutoffs = {} if request.accuracy is None else self._model.cutoffs(tasks, request.accuracy)
        answers = await self._answer(tasks, inputs, work.answers, request.truncate)
        for name, cutoff in cutoffs.items():
            for unsure in (answer[name] for answer in answers if answer[name]["confidence"] < cutoff):
                unsure["prediction"] = None
        return as_json(answers if is_batch else answers[0])

    async def rerank(self, request: RerankRequest) -> Response:
        """Score each text as a pair with the query, best first."""
        able = [name for name, task in self._tasks.items() if work.has_scores(task) and task.takes_pairs is not False]
        searches = [name for name, task in self._tasks.items() if isinstance(task, Retrieval)]
        able = able + searches if request.task or not able else able
        if not able:
            raise RefusedError(424, "This model has no task that scores pairs.")
        require(request.task or len(able) == 1, f"Name one of {quote_list(able)} as 'task'.")
        require_choice("task for reranking", name := request.task or able[0], able)
        task, finish = self._tasks[name], work.raw_scores if request.raw_scores else work.scores
        label = _label_to_rank_by(task, request.label)
        answers = await self._answer(
            [name], [(request.query, text) for text in request.texts], finish, request.truncate
        )
        own = [answer[name] for answer in answers]
        scores = np.array(
            own if name in searches else [next(x["score"] for x in a if x["label"] == label) for a in own]
        )
        scores = sigmoid(scores) if _gives_logits(task) and not request.raw_scores else scores
        ranks = [{"index": index, "score": scores[index]} for index in np.argsort(-scores, kind="stable").tolist()]
        return as_json(
            [rank | {"text": request.texts[rank["index"]]} for rank in ranks] if request.return_text else ranks
        )

    async def embed(self, request: EmbedRequest) -> Response:
        """A vector for each text."""
        vectors, _ = await self._embed(
            request.inputs, request.task, request.prompt_name, request.dimensions, request.truncate
        )
        return as_json((normalised(vectors) if request.normalize else vectors).tolist())

    async def openai_embeddings(self, request: OpenAIRequest) -> Response:
        """Unit vectors, as OpenAI's API gives them."""
        task = request.model if isinstance(self._tasks.get(request.model or ""), Retrieval) else None
        vectors, tokens = await self._embed(request.input, task, None, request.dimensions, None)
        rows = normalised(vectors).astype("<f4")
        encoded = (
            rows.tolist() if request.encoding_format == "float" else [base64.b64encode(row).decode() for row in rows]
        )
        data = [{"object": "embedding", "embedding": row, "index": index} for index, row in enumerate(encoded)]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return as_json({"object": "list", "data": data, "model": self._name, "usage": usage})

    def _inputs_and_tasks(self, given: Any, asked: Sequence[str] | None) -> tuple[list[Any], bool, list[str]]:
        """Two strings are a pair if a task takes pairs, as in text-embeddings-inference. Others are a batch."""
        for name in asked or ():
            require_choice("task", name, self._tasks)
        tasks = {name: self._tasks[name] for name in asked or self._tasks}
        are_two_strings = isinstance(given, list) and len(given) == 2 and isinstance(given[0], str)
        is_one = isinstance(given, str) or (are_two_strings and any(_takes(task, True) for task in tasks.values()))
        inputs = [given] if is_one else [x[0] if isinstance(x, list) and len(x) == 1 else x for x in given]
        self._require_count(inputs)
        are_pairs = isinstance(inputs[0], list)
        # A tagger takes a list as one text's words, but only where it is asked for by name.
        suited = [name for name, task in tasks.items() if asked or _takes(task, are_pairs)]
        require(suited, f"No task takes {'pairs. Send single texts' if are_pairs else 'single texts. Send pairs'}.")
        return inputs, not is_one, suited

    async def _answer(self, tasks: Sequence[str], inputs: Sequence[Any], finish: Finish, truncate: bool | None) -> Any:
        self._require_count(inputs)
        examples = list(check_examples({name: self._tasks[name] for name in tasks}, inputs, "predict"))
        results = await self._run(work.Predict(self._model, tuple(tasks), finish), examples, truncate)
        return [result.value for result in results]

    async def _embed(
        self,
        given: str | list[str],
        task: str | None,
        prompt_name: str | None,
        dimensions: int | None,
        truncate: bool | None,
    ) -> tuple[Vectors, int]:
        self._require_count(texts := [given] if isinstance(given, str) else given)
        if task is not None:
            require_choice("task", task, self._tasks)
        results = await self._run(work.Embed(self._model, task, prompt_name), list(as_examples(texts)), truncate)
        vectors = np.array([result.value for result in results])
        require((dimensions or 0) <= vectors.shape[1], f"This model's vectors have {vectors.shape[1]} dimensions.")
        return vectors[:, :dimensions], sum(result.tokens for result in results)

    async def _run(self, job: Work, examples: Sequence[Example], truncate: bool | None) -> list[work.Result]:
        results = await self._batcher.run(job, examples)
        if truncate is False and (cut := [index for index, result in enumerate(results) if result.cut]):
            raise RefusedError(413, f"Input {cut[0]} is longer than the model reads. Shorten it, or allow 'truncate'.")
        return results

    def _require_count(self, inputs: Sequence[Any]) -> None:
        require(inputs, "There are no inputs. Send at least one.")
        if len(inputs) > self._limits.inputs:
            raise RefusedError(
                413, f"A request may have {self._limits.inputs:,} inputs, not {len(inputs):,}. Split it."
            )


def _takes(task: Task, pairs: bool) -> bool:
    """A model that another library fine-tuned does not say which it takes."""
    return not pairs if task.takes_words else task.takes_pairs in (None, pairs)


def _gives_logits(task: Task) -> bool:
    """As a cross-encoder from the hub does, with its one output."""
    return isinstance(task, Regression) and task.units == (1, 0) and task.low is task.high is None


def _label_to_rank_by(task: Any, asked: str | None) -> str:
    labels = list(map(str, getattr(task, "labels", ["value"])))
    if asked is not None:
        require_choice("label", asked, labels)
        return asked
    negated = [label for label in labels if any(f"{prefix}{label}" in labels for prefix in ("not_", "not ", "non-"))]
    positive = [label for label in labels if label.lower() in _POSITIVE_LABELS] + negated
    require(len(labels) == 1 or (len(labels) == 2 and positive), f"Name one of {quote_list(labels)} as 'label'.")
    return (positive or labels)[0]
