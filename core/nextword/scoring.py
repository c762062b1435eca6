"""Scores of raw lines: as totals, token by token, as a ranking, or added to a recogniser's."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from itertools import chain, pairwise, repeat
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.executor import usable_cores
from nextword.jit import allocating_kernel
from nextword.query.primitives import Predictor
from nextword.query.ranking import Ids, Logprobs
from nextword.query.sentences import context_sentences, continuations, sentences_of
from nextword.query.spacing import continuing_pieces
from nextword.query.states import context_ids
from nextword.query.subword_search import spells_words
from nextword.query.token_scorer import TokenScorer
from nextword.text.codec import Codec
from nextword.text.tokenizers import Tokenizer
from nextword.text.vocabulary import EOS

T = TypeVar("T")
Totals = NDArray[np.float64]  # (lines,)

_QUICK_LINES = 2048  # in a chunk, so that its text and ids stay in a core's cache
_RECURRENT_LINES = 1 << 16  # in a chunk, so that batches can hold lines of similar length
LONG_LINE = 1 << 18  # characters; a longer line is scored in parts, to bound the memory
_CUTTABLE_SPACE = re.compile(r" (?<=[^\W_] )(?=[^\W_])")  # no marker or full stop is beside it
# Where a sentence starts: within the context's last sentence, right after that has ended, or
# afresh, as the later sentences of a line do.
_WITHIN, _AFTER, _AFRESH = range(3)


class TokenScore(NamedTuple):
    token: str  # as the text spells it, after the model's normalisation
    logprob: float
    order: int | None  # of the n-gram that matched; None for a model without n-grams
    unknown: bool

    @property
    def surprisal_bits(self) -> float:
        return 0.0 - self.logprob / math.log(2)

    def to_dict(self) -> dict[str, Any]:
        figures = {"logprob": finite(self.logprob), "surprisal_bits": finite(self.surprisal_bits)}
        return {"token": self.token, **figures, "order": self.order, "unknown": self.unknown}


class LineScore(NamedTuple):
    logprob: float
    tokens: int
    oovs: int
    per_token: list[TokenScore] | None

    def to_dict(self) -> dict[str, Any]:
        fields = {"logprob": finite(self.logprob), "tokens": self.tokens, "oovs": self.oovs}
        if self.per_token is None:
            return fields
        return {**fields, "per_token": [token.to_dict() for token in self.per_token]}


def finite(value: float) -> float | None:
    """JSON has no infinity, so the log of a probability of zero is written as null."""
    return value if math.isfinite(value) else None


@allocating_kernel
def span_sums(values: Logprobs, offsets: NDArray[np.int64]) -> Totals:
    """The sum, in float64, of each span between `offsets`; 0 for an empty one."""
    sums = np.zeros(len(offsets) - 1)
    for span in range(len(sums)):
        total = 0.0
        for value in values[offsets[span] : offsets[span + 1]]:
            total += value
        sums[span] = total
    return sums


def span_counts(flags: NDArray[np.bool_], offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    """How many flags are set in each span between `offsets`."""
    return np.diff(np.searchsorted(np.flatnonzero(flags), offsets))


def map_chunks(
    model: Predictor, function: Callable[[Sequence[str]], T], lines: Sequence[str]
) -> list[T]:
    """Apply `function` to chunks of lines, in parallel unless the model has its own threads."""
    size = _QUICK_LINES if model.is_quick else _RECURRENT_LINES
    if len(lines) <= size:
        return [function(lines)]
    starts = range(0, len(lines), size)
    with ThreadPoolExecutor(usable_cores() if model.is_quick else 1) as pool:
        return list(pool.map(lambda start: function(lines[start : start + size]), starts))


class _Scored(NamedTuple):
    ids: Ids
    offsets: NDArray[np.int64]  # (lines + 1,)
    logprobs: Logprobs
    orders: NDArray[np.uint8] | None
    spelling_nats: Totals
    spellings: Iterator[list[str]]  # each line's tokens, made only when they are asked for


class _Scorer:
    """Scores lines that each follow one context."""

    def __init__(self, model: Predictor, context: str, eos: bool, with_orders: bool) -> None:
        self._model, self._eos, self._with_orders = model, bool(eos), with_orders
        self._context, self._line, self._state = context, "", None
        self._is_mid_line = False
        if context:
            self._line = context_sentences(model.codec.tokenizer, context, "")[-1]
            (self._state,) = model.states_after_ids([context_ids(model.codec, context, "")])

    def __call__(self, lines: Sequence[str]) -> _Scored:
        if self._model.codec.tokenizer.split_sentences:
            return self._paragraphs(lines)
        return self._sentences(lines, _WITHIN, self._eos)

    def in_parts(self, parts: Iterable[str]) -> LineScore:
        """Score one line, which has been cut after spaces that lie between letters or digits."""
        model, tokenizer = self._model, self._model.codec.tokenizer
        has_phrases = any(" " in old for old, _ in tokenizer.replacements)
        if has_phrases or (tokenizer.split_sentences and self._context):  # rules that cross a cut
            parts = ["".join(parts)]
        scorer, logprob, tokens, oovs = copy(self), 0.0, 0, 0
        for part, following in pairwise(chain(parts, [None])):
            assert part is not None
            scorer._eos = self._eos and following is None
            scored = scorer([part])
            (own,) = _explain(model, scored, per_token=False)
            logprob, tokens, oovs = logprob + own.logprob, tokens + own.tokens, oovs + own.oovs
            if following is not None:
                scorer._move_past(scored.ids)
        return LineScore(logprob, tokens, oovs, None)

    def _move_past(self, ids: Ids) -> None:
        """Make the next line go on, after a space, from the last sentence of `ids`."""
        model, state = self._model, self._state
        if len(ends := np.flatnonzero(ids == model.vocabulary.eos_id)):
            state, ids = None, ids[ends[-1] + 1 :]
        self._state = model.read(model.start() if state is None else state, ids)
        self._context, self._line, self._is_mid_line = "", "a ", True

    def _sentences(self, lines: Sequence[str], start: int, eos: bool) -> _Scored:
        model, codec, tokenizer = self._model, self._model.codec, self._model.codec.tokenizer
        state = self._state if start == _WITHIN else None
        has_read_space = tokenizer.name == "char" and self._context[-1:].isspace()
        if start == _AFTER:
            state = model.state_after(f"{self._context}\n")
        elif (
            start == _WITHIN
            and spells_words(tokenizer)
            and self._line.strip()
            and not has_read_space
        ):
            # A character or subword model splits a line differently in mid-sentence.
            lines = continuing_pieces(tokenizer, self._line, lines)
            codec = Codec(Tokenizer("whitespace"), model.vocabulary)
        ids, offsets, _, spelling_nats = codec.encode(lines, eos)
        if self._with_orders:
            logprobs, orders = model.score_with_orders(ids, offsets, state)
        else:
            logprobs, orders = model.score_tokens(ids, offsets, state), None
        spellings = (codec.tokenizer.tokenize(line) + [EOS] * eos for line in lines)
        return _Scored(ids, offsets, logprobs, orders, spelling_nats, spellings)

    def _paragraphs(self, lines: Sequence[str]) -> _Scored:
        """Score the sentences in groups that start and end alike, and put them back in order."""
        groups: dict[tuple[int, bool], list[str]] = {(_WITHIN, self._eos): []}
        layout: list[list[tuple[int, bool]]] = []  # by line, the group of each of its sentences
        for is_new, sentences in continuations(self._line, lines, self._is_mid_line):
            starts = [_AFTER if is_new else _WITHIN] + [_AFRESH] * (len(sentences) - 1)
            ends = [True] * (len(sentences) - 1) + [self._eos]
            layout.append(list(zip(starts, ends, strict=True)))
            for key, sentence in zip(layout[-1], sentences, strict=True):
                groups.setdefault(key, []).append(sentence)
        parts = {key: self._sentences(groups[key], *key) for key in sorted(groups)}
        ranks = {key: rank for rank, key in enumerate(parts)}
        line_of = np.repeat(np.arange(len(lines)), list(map(len, layout)))  # by sentence
        # By place among the groups, the number of each sentence, and then that of each token.
        numbers = np.argsort([ranks[key] for keys in layout for key in keys], kind="stable")
        ids, offsets, logprobs, orders, nats, _ = zip(*parts.values(), strict=True)
        token_numbers = np.repeat(numbers, np.concatenate(list(map(np.diff, offsets))))
        rows = np.argsort(token_numbers, kind="stable")
        return _Scored(
            np.concatenate(ids)[rows],
            np.searchsorted(line_of[token_numbers[rows]], np.arange(len(lines) + 1)),
            np.concatenate(logprobs)[rows],
            None if orders[0] is None else np.concatenate(orders)[rows],
            np.bincount(line_of[numbers], np.concatenate(nats), len(lines)).astype(np.float64),
            ([token for key in keys for token in next(parts[key].spellings)] for keys in layout),
        )


def _cut(line: str) -> Iterator[str]:
    start = 0
    while space := _CUTTABLE_SPACE.search(line, start + LONG_LINE):
        yield line[start : (start := space.end())]
    yield line[start:]


def _set_long_aside(scorer: _Scorer, lines: Sequence[str]) -> tuple[_Scored, dict[int, LineScore]]:
    """Score the lines with each long one blank, and the long ones, by their index, in parts."""
    if max(map(len, lines), default=0) <= LONG_LINE:
        return scorer(lines), {}
    long = {at: scorer.in_parts(_cut(s)) for at, s in enumerate(lines) if len(s) > LONG_LINE}
    return scorer(["" if at in long else line for at, line in enumerate(lines)]), long


def score(model: Predictor, lines: Sequence[str], context: str, eos: bool) -> Totals:
    model.mismatch_watch.see(lines)
    scorer = _Scorer(model, context, eos, with_orders=False)

    def totals(chunk: Sequence[str]) -> Totals:
        scored, long = _set_long_aside(scorer, chunk)
        sums = span_sums(scored.logprobs, scored.offsets)
        for at, line in long.items():
            sums[at] = line.logprob
        return sums

    parts = map_chunks(model, totals, lines)
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def explain(
    model: Predictor, lines: Sequence[str], context: str, eos: bool, per_token: bool
) -> list[LineScore]:
    model.mismatch_watch.see(lines)
    scorer = _Scorer(model, context, eos, per_token)

    def results(chunk: Sequence[str]) -> list[LineScore]:
        scored, long = (scorer(chunk), {}) if per_token else _set_long_aside(scorer, chunk)
        found = list(_explain(model, scored, per_token))
        for at, line in long.items():
            found[at] = line
        return found

    return list(chain.from_iterable(map_chunks(model, results, lines)))


def explain_parts(model: Predictor, parts: Sequence[bytes], context: str, eos: bool) -> LineScore:
    """Score a long line of UTF-8 as the reader has cut it, decoding one part at a time."""
    model.mismatch_watch.see([parts[0].decode()])
    return _Scorer(model, context, eos, with_orders=False).in_parts(map(bytes.decode, parts))


def explain_lazily(
    model: Predictor, lines: Sequence[str], context: str, eos: bool, per_token: bool
) -> Iterator[LineScore]:
    """Score every line now, and build each line's result only when the iterator reaches it.

    A token's score takes about 10 bytes in an array, and 200 as a `TokenScore`.
    """
    model.mismatch_watch.see(lines)
    return _explain(model, _Scorer(model, context, eos, per_token)(lines), per_token)


def explain_in_order(
    model: Predictor, scorer: TokenScorer, lines: Sequence[str], per_token: bool
) -> list[LineScore]:
    """Score whole lines by a scorer that may learn from each, and so must read them in order."""
    model.mismatch_watch.see(lines)
    tokenizer = model.codec.tokenizer
    groups = [sentences_of(tokenizer, [line]) for line in lines]
    (ids, offsets, _, nats), logprobs, orders = scorer([part for own in groups for part in own])
    spellings = ([t for part in own for t in (*tokenizer.tokenize(part), EOS)] for own in groups)
    offsets = offsets[np.cumsum([0, *map(len, groups)])]
    return list(
        _explain(model, _Scored(ids, offsets, logprobs, orders, nats, spellings), per_token)
    )


def _explain(model: Predictor, scored: _Scored, per_token: bool) -> Iterator[LineScore]:
    ids, offsets, logprobs, matched, _, spellings = scored
    is_unknown = ids == model.vocabulary.unk_id

    def token_scores() -> Iterator[list[TokenScore]]:
        for spelled, (start, stop) in zip(spellings, pairwise(offsets.tolist()), strict=True):
            orders = repeat(None) if matched is None else matched[start:stop].tolist()
            figures = logprobs[start:stop].tolist(), orders, is_unknown[start:stop].tolist()
            yield list(map(TokenScore, spelled, *figures))

    columns = span_sums(logprobs, offsets), np.diff(offsets), span_counts(is_unknown, offsets)
    details = token_scores() if per_token else repeat(None)
    return map(LineScore, *(column.tolist() for column in columns), details)


def _spelled_out(
    model: Predictor, lines: Sequence[str], context: str, eos: bool
) -> tuple[Totals, NDArray[np.int64]]:
    """Return each line's log-probability, less its unknown words' spelling, and its words."""
    model.mismatch_watch.see(lines)
    ids, offsets, logprobs, _, spelling_nats, _ = _Scorer(model, context, eos, False)(lines)
    words = span_counts(ids != model.vocabulary.eos_id, offsets)
    return span_sums(logprobs, offsets) - spelling_nats, words


def rank(
    model: Predictor, context: str, candidates: Sequence[str], eos: bool
) -> list[tuple[str, float]]:
    logprobs, _ = _spelled_out(model, candidates, context, eos)
    return sorted(zip(candidates, logprobs.tolist(), strict=True), key=lambda pair: -pair[1])


def rescore(
    model: Predictor,
    hypotheses: Sequence[str],
    scores: Sequence[float],
    weight: float,
    length_bonus: float,
) -> Totals:
    if len(scores) != len(hypotheses):
        raise UserError(f"{len(hypotheses)} hypotheses have {len(scores)} scores; give one each.")
    if not (0 <= weight < math.inf and math.isfinite(length_bonus)):
        raise UserError(
            f"weight={weight}, length_bonus={length_bonus}; give finite numbers, "
            "and a weight of 0 or more."
        )
    logprobs, words = _spelled_out(model, hypotheses, "", True)
    with np.errstate(over="ignore", invalid="ignore"):
        totals = np.asarray(scores, np.float64) + length_bonus * words
        return totals + weight * logprobs if weight else totals  # 0 x -inf would be NaN
