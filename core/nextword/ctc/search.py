"""One utterance's search: its arrays, and the loop that gives the kernels room."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextword.ctc.frames import NEEDS_ROOM, NEEDS_SCORES, NOT_NUMBERS, Tables, Work
from nextword.ctc.layout import EMISSION, HYPOTHESIS, NONE, WORD, Records
from nextword.ctc.pruning import collect_garbage
from nextword.errors import UserError

Logits = NDArray[np.float32]  # (frames, labels), contiguous and read-only
Step = Callable[..., int]  # with the arguments and the result of `frames.advance`

_FIRST_CANDIDATES, _FIRST_RECORDS = 1 << 10, 1 << 12


class Search:
    """Memory grows with the text that was decoded, not with the frames that were searched."""

    def __init__(self, header: Records, tables: Tables, first: Records) -> None:
        self.headers, self.tables = header.copy(), tables
        self.words, self.emissions = (
            np.empty(_FIRST_RECORDS, WORD),
            np.empty(_FIRST_RECORDS, EMISSION),
        )
        self.words[0], self.emissions[0] = _START_OF_SENTENCE, _NO_EMISSION
        self.contexts: dict[int, Any] = {}  # a scorer's state after each last word, by its `key`
        self._allocate(first, _FIRST_CANDIDATES)

    def _allocate(self, hypotheses: Records, candidates: int) -> None:
        labels = len(self.tables[0])
        self.hypotheses = _grown(hypotheses, len(hypotheses), candidates)
        self.work: Work = (
            self.headers,
            self.hypotheses,
            np.empty(candidates, HYPOTHESIS),
            self.words,
            self.emissions,
            np.empty(2 * candidates + 8, np.int32),
            np.empty(labels, np.int64),
            np.empty(max(labels, candidates)),
        )

    def give(self, logits: Logits, is_last: bool, name: str = "") -> None:
        """Set the frames that `run` consumes. With `is_last`, the sentence ends after them."""
        self._input, self._name = (logits, int(self.headers["frame"][0]), is_last), name

    def run(self, step: Step) -> bool:
        """Consume the given frames. Return True on stopping early to have words scored."""
        while (status := step(self.tables, self.work, *self._input)) == NEEDS_ROOM:
            self._make_room()
        if status == NOT_NUMBERS:
            raise UserError(
                f"Frame {self.headers['frame'][0]:,} of the logits{self._name} holds NaN, or has "
                "no finite maximum; check the recogniser's output."
            )
        return status == NEEDS_SCORES

    def _make_room(self) -> None:
        header = self.headers[0]
        places = (np.zeros(header[chain], np.int32) for chain in ("words", "emissions"))
        collect_garbage(self.headers, self.hypotheses, self.words, self.emissions, *places)
        wanted = int(header["wanted"])
        self.words = _grown(self.words, header["words"], 2 * (header["words"] + wanted))
        self.emissions = _grown(
            self.emissions, header["emissions"], 2 * (header["emissions"] + wanted)
        )
        held = len(self.work[2])
        self._allocate(
            self.hypotheses[: header["hypotheses"]], 2 * wanted if wanted > held else held
        )


def _grown(records: Records, used: int, least: int) -> Records:
    if len(records) >= least:
        return records
    larger = np.empty(least + least // 2, records.dtype)
    larger[:used] = records[:used]
    return larger


def first_hypothesis(hot_node: int) -> Records:
    hypothesis = np.zeros(1, HYPOTHESIS)
    hypothesis["hot"], hypothesis["last"], hypothesis["emits"] = hot_node, NONE, NONE
    return hypothesis


_START_OF_SENTENCE, _NO_EMISSION = np.zeros(1, WORD)[0], np.zeros(1, EMISSION)[0]
_START_OF_SENTENCE["id"], _START_OF_SENTENCE["is_scored"] = NONE, True
