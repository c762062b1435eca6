"""A probing file as a model. It holds hashes, so its n-grams can be scored but not listed."""

import json
import os
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from nextword.errors import UserError
from nextword.jit.byte_ops import frozen
from nextword.ngram.binary import probing_lookup, probing_scoring
from nextword.ngram.binary.header import FORM_NAMES, BinaryFile
from nextword.ngram.binary.probing_successors import Successors
from nextword.ngram.binary.probing_tables import ProbingTables
from nextword.ngram.binary.unspelled import UnspelledCodec, UnspelledVocabulary
from nextword.ngram.kenlm_kernels import NO_HISTORY
from nextword.ngram.model import MarkovModel, bind
from nextword.ngram.tokenizer_file import Side, choose_tokenizer, notes_of, read_sides
from nextword.ngram.tree import layout
from nextword.query import ranking
from nextword.query.primitives import State
from nextword.query.ranking import Among, Ids, Logprobs
from nextword.safety.side_file import import_support, support_file, support_inputs
from nextword.safety.support import Support
from nextword.storage.facts import NgramFacts
from nextword.storage.folder import Folder, entry_of
from nextword.storage.lineage import Origins, whole_file
from nextword.storage.manifest import Stored
from nextword.storage.output import Output
from nextword.storage.temporary import temporary
from nextword.text.codec import Codec
from nextword.text.tokenizers import Tokenizer

KIND = "ngram-probing"
MODEL_FILE, _SIDE_FILE = "model.bin", "model.bin.tokenizer.json"


