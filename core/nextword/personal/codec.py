"""A codec that also knows the words which one user has added."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nextword.text.codec import NATS_PER_BYTE, Codec, Encoded
from nextword.text.vocabulary import EOS, MARKERS
from nextword.text.vocabulary.extended import ExtendedVocabulary


@dataclass(frozen=True)
class PersonalCodec(Codec):
    vocabulary: ExtendedVocabulary

    def encode(self, lines: Sequence[str], eos: bool = True, *, spell_unk: bool = False) -> Encoded:
        encoded, words = super().encode(lines, eos, spell_unk=spell_unk), self.vocabulary
        if words.added:
            places = np.flatnonzero(encoded.ids == words.unk_id)
            for row in np.unique(np.searchsorted(encoded.offsets, places, "right") - 1).tolist():
                tokens = enumerate(self.tokenizer.tokenize(lines[row]), encoded.offsets[row])
                for place, token in tokens:
                    if word := words.added.get(token):
                        encoded.ids[place] = word
                        encoded.spelling_nats[row] -= (len(token.encode()) + 1) * NATS_PER_BYTE
        return encoded

    def adding(self, line: str) -> list[int]:
        """Return a sentence's ids, between two `</s>`, adding the words that are new."""
        words = self.vocabulary
        ids = super().encode([line]).ids.tolist()
        if words.unk_id in ids:
            for place, token in enumerate([*self.tokenizer.tokenize(line), EOS]):
                is_new = ids[place] == words.unk_id and token not in MARKERS
                if is_new and token != words[words.unk_id]:
                    ids[place] = words.add(token)
        return [words.eos_id, *ids]
