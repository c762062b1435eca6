"""The interface of every model: a few primitives per family, and the rest written once on top."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from nextword.storage.manifest import Stored
from nextword.text.codec import Codec
from nextword.text.vocabulary import Vocabulary

Ids = NDArray[np.uint32]
Logprobs = NDArray[np.float32]  # natural log
State = Any  # one history, as its family holds it; never changed in place, so safe to share


class LanguageModel(ABC):
    """Primitives may be called from several threads at once."""

    codec: Codec
    stored: Stored | None = None  # the folder that it was opened from
    trained_context: Literal["sentence", "stream", "both"] = "sentence"
    is_distribution: bool = True  # False where the scores of the next token do not sum to 1

    @property
    def vocabulary(self) -> Vocabulary:
        return self.codec.vocabulary

    @abstractmethod
    def start(self) -> State:
        """The state at the start of a sentence."""

    @abstractmethod
    def score_tokens(self, ids: Ids, offsets: NDArray[np.int64], state: State = None) -> Logprobs:
        """The score of each of `ids`. Each span between `offsets` follows `state`, or `start()`."""

    @abstractmethod
    def score_stream(self, ids: Ids, state: State) -> tuple[Logprobs, State]:
        """The score of each of `ids` as one text that follows `state`, and the state after it.

        A recurrent model carries its state past `</s>`; an n-gram model starts afresh there.
        """

    @abstractmethod
    def advance(self, states: Sequence[State], ids: Ids) -> list[State]:
        """The state that follows each of `states` with its one token of `ids`."""

    @abstractmethod
    def next_logprobs(self, states: Sequence[State]) -> Logprobs:
        """(states, vocabulary) scores of the next token, with -inf for `<s>`."""

    def read(self, state: State, ids: Ids) -> State:
        """The state after `ids`. A family overrides this where it can skip the scoring."""
        return self.score_stream(ids, state)[1]
