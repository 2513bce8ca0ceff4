"""Runs the model on one batch at a time. Requests that arrive meanwhile make up the next, so none waits for company."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any

from extrabert.data import Example
from extrabert.serving.http.limits import Limits, overloaded
from extrabert.serving.http.metrics import Metrics

Work = Callable[[Sequence[Example]], Sequence[Any]]
"""Gives a result for each example. Requests with equal work share a batch."""

_BYTES_IN_A_TOKEN, _SPECIAL_TOKENS = 4, 2


@dataclass(slots=True, eq=False)
class _Request:
    work: Work
    examples: Sequence[Example]
    tokens: int
    answer: asyncio.Future[list[Any] | Exception]


class Batcher:
    def __init__(self, limits: Limits, metrics: Metrics) -> None:
        self._limits, self._metrics = limits, metrics
        self._waiting, self._waiting_tokens = deque[_Request](), 0
        self._thread = ThreadPoolExecutor(1, "extrabert-model")
        self._running: asyncio.Task[None] | None = None
        metrics.queue_size.set_function(lambda: len(self._waiting))

    async def run(self, work: Work, examples: Sequence[Example]) -> list[Any]:
        # An estimate, because tokenizing a whole batch at once is quicker. The model's own passes count exactly.
        tokens = sum([len(text.encode()) // _BYTES_IN_A_TOKEN + _SPECIAL_TOKENS for e in examples for text in e.texts])
        if self._waiting and self._waiting_tokens + tokens > self._limits.waiting_tokens:
            raise overloaded()
        request = _Request(work, examples, tokens, asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        self._waiting_tokens += tokens
        if self._running is None or self._running.done():
            self._running = asyncio.create_task(self._answer_all())
        if isinstance(answer := await request.answer, Exception):
            raise answer
        return answer

    async def _answer_all(self) -> None:
        while self._waiting:
            batch = self._next_batch()
            answers = await asyncio.get_running_loop().run_in_executor(self._thread, _answer, batch)
            for request, answer in zip(batch, answers, strict=True):
                if not request.answer.cancelled():
                    request.answer.set_result(answer)

    def _next_batch(self) -> list[_Request]:
        """The oldest request, and as many like it as the budget allows."""
        batch, others = [self._waiting.popleft()], deque[_Request]()
        tokens = batch[0].tokens
        for request in self._waiting:
            if tokens + request.tokens <= self._limits.batch_tokens and request.work == batch[0].work:
                batch.append(request)
                tokens += request.tokens
            else:
                others.append(request)
        self._waiting, self._waiting_tokens = others, self._waiting_tokens - tokens
        self._metrics.batch_inputs.observe(sum(len(request.examples) for request in batch))
        self._metrics.batch_tokens.observe(tokens)
        return batch


def _answer(batch: Sequence[_Request]) -> list[list[Any] | Exception]:
    """If a batch fails, each request is tried alone, so that only the one at fault fails."""
    try:
        results = iter(batch[0].work([example for request in batch for example in request.examples]))
        return [list(islice(results, len(request.examples))) for request in batch]
    except Exception as error:
        return [error] if len(batch) == 1 else [_answer([request])[0] for request in batch]
