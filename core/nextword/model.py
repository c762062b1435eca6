"""The model as users see it: calls on raw text, written once for every family."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Unpack, overload

import numpy as np
from numpy.typing import NDArray

from nextword import sampling, scoring, suggestion
from nextword.adapting import Adapting, explain_adapting
from nextword.errors import UserError
from nextword.keywords.types import AdaptKeywords, SamplingKeywords
from nextword.query.primitives import Predictor
from nextword.query.token_scorer import Text
from nextword.query_settings import Sampling
from nextword.safety.blocking import Block, BlockList
from nextword.safety.capped import CappedModel
from nextword.safety.support import Support
from nextword.storage.manifest import Stored


class LanguageModel(Predictor):
    """Every method may be called from several threads at once. All logs are natural.

    A context is raw text that starts a sentence. If it has several lines, those before the last
    are finished sentences. A model built with `split_sentences` also splits each line, of a
    context or of a scored text, as its corpus was split.
    """

    stored: Stored | None = None  # the folder that it was opened from

    def __fspath__(self) -> str:
        """A stored model can stand wherever its folder's path can."""
        if self.stored is None:
            raise UserError("This model is only in memory, so it has no folder; save it.")
        return self.stored.__fspath__()

    @property
    def tokenizer_is_assumed(self) -> bool:
        return bool(self.stored and self.stored.manifest.info.get("tokenizer_is_assumed"))

    @property
    def safety_folder(self) -> Stored | None:
        """The folder that may hold its support and its blocked words."""
        return self.stored

    @cached_property
    def support(self) -> Support | None:
        """What it knows of the words and n-grams that only one training sentence held."""
        return Support.of(self.safety_folder, self.vocabulary)

    @property
    def safe(self) -> Predictor:
        return CappedModel(self, self.support) if self.support else self

    @cached_property
    def blocked(self) -> BlockList:
        return BlockList.of(self.safety_folder)

    def __repr__(self) -> str:
        words, place = len(self.vocabulary), self.stored.root if self.stored else "memory"
        return f"<{self._summary()} of {words:,} tokens ({self.codec.tokenizer}) in {place}>"

    def _summary(self) -> str:
        return type(self).__name__

    def score_line(self, line: str) -> float:
        """The log-probability of one raw sentence. A family may know a quicker way."""
        return float(scoring.score(self, [line], "", True)[0])

    @overload
    def score(  # type: ignore[overload-overlap]
        self,
        lines: str,
        context: str = "",
        eos: bool = True,
        *,
        tune: Text | None = None,
        **adapting: Unpack[AdaptKeywords],
    ) -> float: ...
    @overload
    def score(
        self,
        lines: Iterable[str],
        context: str = "",
        eos: bool = True,
        *,
        tune: Text | None = None,
        **adapting: Unpack[AdaptKeywords],
    ) -> NDArray[np.float64]: ...
    def score(
        self,
        lines: Iterable[str],
        context: str = "",
        eos: bool = True,
        *,
        tune: Text | None = None,
        **adapting: Unpack[AdaptKeywords],
    ) -> float | NDArray[np.float64]:
        """The log-probability of each line after `context`, with its `</s>` if `eos`.

        With `adapt="cache"` or `"dynamic"`, the lines are one text, and a neural model learns from
        what it has scored of it. The other settings are those of `nextword.evaluate`.
        """
        if adapting or tune is not None:
            text = [lines] if isinstance(lines, str) else list(lines)
            scores = self.explain(text, context, eos, per_token=False, tune=tune, **adapting)
            totals = np.array([score.logprob for score in scores])
            return totals.item() if isinstance(lines, str) else totals
        if isinstance(lines, str):
            if context or not eos or len(lines) > scoring.LONG_LINE:
                return scoring.score(self, [lines], context, eos).item()
            self.mismatch_watch.see((lines,))
            return self.score_line(lines)
        lines = lines if isinstance(lines, list) else list(lines)
        if len(lines) == 1 and eos and not context:
            return np.array([self.score(lines[0])])
        return scoring.score(self, lines, context, eos)

    def explain(
        self,
        lines: Sequence[str],
        context: str = "",
        eos: bool = True,
        *,
        per_token: bool = True,
        tune: Text | None = None,
        **adapting: Unpack[AdaptKeywords],
    ) -> list[scoring.LineScore]:
        """`score`, with each line's counts and each token's surprisal and matched order."""
        if adapting or tune is not None:
            how = context, eos, per_token, Adapting(adapting, tune)
            batches = explain_adapting(self, [lines], *how, is_quiet=tune is None)
            return [score for _, scores in batches for score in scores]
        return scoring.explain(self, lines, context, eos, per_token)

    def rank(
        self, context: str, candidates: Sequence[str], eos: bool = False
    ) -> list[tuple[str, float]]:
        """Continuations of `context` with their log-probabilities, best first.

        An unknown word also pays for its spelling, or any nonsense would rank as high as `<unk>`.
        """
        return scoring.rank(self, context, candidates, eos)

    def rescore(
        self,
        hypotheses: Sequence[str],
        scores: Sequence[float],
        weight: float = 1.0,
        length_bonus: float = 0.0,
    ) -> NDArray[np.float64]:
        """Each of a recogniser's scores + `weight` x log-probability + `length_bonus` x tokens.

        An unknown word pays as in `rank`; `</s>` is scored, and earns no bonus.
        """
        return scoring.rescore(self, hypotheses, scores, weight, length_bonus)

    def distribution(self, context: str = "") -> NDArray[np.float64]:
        """The probability of each token, by id, after `context`."""
        logprobs = self.next_logprobs([self.state_after(context)])[0]
        weights = np.exp(logprobs, dtype=np.float64)
        return weights if self.is_distribution else weights / weights.sum()

    def suggest(
        self,
        context: str = "",
        k: int = 5,
        prefix: str = "",
        words: int = 1,
        whole_words: bool = False,
        *,
        raw: bool = False,
        block: Block = (),
    ) -> list[tuple[str, float]]:
        """The `k` likeliest next tokens that start with `prefix`, with their probabilities.

        With `words` above 1, phrases of that length. A character or subword model offers whole
        words in phrases, and when given `whole_words` or a prefix.

        Unless `raw`, nothing gains from a single training sentence, and e-mail addresses, long
        numbers and the model's blocked words are left out. `block` is more words, or their file.
        """
        return suggestion.suggest(self, context, k, prefix, words, whole_words, raw, block)

    def generate(
        self,
        prompt: str = "",
        seed: int | None = None,
        *,
        raw: bool = False,
        block: Block = (),
        **settings: Unpack[SamplingKeywords],
    ) -> str:
        """`prompt` and a sampled rest of its sentence. `settings` are the fields of `Sampling`.

        It withholds what `suggest` does.
        """
        return self.generate_many(1, prompt, seed, raw=raw, block=block, **settings)[0]

    def generate_many(
        self,
        n: int,
        prompt: str = "",
        seed: int | None = None,
        *,
        raw: bool = False,
        block: Block = (),
        **settings: Unpack[SamplingKeywords],
    ) -> list[str]:
        """`n` samples, drawn in batches. Each has its own random stream, whatever `n` is."""
        chosen = Sampling(seed=seed, **settings)
        return list(sampling.generate(self, prompt, n, chosen, raw, block))
