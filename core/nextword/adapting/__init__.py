"""Scores a text in order, with a model that adapts to what it has scored already."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from nextword import scoring
from nextword.adapting.cache import CacheScorer
from nextword.adapting.tuning import TUNED_TOKENS, Overlap, tuned
from nextword.errors import UserError
from nextword.progress import note
from nextword.query.primitives import Predictor
from nextword.query.sentences import sentences_of
from nextword.query.token_scorer import Text, TokenScorer, sentence_batches
from nextword.query_settings import AdaptSettings, Context
from nextword.settings import from_dict, to_dict
from nextword.text.settings import ReadSettings

_FEW_LINES = 200


class Adapting:
    """What a caller has asked for. It serves one text, and any number of models."""

    def __init__(
        self, given: Mapping[str, Any], tune: Text | None, reading: ReadSettings = ReadSettings()
    ) -> None:
        self._settings, self._fixed = from_dict(AdaptSettings, given), set(given)
        self.method = self._settings.adapt
        for name in sorted(self._fixed - {"adapt"}):
            if (method := name.partition("_")[0]) != self.method:
                raise UserError(f"--{name.replace('_', '-')} needs --adapt {method}.")
        if tune is not None and not self.method:
            raise UserError("--tune sets how a model adapts; add --adapt cache or --adapt dynamic.")
        if isinstance(tune, str | os.PathLike) and os.fspath(tune) == "-":
            raise UserError("The text to tune on cannot be standard input; give a file.")
        self._tuning = [] if tune is None else _beginning(sentence_batches(tune, reading))
        self._overlap = Overlap(self._tuning)

    def batches(self, batches: Iterable[Sequence[str]]) -> Iterator[Sequence[str]]:
        """Yield the lines to be scored, unless their text is much like the tuning text."""
        for lines in batches:
            if self._tuning and self._overlap.is_large_with(lines):
                raise UserError(
                    "The text to tune on is the one being scored, or much of it, which would "
                    "flatter the result; tune on other text, or leave out --tune."
                )
            if self.method == "dynamic" and lines:  # it is slow, so show progress often
                yield from (lines[at : at + _FEW_LINES] for at in range(0, len(lines), _FEW_LINES))
            else:
                yield lines

    def scorer(self, model: Predictor, context: Context) -> tuple[TokenScorer, dict[str, Any]]:
        """Tune if asked to. Return a scorer, and its settings as keywords; none if it is static."""
        if not self.method:
            return TokenScorer(model, context), {}
        settings, is_stream = self._settings, context == "stream"
        if model.features([model.start()]) is None:
            raise UserError(
                "Only a neural model, or a mixture with one, can adapt. Leave out --adapt, or see "
                "`nextword.personalize`, which works with any model."
            )
        if self.method == "dynamic" and not model.learner(settings, is_stream):
            raise UserError(
                "The weights of a quantised model cannot learn; give --adapt cache, or the model "
                "from which it was made."
            )
        if self._tuning:
            ids, offsets, _, _ = model.codec.encode(
                sentences_of(model.codec.tokenizer, self._tuning)
            )
            ids = ids[: TUNED_TOKENS[self.method]]
            text = ids, np.append(offsets[offsets < len(ids)], len(ids))
            settings = tuned(model, text, settings, self._fixed, is_stream)
        if self.method == "cache":
            scorer = TokenScorer(model, context, CacheScorer(model, settings, is_stream))
        else:
            scorer = TokenScorer(model, context, model.learner(settings, is_stream))
        values = to_dict(settings).items()
        return scorer, {
            key: value for key, value in values if key.startswith(("adapt", self.method))
        }


def described(adaptation: Mapping[str, Any]) -> str:
    flags = " ".join(f"--{key.replace('_', '-')} {value}" for key, value in adaptation.items())
    return f"It adapted to the text, so its figures do not compare with static ones: {flags}"


def explain_adapting(
    model: Predictor,
    batches: Iterable[Sequence[str]],
    context: str,
    eos: bool,
    per_token: bool,
    adapting: Adapting,
    *,
    is_quiet: bool = False,
) -> Iterator[tuple[Sequence[str], list[scoring.LineScore]]]:
    """Yield each batch with its scores. Each sentence begins from the start state."""
    if not adapting.method:
        yield from ((own, scoring.explain(model, own, context, eos, per_token)) for own in batches)
        return
    if context or not eos:
        raise UserError("--adapt reads whole lines as one text; leave out --context and --no-eos.")
    scorer = None
    for lines in adapting.batches(batches):
        if scorer is None:
            scorer, adaptation = adapting.scorer(model, "sentence")
            if not is_quiet:
                note(described(adaptation))
        yield lines, scoring.explain_in_order(model, scorer, lines, per_token)


def _beginning(batches: Iterator[list[str]]) -> list[str]:
    """Return the first lines, as many as tuning reads with any tokenizer."""
    lines, words = [], 0
    for line in chain.from_iterable(batches):
        lines.append(line)
        if (words := words + max(len(line.split()), len(line) // 8)) >= max(TUNED_TOKENS.values()):
            break
    return lines
