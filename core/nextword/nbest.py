"""Rescores a recogniser's n-best lists: lines of an utterance's id, scores and a hypothesis."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from statistics import median_low
from typing import NamedTuple

import numpy as np

from nextword.errors import UserError
from nextword.loading import load
from nextword.settings import PathLike
from nextword.speech.weights import Lists, Values, best_weights
from nextword.text.reading.columns import NUMBER

_LEAST_LOGPROB = -1e4  # stands for a probability of 0 while weights are searched


class Hypothesis(NamedTuple):
    id: str
    text: str
    score: float  # the weighted sum of the recogniser's; higher is better
    total: float


class Weights(NamedTuple):
    """The arguments of `rescore_lists` that follow the lines."""

    weight: float = 1.0
    length_bonus: float = 0.0
    score_weights: Sequence[float] | None = None  # one for each column of scores; by default all 1


class _Row(NamedTuple):
    id: str
    text: str
    scores: list[float]


def rescore_lists(
    model: PathLike,
    lines: Iterable[str],
    weight: float = 1.0,
    length_bonus: float = 0.0,
    score_weights: Sequence[float] | None = None,
) -> dict[str, list[Hypothesis]]:
    """Return each id's hypotheses, best first by the totals of `LanguageModel.rescore`."""
    rows, columns, factors = _read(lines, score_weights)
    scores = (columns * factors).sum(axis=1).tolist()
    totals = load(model).rescore([row.text for row in rows], scores, weight, length_bonus)
    lists: dict[str, list[Hypothesis]] = {}
    for row, score, total in zip(rows, scores, totals.tolist(), strict=True):
        lists.setdefault(row.id, []).append(Hypothesis(row.id, row.text, score, total))
    return {key: sorted(found, key=lambda h: -h.total) for key, found in lists.items()}


def utterance_ids(lines: Iterable[str]) -> list[str]:
    """Return the ids of an n-best list, in the order in which they first occur."""
    return list(dict.fromkeys(_cells(line, 1)[0].strip() for line in lines if line.strip()))


def tune_lists(
    model: PathLike,
    lines: Iterable[str],
    references: Mapping[str, str],
    start: Weights | None = None,
) -> Weights:
    """Return the weights under which `rescore_lists` makes the fewest errors on these lists.

    The first column whose weight is not 0 sets the scale and keeps its weight. So does any at 0.
    """
    start = start or Weights()
    rows, columns, factors = _read(lines, start.score_weights)
    places: dict[str, list[int]] = {}
    for at, row in enumerate(rows):
        places.setdefault(row.id, []).append(at)
    if missing := next((key for key in places if key not in references), None):
        raise UserError(f"There is no reference for {missing!r}; give one for each utterance.")
    if len(places) == len(rows):
        raise UserError("No utterance has two hypotheses, so there is nothing to tune; give more.")
    lists = Lists(
        [references[key] for key in places],
        [[rows[at].text for at in own] for own in places.values()],
    )
    texts, opened = [row.text for row in rows], load(model)
    logprobs = opened.rescore(texts, [0.0] * len(rows)).clip(_LEAST_LOGPROB)
    tokens = np.diff(opened.codec.encode(texts, eos=False).offsets)
    features = np.column_stack([logprobs, tokens, columns])[np.concatenate([*places.values()])]
    weights = np.array([start.weight, start.length_bonus, *factors])
    scale = lists.spread(features[:, 2:] @ factors) or 1.0
    steps = np.array([scale / (lists.spread(column) or math.inf) for column in features.T])
    steps[2:][factors == 0] = steps[2 + np.argmax(factors != 0)] = 0
    least = np.array([0, *[-math.inf] * (len(weights) - 1)])
    weight, bonus, *tuned = best_weights(lists, features.__matmul__, weights, steps, least).tolist()
    return Weights(weight, bonus, tuple(tuned) if len(tuned) > 1 else start.score_weights)


def _read(
    lines: Iterable[str], weights: Sequence[float] | None
) -> tuple[list[_Row], Values, Values]:
    """Return the rows, their (rows, columns) scores, and the weight of each column."""
    numbered = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    found = max(median_low([_score_columns(line) for _, line in numbered] or [1]), 1)
    if weights is not None:  # Their number settles how many columns there are.
        if len(weights) < found or not all(map(math.isfinite, weights)):
            raise UserError(
                f"The n-best list has {found} columns of scores; give a finite weight for each."
            )
        found = len(weights)
    elif found > 1 and any(
        all(x.split()[at].isdecimal() for _, x in numbered if x.split()[at:])
        for at in range(1, found + 1)
    ):
        raise UserError(
            "The n-best list has a rank or a length among its scores; remove it, or weigh each "
            "column, as in --score-weights 0,1."
        )
    rows = [_parse(line, number, found) for number, line in numbered]
    columns = np.array([row.scores for row in rows], np.float64).reshape(len(rows), found)
    return rows, columns, np.ones(found) if weights is None else np.array(weights, np.float64)


def _score_columns(line: str) -> int:
    """Count the scores after the id. Without tabs, those after the first must be negative."""
    cells = [cell.strip() for cell in line.split("\t")[1:]]
    if len(cells) > 1 and not NUMBER.fullmatch(cells[-1]):
        return len([*takewhile(NUMBER.fullmatch, cells)])
    return 1 + len([*takewhile(lambda w: w[0] == "-" and NUMBER.fullmatch(w), line.split()[2:])])


def _cells(line: str, cuts: int) -> list[str]:
    return line.split("\t" if line.strip().count("\t") else None, cuts)


def _parse(line: str, number: int, columns: int) -> _Row:
    try:
        key, *cells = _cells(line, columns + 1)
        scores = list(map(float, cells[:columns]))
        if len(scores) < columns or not math.isfinite(sum(scores)):
            raise ValueError(scores)
    except ValueError:
        wanted = "a finite score" if columns == 1 else f"{columns} finite scores"
        raise UserError(
            f"Line {number:,} of the n-best list is {line[:60]!r}; write an id, {wanted} "
            "and the hypothesis, with tabs or spaces between them."
        ) from None
    return _Row(key.strip(), "".join(cells[columns:]).strip(), scores)
