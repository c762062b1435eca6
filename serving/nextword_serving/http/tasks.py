"""The endpoints under /v1. Each estimates its request's size and hands the work to a pool."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

from fastapi import FastAPI
from starlette.responses import Response, StreamingResponse

from nextword import sampling
from nextword.model import LanguageModel
from nextword.personal.model import PersonalModel
from nextword.query.phrases import LEAST_BEAM
from nextword.query.subword_search import spells_words
from nextword.scoring import LineScore, explain_lazily, finite
from nextword.suggestion import Query, complete
from nextword.text.tokenizers import BUILT_IN
from nextword_serving.http import schemas
from nextword_serving.http.connections import reserve
from nextword_serving.http.editing import completed, model_lines
from nextword_serving.http.guard import json_response, to_json
from nextword_serving.http.live_model import LiveModel, Served
from nextword_serving.http.policy import Policy
from nextword_serving.http.whole_words import by_words
from nextword_serving.http.workers import SMALL_SIZE, TINY_SIZE, SuggestionBatcher, WorkerPool

T = TypeVar("T")
Fragments = list[tuple[int, str]]  # a sample's number, and its new text

_CHUNK_BYTES = 64 << 10
_TOKENS_PER_DUMP = 512  # The JSON encoder holds the GIL for the whole of a call.
_CACHED_TOKENS = 150  # of a history, which a network reads anew for each request
_LEARNED_AT_ONCE = 10  # characters of history that count as one in a request's size
_STEPS_PER_WORD = 4
_STEPS_PER_SPELLED_WORD = 16

# Estimates of the memory that a request holds while it waits for a thread or for its reader.
_TEXT_BYTES = 4  # for a character
_SCORED_BYTES = 16  # for a token's id, score and order
_EXPLAINED_BYTES = 200  # for a token's figures as Python objects, or as JSON
_ECHOED_BYTES = 16  # for a character of the prompt, in each sample and in its JSON
_GENERATED_BYTES = 100  # for a token
_LEARNED_BYTES = 200  # for a character of history, in its n-gram counts


def add_tasks(app: FastAPI, live: LiveModel, policy: Policy) -> None:
    # A job that reads may be long. One that writes a piece of a response is always short, so
    # it gets a pool of its own, and streams keep flowing.
    reading, writing = WorkerPool(), WorkerPool()
    tiny_batches, small_batches = (
        SuggestionBatcher(reading, s, policy) for s in (TINY_SIZE, SMALL_SIZE)
    )
    post = partial(app.post, responses=schemas.errors(401, 415, 422))

    async def run(model: LanguageModel, work: Callable[[], T], size: int) -> T:
        if _is_quick(model, size):
            return work()
        reserve(_TEXT_BYTES * size)
        return await reading.run(work, size)

    async def model_for(asked: schemas.PersonalRequest) -> Served:
        """Return the current model, with the caller's history for this one request."""
        name, model = served = live.current
        if not asked.history:
            return served
        size = _size(asked.history)
        reserve(_LEARNED_BYTES * size * (10 if model.codec.tokenizer.name == "char" else 1))
        user = PersonalModel(model, cached_tokens=_CACHED_TOKENS)
        await reading.run(partial(user.learn, asked.history), size // _LEARNED_AT_ONCE)
        return Served(name, user)

    @post("/v1/suggest", response_model=schemas.SuggestResponse)
    async def suggest(asked: schemas.SuggestRequest) -> Response:
        """The likeliest next words, best first."""
        raw, block = own = policy.narrowed(asked.raw, asked.block)
        name, model = await model_for(asked)
        search_size = _search_size(model, asked) + len(asked.block)
        size = len(asked.typed or asked.context) + search_size
        is_quick = not search_size and _is_quick(model, size)
        if not is_quick:
            reserve(_TEXT_BYTES * size)
        if asked.typed is not None:
            completer = partial(complete, model, k=asked.k, words=asked.words, raw=raw, block=block)
            box = asked.typed, asked.selected, asked.following
            work = partial(completed, model.codec, completer, *box)
            answer = work() if is_quick else await reading.run(work, size)
            return json_response({"model": name, **answer})
        query = asked.context, asked.k, asked.prefix
        alone = partial(model.suggest, *query, asked.words, asked.whole_words, raw=raw, block=block)
        if is_quick:
            found = alone()
        elif search_size or size > SMALL_SIZE or asked.history or own is not policy:
            found = await reading.run(alone, size)
        else:
            batches = tiny_batches if size <= TINY_SIZE else small_batches
            found = await batches.suggest(model, Query(*query))
        offers = [{"token": token, "probability": p} for token, p in found]
        return json_response({"model": name, "prefix": asked.prefix, "suggestions": offers})

    @post("/v1/score", response_model=schemas.ScoreResponse)
    async def score(asked: schemas.ScoreRequest) -> Response:
        """The log-probability of each text. A long answer is written as fast as it is read."""
        name, model = await model_for(asked)
        size = _size([asked.context, *asked.texts])

        def work() -> Iterator[LineScore]:
            texts = list(model_lines(model, asked.texts)) if asked.by_sentence else asked.texts
            return explain_lazily(model, texts, asked.context, asked.eos, asked.per_token)

        if not asked.per_token:
            results = [line.to_dict() for line in await run(model, work, size)]
            return json_response({"model": name, "results": results})
        reserve(_SCORED_BYTES * size + _EXPLAINED_BYTES * min(size, schemas.MAX_CHARACTERS))
        lines = await run(model, work, size)
        if asked.whole_words:
            lines = map(partial(by_words, model.codec), lines)
        chunks = _in_chunks(_score_json(name, lines))
        if size > SMALL_SIZE:
            return StreamingResponse(writing.iterate(chunks, size), media_type="application/json")
        join = partial(b"".join, chunks)
        is_instant = size <= TINY_SIZE and _is_quick(model, size)
        body = join() if is_instant else await writing.run(join, size)
        return Response(body, media_type="application/json")

    @post("/v1/rank", response_model=schemas.RankResponse)
    async def rank(asked: schemas.RankRequest) -> Response:
        """Continuations of a context, best first."""
        name, model = await model_for(asked)
        work = partial(model.rank, asked.context, asked.candidates, asked.eos)
        ranked = await run(model, work, _size([asked.context, *asked.candidates]))
        results = [{"text": text, "logprob": finite(logprob)} for text, logprob in ranked]
        return json_response({"model": name, "results": results})

    @post("/v1/rescore", response_model=schemas.RescoreResponse)
    async def rescore(asked: schemas.RescoreRequest) -> Response:
        """Each of a recogniser's scores + weight x log-probability + length bonus x tokens."""
        name, model = live.current
        totals = await run(model, partial(model.rescore, **dict(asked)), _size(asked.hypotheses))
        return json_response({"model": name, "totals": list(map(finite, totals.tolist()))})

    @post("/v1/generate", response_model=schemas.GenerateResponse)
    async def generate(asked: schemas.GenerateRequest) -> Response:
        """Sampled sentences."""
        raw, block = policy.narrowed(asked.raw, asked.block)
        name, model = await model_for(asked)
        size = len(asked.prompt) + asked.n * asked.max_tokens
        reserve(asked.n * (_ECHOED_BYTES * len(asked.prompt) + _GENERATED_BYTES * asked.max_tokens))
        bursts = sampling.stream(model, asked.prompt, asked.n, asked.sampling(), raw, block)

        async def generating() -> AsyncIterator[Fragments]:
            if len(asked.prompt) > TINY_SIZE:  # The first burst reads the prompt.
                yield await reading.run(partial(next, bursts), len(asked.prompt) + asked.n)
            async for fragments in writing.iterate(bursts, size):
                yield fragments

        if asked.stream:
            return StreamingResponse(_events(name, generating()), media_type="text/event-stream")
        texts = [""] * asked.n
        async for fragments in generating():
            for index, text in fragments:
                texts[index] += text
        return json_response({"model": name, "texts": texts})


def _size(texts: list[str]) -> int:
    return sum(map(len, texts)) + len(texts)


def _search_size(model: LanguageModel, asked: schemas.SuggestRequest) -> int:
    """Estimate how many predictions a search for phrases or for whole words makes."""
    beam = max(asked.k, LEAST_BEAM)
    later_words = (asked.words - 1) * beam
    if not spells_words(model.codec.tokenizer):
        return later_words * _STEPS_PER_WORD
    is_search = asked.typed is not None or asked.prefix or asked.whole_words or later_words
    return (1 + later_words) * beam * _STEPS_PER_SPELLED_WORD if is_search else 1


def _is_quick(model: LanguageModel, size: int) -> bool:
    """Whether the work takes less time than handing it to a thread would."""
    return size <= SMALL_SIZE and model.is_quick and model.codec.tokenizer.name in BUILT_IN


def _score_json(name: str, lines: Iterable[LineScore]) -> Iterator[bytes]:
    """Yield the JSON of a `ScoreResponse` with `per_token`, in pieces of bounded length."""
    yield b'{"model": %b, "results": [' % to_json(name)
    for row, line in enumerate(lines):
        totals, tokens = to_json(line._replace(per_token=None).to_dict()), line.per_token or []
        yield b", " * bool(row) + totals.removesuffix(b"}") + b', "per_token": ['
        for start in range(0, len(tokens), _TOKENS_PER_DUMP):
            listed = to_json([each.to_dict() for each in tokens[start : start + _TOKENS_PER_DUMP]])
            yield b", " * bool(start) + listed[1:-1]
        yield b"]}"
    yield b"]}"


def _in_chunks(pieces: Iterable[bytes]) -> Iterator[bytes]:
    chunk = bytearray()
    for piece in pieces:
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
        chunk += piece
    yield bytes(chunk)


async def _events(name: str, bursts: AsyncIterator[Fragments]) -> AsyncIterator[bytes]:
    async for fragments in bursts:
        if fragments:
            events = (to_json({"index": index, "text": text}) for index, text in fragments)
            yield b"".join(b"data: %b\n\n" % event for event in events)
    yield b"event: done\ndata: %b\n\n" % to_json({"model": name})
