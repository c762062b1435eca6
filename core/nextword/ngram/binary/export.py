"""A model as a binary file will hold it: under KenLM's ids, and in log10."""

import numpy as np
from numpy.typing import NDArray

from nextword.arrays.indexing import translate
from nextword.errors import UserError
from nextword.ngram.arpa import LOG10_ZERO, NATS_PER_LOG10
from nextword.ngram.binary.header import LARGEST_LOG10
from nextword.ngram.binary.words import FileWords, hashes_of
from nextword.ngram.tree.flat_ngrams import ngram_counts
from nextword.ngram.tree.layout import Index, Values
from nextword.ngram.tree.model import NgramModel
from nextword.ngram.tree.sharding import Records
from nextword.text.vocabulary import UNK, Vocabulary
from nextword.text.vocabulary.spellings import Spellings


def in_log10(nats: Values) -> Values:
    """A probability of 0 becomes -99, as in an ARPA file. No result is -0.0, which is a flag."""
    log10s = nats * np.float32(1 / NATS_PER_LOG10) + np.float32(0)
    if not log10s.min(initial=0) >= -LARGEST_LOG10:
        log10s[~(log10s >= -LARGEST_LOG10)] = LOG10_ZERO
    return log10s


def file_words(vocabulary: Vocabulary) -> FileWords:
    """Return the words by the model's own ids. KenLM spells the unknown word `<unk>`."""
    spellings, unknown = vocabulary.spellings, vocabulary.unk_id
    if vocabulary[unknown] != UNK:
        spellings = Spellings.of([*vocabulary[:unknown], UNK, *vocabulary[unknown + 1 :]])
    if vocabulary.id(UNK) != unknown or not spellings.text[: spellings.offsets[-1]].all():
        raise UserError(
            "A KenLM file cannot hold a word that has a NUL character, nor `<unk>` beside another "
            "unknown word, and this model has one of them; write it as ARPA or as a folder."
        )
    hashes = hashes_of(spellings)
    hashes[unknown] = 0
    return FileWords(hashes, spellings)


class Export:
    """`words` are by the model's ids. The file's put the unknown word first.

    A trie must number the others `by_hash`, and a probing file keeps their order.
    """

    def __init__(self, model: NgramModel, words: FileWords, *, by_hash: bool) -> None:
        self.model, self.counts = model, ngram_counts(model)
        self.old_ids = np.argsort(words.hashes if by_hash else words.hashes > 0, kind="stable")
        self.new_ids = np.argsort(self.old_ids).astype(np.uint32)
        self.words = words.take(self.old_ids)

    def renumbered(self, ids: Index) -> Index:
        translate(copy := np.array(ids), self.new_ids)
        return copy

    def unigram_values(self) -> tuple[Values, Values]:
        """Return the log10 probabilities and back-offs, by the file's ids."""
        logprobs = self.model.unigrams.copy()
        logprobs[self.model.vocabulary.bos_id] = self.model.bos_logprob
        log10s = in_log10(np.minimum(logprobs[self.old_ids], 0))
        backoffs, is_context = self.backoffs(self.old_ids.astype(np.int32)[None])
        return log10s, np.where(is_context, in_log10(backoffs), np.float32(-0.0))

    def backoffs(self, ngrams: Records) -> tuple[Values, NDArray[np.bool_]]:
        """Return the n-grams' back-offs, and whether each can affect the score of a later word."""
        nodes = self.model.tree.nodes(ngrams)
        return nodes.backoffs, (nodes.backoffs != 0) | (nodes.sizes > 0)
