"""Which of its datasets' words a neural model keeps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.storage.dataset import Dataset
from nextword.text.codec import Codec
from nextword.text.compatibility import common_tokenizer
from nextword.text.vocabulary import Vocabulary
from nextword.text.vocabulary.word_table import ABSENT, Ids
from nextword_training.settings import TrainSettings

DEFAULT_SIZE = 50_000


class Counted(NamedTuple):
    """A dataset as one of a model's training texts."""

    dataset: Dataset
    kept: Dataset  # without the left-out sentences, if it has been searched for them
    factor: float = 1.0  # how much of it an epoch reads


class ModelWords(NamedTuple):
    codec: Codec
    model_ids: list[Ids]  # for each dataset, by its own id
    counts: NDArray[np.float64]  # in an epoch, by the model's id


def vocabulary_limits(dataset: Dataset, settings: TrainSettings) -> tuple[int | None, int]:
    """The most words, and the fewest occurrences of each.

    Words seen once stand in for the unknown word unless the text has its own. A vocabulary that
    was supplied, or a subword model's, is kept whole, since its ids mean something elsewhere.
    """
    codec = dataset.codec
    keeps_ids = codec.tokenizer.is_subword or dataset.stored.manifest.inputs.get("vocabulary")
    # A stray marker or two in raw text would not teach the model what an unknown word is.
    has_unknown = dataset.word_counts[codec.vocabulary.unk_id] > dataset.tokens("train") / 1000
    size = settings.vocab_size or (None if keeps_ids else DEFAULT_SIZE)
    return size, settings.vocab_min_count or (1 if keeps_ids or has_unknown else 2)


def model_words(
    texts: Sequence[Counted], settings: TrainSettings, inherited: Codec | None = None
) -> ModelWords:
    """The words of a new model, or of the model that training goes on from."""
    codecs = [text.dataset.codec for text in texts]
    for text in texts:
        if not common_tokenizer([inherited or codecs[0], text.dataset.codec]):
            other = settings.init or texts[0].dataset.stored.root
            remedy = "its tokenizer options" if settings.add_words else f"--like {other}"
            raise UserError(
                f"{other} and {text.dataset.stored.root} are tokenised differently; "
                f"prepare the text with {remedy}."
            )
    if inherited is None:
        codec = Codec(common_tokenizer(codecs) or codecs[0].tokenizer, _chosen(texts, settings))
    elif settings.add_words:
        codec = inherited.with_vocabulary(_grown(inherited, texts, settings))
    else:
        codec = inherited
    model_ids = [_ids_in(codec.vocabulary, each.vocabulary) for each in codecs]
    return ModelWords(codec, model_ids, _counts(codec.vocabulary, texts, model_ids)[1])


def _ids_in(target: Vocabulary, words: Vocabulary, default: int | None = None) -> Ids:
    ids = target.lookup(words.words, default).copy()
    ids[words.marker_ids] = target.marker_ids
    return ids


def _counts(words: Vocabulary, texts: Sequence[Counted], ids: list[Ids]) -> NDArray[np.float64]:
    """Return two rows: how often each of `words` is in the texts, and in an epoch of them."""
    pairs = zip(ids, texts, strict=True)
    each = (np.bincount(own, text.kept.word_counts, len(words)) for own, text in pairs)
    return np.sum([[row, row * t.factor] for t, row in zip(texts, each, strict=True)], axis=0)


def _joined(first: Vocabulary, texts: Sequence[Counted]) -> tuple[Vocabulary, NDArray[np.float64]]:
    """Return `first` followed by the texts' other words, and the two rows of their `_counts`."""
    ids = []
    for words in (text.dataset.codec.vocabulary for text in texts):
        own = np.arange(len(words), dtype=np.uint32)
        own = own if words is first else _ids_in(first, words, ABSENT)
        if len(new := np.flatnonzero(own == ABSENT)):
            own[new] = len(first) + np.arange(len(new))
            listed = pa.concat_arrays([first.words, words.words.take(new)])
            first = Vocabulary.from_words(listed, first[first.unk_id])
        ids.append(own)
    return first, _counts(first, texts, ids)


def _capped(
    words: Vocabulary, counts: NDArray[np.float64], size: int | None, least: int, fixed: int = 0
) -> Vocabulary:
    """Keep the `fixed` first words, and of those seen `least` times, what an epoch reads most."""
    seen, read = counts
    priority = np.where(seen >= (least if least > 1 or fixed else 0), 2 + 1024 * read, 0)
    priority[:fixed] = 2**62
    return words.capped(priority.clip(max=2**62).astype(np.int64), size, 2)[0]


def _chosen(texts: Sequence[Counted], settings: TrainSettings) -> Vocabulary:
    """Ids that were supplied with the first dataset stay as they are."""
    sizes, leasts = zip(*(vocabulary_limits(text.dataset, settings) for text in texts), strict=True)
    first = texts[0].dataset.codec.vocabulary
    words, counts = _joined(first, texts)
    if sizes[0] is None and any(sizes):
        return _capped(words, counts, len(first) + DEFAULT_SIZE, max(leasts), len(first))
    return _capped(words, counts, sizes[0], max(leasts))


def _grown(inherited: Codec, texts: Sequence[Counted], settings: TrainSettings) -> Vocabulary:
    """The model's words keep their ids, and the added ones follow."""
    known = inherited.vocabulary
    if inherited.tokenizer.is_subword:
        raise UserError("A subword model spells new words already; leave out --add-words.")
    if (size := settings.vocab_size or len(known) + DEFAULT_SIZE) < len(known):
        raise UserError(
            f"--vocab-size {size} is below the {len(known):,} words of {settings.init}, which are "
            "all kept; give more."
        )
    words, counts = _joined(known, texts)
    if len(words) == len(known) and any(t.dataset.facts["closed_vocabulary"] for t in texts):
        raise UserError(
            "--add-words finds no new word, as --like or --vocabulary made them all unknown; "
            "prepare the text with the model's tokenizer options and without those two."
        )
    return _capped(words, counts, size, settings.vocab_min_count or 2, len(known))
