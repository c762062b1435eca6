"""Chooses the tokens to offer from a model's ranking: those that are allowed, slips included."""

import math
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from nextword.query.ranking import Among, Ranker
from nextword.query.slips import COSTS_NATS, FOLDED, capital_cost, slip_matches
from nextword.safety.screen import Screen
from nextword.text.folding import fold
from nextword.text.vocabulary import Vocabulary

_DEEPEST = 4096  # after refusing this many tokens, settle for fewer than k

Choice = tuple[float, int, str]  # a score, an id and its token


@lru_cache(maxsize=1024)
def is_punctuation(text: str) -> bool:
    return all((c.isascii() and not c.isalnum()) or unicodedata.category(c)[0] == "P" for c in text)


class Chooser(NamedTuple):
    screen: Screen | None = None
    is_typing: bool = False  # whether to forgive slips in the prefix, and to offer only words

    def allows(self, before: str, text: str) -> bool:
        if self.is_typing and is_punctuation(text):
            return False
        return not self.screen or self.screen.allows(before, text)

    def best(
        self, vocabulary: Vocabulary, ranker: Ranker, k: int, prefix: str, before: str
    ) -> list[Choice]:
        """Return the `k` best tokens for `prefix` that may follow `before`. A slip has a cost."""
        found = self._allowed(vocabulary, ranker, k, prefix, before)
        if not (self.is_typing and prefix):
            return found
        matches, listed = slip_matches(vocabulary, fold(prefix)), {word for _, word, _ in found}
        has_capital = prefix[0].isupper()
        depth = 3 * k if has_capital else k  # Some words pay for the capital too.
        for kind, (ids, cost) in enumerate(zip(matches, COSTS_NATS, strict=True)):
            least = found[k - 1][0] + cost if len(found) >= k else -math.inf
            if least >= 0:
                break
            # The folded matches include the exact ones, which have been ranked already.
            if len(ids) <= (len(vocabulary.with_prefix(prefix)) if kind == FOLDED else 0):
                continue
            for score, word, token in self._allowed(vocabulary, ranker, depth, ids, before, least):
                if word not in listed:
                    extra = capital_cost(prefix, token) if has_capital else 0
                    found.append((score - cost - extra, word, token))
                    listed.add(word)
            found.sort(key=lambda choice: (-choice[0], choice[1]))
        return found[:k]

    def _allowed(
        self,
        vocabulary: Vocabulary,
        ranker: Ranker,
        k: int,
        among: Among,
        before: str,
        least: float = -math.inf,
    ) -> list[Choice]:
        """Return the `k` best allowed tokens of `among` that score at least `least`."""
        # With no prefix, punctuation is among the best, and it is not offered to a typist.
        depth, found, seen = k + 4 * (self.is_typing and not len(among)), list[Choice](), 0
        trusts_letters = not self.screen or self.screen.allows_any_letters(before)
        while True:
            ids, scores = ranker(depth, among)
            for score, word in zip(scores.tolist()[seen:], ids.tolist()[seen:], strict=True):
                if score < least:
                    return found
                token = vocabulary[word]
                if (trusts_letters and token.isalpha()) or self.allows(before, token):
                    found.append((score, word, token))
                    if len(found) == k:
                        return found
            if len(ids) < depth or depth == k + _DEEPEST:
                return found
            seen, depth = depth, min(4 * depth, k + _DEEPEST)
