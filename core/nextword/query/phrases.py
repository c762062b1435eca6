"""The likeliest phrases, by a beam search over whole words."""

import math
from typing import NamedTuple

import numpy as np

from nextword.query.choosing import Chooser
from nextword.query.primitives import Predictor, State
from nextword.query.subword_search import Word, best_spelled_words, spells_words

LEAST_BEAM = 8


class Phrase(NamedTuple):
    rank: float  # `logprob` plus the log-probability that the last word ends after `ids`
    logprob: float
    ids: tuple[int, ...]
    state: State  # has read all of `ids` but the last `unread`
    unread: int = 0
    has_ended: bool = False


def total_of(model: Predictor, state: State) -> float:
    """Return the sum of the next token's scores, to normalise a model that is no distribution."""
    return float(np.exp(model.next_logprobs([state])[0], dtype=np.float64).sum())


def beam_search(
    model: Predictor, before: str, state: State, k: int, prefix: str, words: int, chooser: Chooser
) -> list[Phrase]:
    """Return the best phrases of `words` words, or of fewer if they are scored with `</s>`."""
    beam = [Phrase(0.0, 0.0, (), state)]
    for position in range(words):
        width = k if position == words - 1 else max(k, LEAST_BEAM)
        going = _caught_up(model, [phrase for phrase in beam if not phrase.has_ended])
        if not going:
            break
        options = _best_words(model, going, width, prefix, before, chooser)
        beam = [phrase for phrase in beam if phrase.has_ended]
        for phrase, choices in zip(going, options, strict=True):
            beam += _extensions(model, phrase, choices)
        beam, prefix = sorted(beam, key=lambda p: (-p.rank, p.ids))[:width], ""
        chooser = Chooser(chooser.screen)
    return beam[:k]


def _extensions(model: Predictor, phrase: Phrase, choices: list[Word]) -> list[Phrase]:
    """Return the phrase continued by each of `choices`, and by the end of the sentence."""
    _, base, ids, state, _, _ = phrase
    base -= 0 if model.is_distribution else math.log(total_of(model, state))
    found = [
        Phrase(base + word.rank, base + word.logprob, ids + word.ids, state, len(word.ids))
        for word in choices
    ]
    if ids and (ended := base + model.step(state, model.vocabulary.eos_id)[0]) > -math.inf:
        found.append(Phrase(ended, ended, ids, None, has_ended=True))
    return found


def _best_words(
    model: Predictor, phrases: list[Phrase], width: int, prefix: str, before: str, chooser: Chooser
) -> list[list[Word]]:
    states = [phrase.state for phrase in phrases]
    texts = [model.codec.decode(phrase.ids) for phrase in phrases]
    tails = [f"{before}{text} " if text else before for text in texts]
    if spells_words(model.codec.tokenizer):
        return [
            best_spelled_words(model, state, width, prefix, tail, chooser)
            for state, tail in zip(states, tails, strict=True)
        ]
    found = (
        chooser.best(model.vocabulary, ranker, width, prefix, tail)
        for ranker, tail in zip(model.rankers(states), tails, strict=True)
    )
    return [[Word(score, score, (word,)) for score, word, _ in choices] for choices in found]


def _caught_up(model: Predictor, phrases: list[Phrase]) -> list[Phrase]:
    """Advance each phrase's state over its unread tokens, in batches."""
    while rows := [row for row, phrase in enumerate(phrases) if phrase.unread]:
        ids = np.array([phrases[row].ids[-phrases[row].unread] for row in rows], np.uint32)
        states = model.advance([phrases[row].state for row in rows], ids)
        for row, state in zip(rows, states, strict=True):
            phrases[row] = phrases[row]._replace(state=state, unread=phrases[row].unread - 1)
    return phrases
