"""Matches what the labels spell to the model's words, and estimates a word before it is scored."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nextword.ctc import trie
from nextword.ctc.labels import Label, label_table, shared_case
from nextword.ctc.layout import NONE
from nextword.jit.byte_ops import view
from nextword.model import LanguageModel
from nextword.ngram.model import MarkovModel
from nextword.progress import note
from nextword.query.subword_search import spells_words
from nextword.text.vocabulary.spellings import Spellings

_LEAST_SHARE = 1e-10  # so that a word whose estimate is 0 can still be tried
_SAMPLED_SENTENCES, _SAMPLED_WORDS = 16, 5


class Lexicon:
    """The labels' table and the trie of the model's words, in one case.

    A model of characters or subwords has an empty trie, as it scores any spelling.
    """

    def __init__(self, model: LanguageModel, labels: Sequence[Label]) -> None:
        tokenizer, vocabulary = model.codec.tokenizer, model.vocabulary
        self.has_words = not spells_words(tokenizer)
        self.labels_case = shared_case(labels)
        own_case = "lower" if tokenizer.lowercase else "upper" if tokenizer.uppercase else None
        self._case = self.labels_case or own_case

        def stands_alone(character: str) -> bool:
            is_mark = self.has_words and not character.isalnum()
            return is_mark and len(tokenizer.tokenize(f"a{character}a")) > 2

        texts = [label.text.decode(errors="replace") for label in labels]
        keys = [
            label.text if "\ufffd" in key else key.encode()  # a byte of a character stays as it is
            for label, key in zip(labels, self.folded(texts), strict=True)
        ]
        self.labels, self.label_bytes = label_table(labels, keys, stands_alone)
        self.letters = set(b"".join(keys))
        self.shares = np.maximum(_unigram_shares(model), _LEAST_SHARE)
        spellings = Spellings.of(self._fold(vocabulary.words))
        is_usable = _is_spelled_with(spellings, self.letters)
        markers = vocabulary.marker_ids
        is_usable[markers] = False
        if (
            self.has_words
            and self.shares[is_usable].sum() < np.delete(self.shares, markers).sum() / 4
        ):
            note(
                f"The labels can spell only {is_usable.sum():,} of the model's {len(vocabulary):,} "
                "words, so it will help little. Build it with --alphabet; for an ARPA file of "
                "subwords, give --tokenizer."
            )
        self.nodes = trie.build_trie(
            spellings, np.flatnonzero(is_usable & self.has_words), self.shares
        )
        self.recase = _recaser(self.labels_case, vocabulary.words, self.shares, self.has_words)

    def folded(self, texts: Sequence[str]) -> list[str]:
        """Return the texts as the trie spells them."""
        return self._fold(Spellings.of(texts).to_arrow()).to_pylist()

    def lacks(self, folded: bytes) -> bool:
        return self.has_words and trie.find(self.nodes, view(folded)) == NONE

    def _fold(self, texts: pa.Array) -> pa.Array:
        texts = pc.replace_substring(texts, "’", "'")
        if self._case == "upper":  # Arrow would make a capital of ß, which recognisers keep small
            return pc.replace_substring(pc.utf8_upper(texts), "ẞ", "ß")
        return pc.utf8_lower(texts) if self._case else texts


def _recaser(
    labels_case: str | None, tokens: pa.Array, shares: NDArray[np.float64], has_words: bool
) -> Callable[[str], str]:
    """If the labels have one case, return the call that gives text a subword model's usual case."""
    if has_words or not labels_case:
        return str
    lower, upper = (
        shares[np.array(is_cased(tokens).to_pylist())].sum()
        for is_cased in (pc.utf8_is_lower, pc.utf8_is_upper)
    )
    return str.lower if lower >= upper else str.upper


def _is_spelled_with(spellings: Spellings, letters: set[int]) -> NDArray[np.bool_]:
    is_foreign = np.ones(256, bool)
    is_foreign[list(letters)] = False
    foreign_before = np.append(0, np.cumsum(is_foreign[spellings.text]))
    return (np.diff(foreign_before[spellings.offsets]) == 0) & (np.diff(spellings.offsets) > 0)


def _unigram_shares(model: LanguageModel) -> NDArray[np.float64]:
    """Return each token's probability without a context.

    A neural model gives its average prediction within some sentences drawn from it.
    """
    if isinstance(model, MarkovModel):
        return np.exp(model.next_logprobs([np.empty(0, np.uint32)])[0], dtype=np.float64)
    rng, totals = np.random.default_rng(0), np.zeros(len(model.vocabulary))
    states = [model.start()] * min(_SAMPLED_SENTENCES, model.states_per_batch)
    for _ in range(_SAMPLED_WORDS):
        rows = np.exp(model.next_logprobs(states), dtype=np.float64) + 1e-30
        rows /= rows.sum(axis=1, keepdims=True)
        totals += rows.mean(axis=0)
        drawn = [rng.choice(len(row), p=row) for row in rows]
        states = model.advance(states, np.array(drawn, np.uint32))
    return totals / _SAMPLED_WORDS
