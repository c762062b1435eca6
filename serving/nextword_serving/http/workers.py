"""Runs the requests' work in threads, so that no request queues behind a much larger one.

A request's size is the number of characters that it reads plus the tokens that it may predict.
"""

import math
import time
from bisect import bisect_left
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import TypeVar

from anyio import CancelScope, CapacityLimiter, Lock, Semaphore, from_thread, to_thread

from nextword.errors import UserError
from nextword.executor import usable_cores
from nextword.model import LanguageModel
from nextword.suggestion import Offers, Query, suggest_tokens
from nextword_serving.http.policy import DEFAULT, Policy

T = TypeVar("T")

TINY_SIZE = 256
SMALL_SIZE = 2048
_CLASS_SIZES = (TINY_SIZE, SMALL_SIZE, 16_384, 131_072, math.inf)  # the largest in each class
_TURN_SECONDS = 0.1
_BATCH_CHARACTERS = 16_384


@dataclass
class _Job:
    turns: Semaphore | None  # None for a small job, which takes no turns
    turn_ends: float


_JOB: ContextVar[_Job | None] = ContextVar("job", default=None)


def checkpoint() -> None:
    """In a worker thread, let other large jobs take a turn, and stop if the caller has left."""
    if job := _JOB.get():
        if job.turns and time.monotonic() > job.turn_ends:
            from_thread.run(_wait_for_next_turn, job.turns)
            job.turn_ends = time.monotonic() + _TURN_SECONDS
        from_thread.check_cancelled()


async def _wait_for_next_turn(turns: Semaphore) -> None:
    with CancelScope(shield=True):  # `WorkerPool.run` must hold a turn when it ends.
        turns.release()
        await turns.acquire()


class WorkerPool:
    """A queue for each class of size. Small jobs run beside the large ones, which take turns.

    Only the jobs at the head of a queue have a thread and working memory.
    """

    def __init__(self) -> None:
        threads = max(usable_cores() // 2, 1)
        self._queues = [Semaphore(threads, fast_acquire=True) for _ in _CLASS_SIZES]
        self._turns = Semaphore(threads)
        self._unlimited = CapacityLimiter(math.inf)  # The queues already limit the threads.

    async def run(self, work: Callable[[], T], size: int) -> T:
        turns = self._turns if size > SMALL_SIZE else None

        def job() -> T:
            _JOB.set(_Job(turns, time.monotonic() + _TURN_SECONDS))
            return work()

        async with self._queues[bisect_left(_CLASS_SIZES, size)], turns or nullcontext():
            return await to_thread.run_sync(job, limiter=self._unlimited)

    async def iterate(self, items: Iterator[T], size: int) -> AsyncIterator[T]:
        """Compute each item when it is asked for, so that a slow reader holds no thread."""
        while (item := await self.run(partial(next, items, None), size)) is not None:
            yield item


@dataclass(eq=False)
class _Waiting:
    model: LanguageModel
    query: Query
    offers: Offers | None = None


class SuggestionBatcher:
    """Answers in one batch the queries that arrived while the previous batch was running.

    The oldest request runs the batch. If its caller leaves, the next oldest starts again.
    """

    def __init__(self, pool: WorkerPool, size: int, policy: Policy = DEFAULT) -> None:
        self._pool, self._size, self._policy = pool, size, policy
        self._waiting: list[_Waiting] = []
        self._turn = Lock(fast_acquire=True)

    async def suggest(self, model: LanguageModel, query: Query) -> Offers:
        self._waiting.append(own := _Waiting(model, query))
        try:
            async with self._turn:
                if own.offers is None:
                    # After an error each query is asked alone, so that only the faulty one fails.
                    with suppress(UserError):
                        await self._answer_batch(model)
        finally:
            self._waiting.remove(own)
        return (await self._ask(model, [query]))[0] if own.offers is None else own.offers

    async def _answer_batch(self, model: LanguageModel) -> None:
        batch = [each for each in self._waiting if each.model is model and each.offers is None]
        characters = list(accumulate(len(each.query.context) for each in batch))
        del batch[bisect_left(characters, _BATCH_CHARACTERS) + 1 :]
        answers = await self._ask(model, [each.query for each in batch])
        for each, offers in zip(batch, answers, strict=True):
            each.offers = offers

    async def _ask(self, model: LanguageModel, queries: list[Query]) -> list[Offers]:
        return await self._pool.run(
            lambda: suggest_tokens(model, queries, *self._policy), self._size
        )
