"""The codec of a file from `build_binary -v`, which has the hashes of its words and no spellings.

Text can be turned into ids, so it can be scored. Whatever needs a word's spelling is refused.
"""

from typing import Any, NoReturn

import numpy as np
import xxhash

from nextword.errors import UserError
from nextword.jit.byte_ops import Bytes, view
from nextword.ngram.binary.probing_tables import ProbingTables
from nextword.ngram.binary.words import hashes_of
from nextword.text.codec import Codec, Encoded
from nextword.text.vocabulary import BOS, EOS, UNK, Vocabulary, Words, marker_table
from nextword.text.vocabulary.spellings import Spellings
from nextword.text.vocabulary.word_table import Ids


class UnspelledVocabulary(Vocabulary):
    has_spellings = False

    def __init__(self, tables: ProbingTables) -> None:
        self._tables, self.unk_id = tables, 0
        self.bos_id, self.eos_id = self.lookup([BOS, EOS]).tolist()
        self.fingerprint = xxhash.xxh3_64_hexdigest(tables.words.hashes.data)

    def __len__(self) -> int:
        return len(self._tables.words.hashes)

    def __getitem__(self, index: Any) -> Any:
        markers = {self.unk_id: UNK, self.bos_id: BOS, self.eos_id: EOS}
        return self._refuse() if isinstance(index, slice) else markers.get(index) or self._refuse()

    def lookup(self, words: Words, default: int | None = None) -> Ids:
        hashes = hashes_of(Spellings.of(words))
        ids = self._tables.ids_of(hashes)
        ids[(ids == 0) & (hashes != hashes_of(Spellings.of([UNK])))] = default or 0
        return ids

    def _refuse(self) -> NoReturn:
        raise UserError(
            f"{self._tables.file.file} was built without its words (build_binary -v), so it can "
            "only score a given text; give the ARPA file, or a binary file that has its words."
        )

    require_spellings = _refuse
    table = spellings = _by_spelling = property(_refuse)


class UnspelledCodec(Codec):
    def encode_text(
        self, text: bytes | Bytes, count: int, eos: bool = True, *, spell_unk: bool = False
    ) -> Encoded:
        """Encode with a vocabulary of just the known words of these lines, and renumber."""
        tidied = self.tokenizer.tidy(text, True, np.empty(count, np.int64))
        table = marker_table()
        table.add_text(view(self.tokenizer.separate(tidied)), False)
        words = Spellings.in_table(table)
        ids = self.vocabulary.lookup(words)
        known = np.append(0, np.flatnonzero(ids))
        codec = Codec(self.tokenizer, Vocabulary.from_words(words.take(known), UNK))
        encoded = codec.encode_text(text, count, eos, spell_unk=spell_unk)
        return encoded._replace(ids=ids[known][encoded.ids])