class ProbingModel(MarkovModel):
    """Opening reads the words and a sample of each table. Queries map in what they touch."""

    _batch_scoring = probing_scoring

    def __init__(self, file: BinaryFile, sides: list[Side]) -> None:
        self.file, self.tables = file, ProbingTables(file)
        self.address, words = self.tables.address, self.tables.words
        self._stated = choose_tokenizer(sides, words.fingerprint, file.file.uri)
        tokenizer = self._stated or Tokenizer("whitespace")
        if words.spellings is None:
            codec: Codec = UnspelledCodec(tokenizer, UnspelledVocabulary(self.tables))
        else:
            codec = Codec(tokenizer, words.vocabulary())
        super().__init__(len(file.header.counts), codec)
        self.ngrams = [len(words.hashes), *file.header.counts[1:]]
        self._successors = Successors(self.address, len(self.vocabulary), self.ngrams[1])
        self._never_next = np.append(words.shadowed(), self._bos)

    @classmethod
    def open(cls, stored: Stored) -> "ProbingModel":
        """Open a folder that holds a probing file."""
        stored.facts(NgramFacts)
        file = stored.data / MODEL_FILE
        model = cls(BinaryFile(file), read_sides(file, None))
        model.stored = stored
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reopening(self.open)

    @property
    def safety_folder(self) -> Stored | None:
        is_needed = "stored" in vars(self) or support_file(self.file.file).exists()
        return self.stored if is_needed else None

    @cached_property
    def stored(self) -> Stored:  # type: ignore[override]
        """A temporary folder that links to the file, for work that needs a model's manifest.

        Its checksum reads the whole file, so it is made only when it is asked for.
        """
        return temporary(self._link)

    def _link(self, out: Folder) -> Stored:
        files = {MODEL_FILE: entry_of(self.file.content)}
        origins = Origins(files=[whole_file(self.file.file, files[MODEL_FILE], "kenlm")])
        settings = {"tokenizer": self._stated and self._stated.fingerprint}
        inputs = {"kenlm": files[MODEL_FILE]} | support_inputs(self.file.file)
        with Output(out, KIND, settings, inputs, origins=origins) as output:
            if self.file.is_in_place:
                os.makedirs(output.data.uri)
                os.symlink(os.path.realpath(self.file.file.uri), output.data.path(MODEL_FILE))
            else:
                output.data.write_bytes(MODEL_FILE, self.file.content)
            if self._stated:
                side = json.dumps(notes_of(self._stated, self.tables.words.fingerprint)).encode()
                files[_SIDE_FILE] = output.data.write_bytes(_SIDE_FILE, side)
            if self.file.header.has_words:
                files |= import_support(self.file.file, self.vocabulary, self.ngrams, output.data)
            info: dict[str, Any] = {"order": self.order, "ngrams": self.ngrams, "smoothing": None}
            info |= {"kenlm_form": FORM_NAMES[self.file.header.form]}
            info |= {"tokenizer_is_assumed": self.tokenizer_is_assumed}
            return output.commit(files, info | layout.described(self.codec))

    @property
    def tokenizer_is_assumed(self) -> bool:
        return self._stated is None

    def __repr__(self) -> str:
        words = f"{len(self.vocabulary):,} tokens ({self.codec.tokenizer})"
        return f"<{self._summary()} of {words} in {self.file.file}>"

    def cannot_list(self, purpose: str) -> UserError:
        """Return the error for work that needs the n-grams themselves."""
        held = "its n-grams" if self.file.header.has_words else "its words and n-grams"
        return UserError(
            f"{self.file.file} holds only hashes of {held}, as KenLM's "
            f"{'probing files' if self.file.header.has_words else 'files from build_binary -v'} "
            f"do, so it cannot be {purpose}; give the ARPA file that it was built from, or a trie "
            "with its words."
        )

    def _withhold(self, support: Support) -> None:
        super()._withhold(support)
        for name in ("unigrams", "_likeliest"):
            vars(self).pop(name, None)

    @cached_property
    def unigrams(self) -> Logprobs:  # type: ignore[override]
        ids = np.arange(len(self.vocabulary), dtype=np.uint32)
        logprobs = self.score_next(np.zeros(0, np.uint32), ids)
        logprobs[self._never_next] = -np.inf
        return frozen(logprobs)

    @cached_property
    def _likeliest(self) -> Ids:
        """All ids, by falling unigram probability."""
        return np.argsort(-self.unigrams, kind="stable").astype(np.uint32)

    def _listed(self, state: State) -> tuple[Ids, Logprobs, float, bool]:
        """Any longer n-gram ends with a listed bigram, so only those words need a lookup."""
        ids = self._successors.of(int(state[-1])) if len(state) else np.zeros(0, np.uint32)
        ids = ids[~np.isin(ids, self._never_next)]
        _, backoff = probing_lookup.reach(self.address, state, 0, len(state))
        return ids, self.score_next(state, ids), backoff, False

    def best_next(self, state: State, k: int, prefix: Among = "") -> tuple[Ids, Logprobs]:
        markers = [self.vocabulary.unk_id, self._eos, *self._never_next]
        if (ids := ranking.ids_among(self.vocabulary, prefix)) is None:
            listed, logprobs, _, _ = self._listed(state)
            depth = k + len(markers)
            others = self._likeliest[: depth + len(listed)]
            others = others[np.isin(others, listed, invert=True, kind="table")][:depth]
            ids = np.append(listed[ranking.best(logprobs, depth)], others)
        ids = np.sort(ids[~np.isin(ids, markers)])
        best = ranking.best(logprobs := self.score_next(state, ids), k)
        return ids[best], logprobs[best]

    def score_next(self, state: State, ids: Ids) -> Logprobs:
        logprobs = np.empty(len(ids), np.float32)
        probing_lookup.score_candidates(self.address, state, ids, logprobs, self._withheld)
        return logprobs

    def word_scorer(self) -> Callable[[Any, bytes, Any], tuple[float, int, bool]]:
        return bind(probing_lookup.step, [self.address], [NO_HISTORY, b"", NO_HISTORY])

    def sentence_scorer(self) -> Callable[[bytes, bool, bool], float]:
        known = [self.address, self._bos, self._eos]
        return bind(probing_scoring.sentence, known, [b"", True, True])
