"""Builds a mixture's shared vocabulary, and maps its ids to those of each member."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.model import LanguageModel
from nextword.progress import note
from nextword.query.mismatch import is_upper_case_beside
from nextword.query.primitives import Predictor, State
from nextword.query.ranking import Among, Ids, Logprobs
from nextword.text.codec import Codec
from nextword.text.compatibility import common_tokenizer
from nextword.text.tokenizers import Tokenizer
from nextword.text.vocabulary import UNK, Vocabulary
from nextword.text.vocabulary.word_table import ABSENT


class Member:
    """A model in a mixture. A word that it lacks has probability 0, and is unknown as context."""

    def __init__(self, model: Predictor, vocabulary: Vocabulary) -> None:
        self.model, own = model, model.vocabulary
        self.shared_ids = vocabulary.lookup(own.words)  # by the model's own id
        self._keeps_ids = np.array_equal(self.shared_ids, np.arange(len(own)))
        self._own_ids = np.full(len(vocabulary), ABSENT, np.uint32)
        self._own_ids[self.shared_ids] = np.arange(len(own))
        self._penalty = np.where(self._own_ids == ABSENT, -np.inf, 0).astype(np.float32)
        self._own_ids[self._own_ids == ABSENT] = own.unk_id

    def own(self, ids: Ids) -> Ids:
        return self._own_ids[ids]

    def restrict(self, logprobs: Logprobs, ids: Ids) -> Logprobs:
        """Return `logprobs` with -inf for the shared `ids` that the model lacks."""
        return logprobs + self._penalty[ids]

    def add_next(self, states: Sequence[State], weight: float, totals: NDArray[np.float32]) -> None:
        """Add `weight` times the next token's probabilities to (states, vocabulary) `totals`."""
        shares = np.exp(self.model.next_logprobs(states))
        shares *= weight
        if self._keeps_ids:
            totals[:, : shares.shape[1]] += shares
        else:
            totals[:, self.shared_ids] += shares

    def own_among(self, among: Among) -> Among:
        """Return a prefix as it is, or the model's ids for those of the shared ids that it has."""
        return among if isinstance(among, str) else self._own_ids[among[self._penalty[among] == 0]]


def shared_codec(models: Sequence[LanguageModel]) -> Codec:
    """Return a codec with the largest vocabulary's ids, then the words that only others have."""
    if not models:
        raise UserError("A mixture needs models; give two or more.")
    vocabularies = sorted((model.vocabulary for model in models), key=len, reverse=True)
    is_one = all(words == vocabularies[0] for words in vocabularies)
    return Codec(_shared_tokenizer(models), vocabularies[0] if is_one else _union(vocabularies))


def _shared_tokenizer(models: Sequence[LanguageModel]) -> Tokenizer:
    stated = [model.codec for model in models if not model.tokenizer_is_assumed]
    if tokenizer := common_tokenizer(stated or [models[0].codec]):
        return tokenizer
    names = "; ".join(dict.fromkeys(str(codec.tokenizer) for codec in stated))
    raise UserError(
        f"The models have different tokenizers ({names}); build both from one dataset or with the "
        "same --tokenizer and options, or prepare the second with --like."
    )


def note_case_mismatch(models: Sequence[LanguageModel]) -> None:
    """Say so if one model's words are the upper case of another's, and so would never meet."""
    for (number, model), (other_number, other) in permutations(enumerate(models, 1), 2):
        if is_upper_case_beside(model.vocabulary, other.vocabulary):
            note(
                f"Model {number} is in upper case and model {other_number} is not, so they share "
                "few words. Build both in one case, with --uppercase or --lowercase."
            )
            return


def _union(vocabularies: Sequence[Vocabulary]) -> Vocabulary:
    """Merge the vocabularies, so that their unknown words become one.

    A spelling such as `[unk]` wins over `<unk>`, since a program that reads the exported model may
    expect it. If one model's unknown word is an ordinary word of another, both spellings stay, and
    words are matched by spelling alone.
    """
    pairs = [(words, words[words.unk_id]) for words in vocabularies]
    spellings = [spelling for _, spelling in pairs]
    if any(other != own and other in words for words, own in pairs for other in spellings):
        unknown = UNK if UNK in spellings else spellings[0]
        lists = [words.words for words in vocabularies]
    else:
        unknown = next((spelling for spelling in spellings if spelling != UNK), UNK)
        renamed = pa.array([unknown], pa.large_string())
        lists = [
            part
            for words in vocabularies
            for part in (words.words[: words.unk_id], renamed, words.words[words.unk_id + 1 :])
        ]
    return Vocabulary.from_words(pa.concat_arrays(lists).unique(), unknown)
