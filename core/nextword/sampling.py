"""Sampled sentences, as finished texts or token by token."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, repeat

import numpy as np
from numpy.typing import NDArray

from nextword.jit import allocating_kernel
from nextword.query.primitives import Predictor, State
from nextword.query.ranking import Logprobs, best
from nextword.query.sample import Prompt, Sample
from nextword.query_settings import Sampling
from nextword.safety.blocking import Block
from nextword.safety.screen import Screen
from nextword.settings import check_range

Samples = Iterable[tuple[int, str]]  # (sample number, prompt)

_FIRST_NUCLEUS = 256  # tokens sorted at first for top-p; most nuclei are smaller
_COLDEST = 1e-6  # below this temperature, sampling is greedy
_HOTTEST = 1e30  # the most that float32 can divide by
_YIELD_SECONDS = 0.02  # `stream` yields at most this often


def generate(
    model: Predictor, prompt: str, n: int, sampling: Sampling, raw: bool = False, block: Block = ()
) -> Iterator[str]:
    """Yield `n` sampled texts, each starting with `prompt`."""
    check_range("n", n, least=1)
    return _finished(model, enumerate(repeat(prompt, n)), sampling, raw, block)


def generate_each(
    model: Predictor,
    prompts: Iterable[str],
    sampling: Sampling,
    raw: bool = False,
    block: Block = (),
) -> list[str]:
    """Return the first text that `generate` would give for each prompt, sampling in batches."""
    return list(_finished(model, zip(repeat(0), prompts), sampling, raw, block))


def _finished(
    model: Predictor, samples: Samples, sampling: Sampling, raw: bool, block: Block
) -> Iterator[str]:
    for batch in _batches(model, samples, sampling, raw, block):
        while batch.step():
            pass
        yield from batch.texts


def stream(
    model: Predictor, prompt: str, n: int, sampling: Sampling, raw: bool = False, block: Block = ()
) -> Iterator[list[tuple[int, str]]]:
    """Sample as `generate` does, yielding (sample number, new text) pairs every 20 ms or so.

    A sample's fragments join up to its text from `generate`.
    """
    check_range("n", n, least=1)
    for batch in _batches(model, enumerate(repeat(prompt, n)), sampling, raw, block):
        sent, due, is_running = [0] * len(batch.numbers), 0.0, True
        while is_running:
            is_running = batch.step()
            if is_running and time.monotonic() < due:
                continue
            # A subword model may have drawn only some of the bytes of its last character.
            whole = [text.rstrip("\ufffd") if is_running else text for text in batch.texts]
            yield [
                (batch.numbers[row], text[sent[row] :])
                for row, text in enumerate(whole)
                if len(text) > sent[row]
            ]
            sent, due = list(map(max, sent, map(len, whole))), time.monotonic() + _YIELD_SECONDS


def _batches(
    model: Predictor, samples: Samples, sampling: Sampling, raw: bool, block: Block
) -> Iterator["_Batch"]:
    model.vocabulary.require_spellings()
    screen, model = Screen.of(model, raw, block), model if raw else model.safe
    waiting, size = iter(samples), model.states_per_batch
    while batch := list(islice(waiting, size)):
        yield _Batch(model, batch, sampling, screen)


class _Batch:
    """Samples that advance together. Sample number i uses the random stream (seed, i)."""

    def __init__(
        self, model: Predictor, samples: Samples, sampling: Sampling, screen: Screen | None
    ):
        self.numbers, texts = zip(*samples, strict=True)
        self._model, self._sampling = model, sampling
        plain = Sampling(seed=sampling.seed, max_tokens=sampling.max_tokens)
        self._is_plain = sampling == plain
        prompts = {text: Prompt(model, text) for text in set(texts)}
        seeds = (np.random.SeedSequence(sampling.seed, spawn_key=[n]) for n in self.numbers)
        self._samples = self._running = [
            Sample(model, prompts[text], screen, np.random.default_rng(seed))
            for text, seed in zip(texts, seeds, strict=True)
        ]

    @property
    def texts(self) -> list[str]:
        return [sample.text for sample in self._samples]

    def step(self) -> bool:
        """Draw a token for each unfinished sample, and tell whether any is still unfinished."""
        free = [sample for sample in self._running if not sample.banned]
        limited = [sample for sample in self._running if sample.banned]
        for samples in filter(None, (free, limited)):
            for sample, word in zip(samples, self._draw(samples), strict=True):
                sample.take(word, self._sampling.max_tokens)
        self._running = [sample for sample in self._running if sample.is_running]
        if moved := [sample for sample in self._running if sample.unread is not None]:
            ids = np.array([sample.unread for sample in moved], np.uint32)
            states = self._model.advance([sample.state for sample in moved], ids)
            for sample, state in zip(moved, states, strict=True):
                sample.state = state
        return bool(self._running)

    def _draw(self, samples: list[Sample]) -> Sequence[int | None]:
        states, banned = [sample.state for sample in samples], [sample.banned for sample in samples]
        uniforms = [sample.random.random() for sample in samples]
        words = self._model.draw(states, uniforms) if self._is_plain and not any(banned) else None
        return words or draw_from_rows(self._model, states, uniforms, self._sampling, banned)


def draw_from_rows(
    model: Predictor,
    states: Sequence[State],
    uniforms: Sequence[float],
    sampling: Sampling,
    banned: Sequence[list[int]] = (),
) -> list[int | None]:
    """Sample a token from each state's whole distribution; None if no token is possible."""
    rows = model.next_logprobs(states)
    for row, ids in zip(rows, banned, strict=False):
        if ids:
            row[ids] = -np.inf
    if sampling.skip_unknown:
        rows[:, model.vocabulary.unk_id] = -np.inf
    return [draw_from_row(row, sampling, u) for row, u in zip(rows, uniforms, strict=True)]


def draw_from_row(logprobs: Logprobs, sampling: Sampling, uniform: float) -> int | None:
    top = int(logprobs.argmax())
    if logprobs[top] == -np.inf:
        return None
    if sampling.greedy or sampling.temperature < _COLDEST:
        return top
    ids = None if sampling.top_k is None else best(logprobs, sampling.top_k)
    weights = (logprobs if ids is None else logprobs[ids]) - logprobs[top]
    if sampling.temperature != 1:
        weights /= min(sampling.temperature, _HOTTEST)
    np.exp(weights, out=weights)
    if sampling.top_p is not None and sampling.top_p < 1:
        nucleus = _nucleus(weights, sampling.top_p * float(weights.sum()))
        ids, weights = nucleus if ids is None else ids[nucleus], weights[nucleus]
    place = _first_past(weights, uniform * float(weights.sum()))
    return place if ids is None else int(ids[place])


def _nucleus(weights: NDArray[np.float32], mass: float) -> NDArray[np.int64]:
    """Return the indices of the fewest largest weights that add up to at least `mass`."""
    size = _FIRST_NUCLEUS
    while True:
        places = best(weights, size)
        needed = np.searchsorted(np.cumsum(weights[places], dtype=np.float64), mass) + 1
        if needed <= len(places) or size >= len(weights):
            return places[:needed]
        size *= 16


@allocating_kernel
def _first_past(weights: NDArray[np.float32], target: float) -> int:
    """Return the index where the running sum passes `target`: early, as frequent ids are low."""
    total, last = 0.0, 0
    for place in range(len(weights)):
        if weights[place] > 0:
            total, last = total + weights[place], place
            if total > target:
                break
    return last
