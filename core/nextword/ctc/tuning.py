"""Finds the decoder's weights on utterances whose transcripts are known."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from nextword.ctc.decoder import Decoder, Hotwords
from nextword.ctc.transcripts import Transcript
from nextword.errors import UserError
from nextword.speech.weights import Lists, Values, best_weights

TUNED = ("weight", "length_bonus", "spelling_bits")

_ROUNDS = 4
_LISTED = 20  # hypotheses of each utterance in each round
_STEPS = np.array([0.5, 1.0, 2.0])
_LEAST, _MOST = np.array([0.0, -20.0, 0.0]), np.array([10.0, 20.0, 32.0])


def tune(
    decoder: Decoder,
    batch: Sequence[ArrayLike],
    references: Sequence[str],
    hotwords: Hotwords = None,
    *,
    workers: int | None = None,
) -> Decoder:
    """Return the decoder whose `TUNED` settings make the fewest errors on `batch`.

    Each round decodes n-best lists, adds them to those of earlier rounds, and fits the settings to
    them all, as in minimum error rate training. The best settings that were really decoded win.
    """
    if len(batch) != len(references) or not len(batch):
        raise UserError(
            f"{len(batch):,} utterances have {len(references):,} references; give one each."
        )
    hotwords = hotwords if hotwords is None or isinstance(hotwords, str) else list(hotwords)
    pools: list[dict[str, Transcript]] = [{} for _ in batch]
    tried: dict[tuple[float, ...], int] = {}
    values = tuple(getattr(decoder.settings, name) for name in TUNED)
    while values not in tried:
        current = decoder.with_settings(**dict(zip(TUNED, values, strict=True)))
        lists = current.nbest_batch(batch, _LISTED, hotwords, workers=workers)
        tried[values] = Lists(references, [[best.text] for best, *_ in lists]).errors.sum()
        for pool, found in zip(pools, lists, strict=True):
            pool.update((transcript.text, transcript) for transcript in found)
        if len(tried) < _ROUNDS:
            values = _fitted(pools, references, values)
    best = min(reversed(tried), key=tried.__getitem__)
    return decoder.with_settings(**dict(zip(TUNED, best, strict=True)))


def _fitted(
    pools: list[dict[str, Transcript]], references: Sequence[str], start: tuple[float, ...]
) -> tuple[float, ...]:
    lists = Lists(references, [list(pool) for pool in pools])
    fixed, logprobs, words, unknown_nats = np.array(
        [
            (t.acoustic + t.hotword_score, t.logprob, len(t.words), t.unknown_bytes * math.log(2))
            for pool in pools
            for t in pool.values()
        ]
    ).T

    def totals(values: Values) -> Values:
        weight, bonus, bits = np.minimum(values, _MOST)
        return fixed + weight * (logprobs - bits * unknown_nats) + bonus * words

    steps = _STEPS * [lists.spread(feature) > 0 for feature in (logprobs, words, unknown_nats)]
    found = best_weights(lists, totals, np.array(start), steps, _LEAST)
    return tuple(np.minimum(found, _MOST).tolist())
