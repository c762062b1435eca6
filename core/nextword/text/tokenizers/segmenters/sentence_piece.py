"""SentencePiece models: a user's own, and those that `prepare` trains."""

import io
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, compress, filterfalse
from typing import Any

import numpy as np
import sentencepiece
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.storage.folder import damaged
from nextword.text.tokenizers.segmenters import (
    BLANKS,
    LONGEST_CALL,
    MARKER,
    Subwords,
    bounded,
    escape,
    unescape,
)
from nextword.text.vocabulary import UNK, Vocabulary

_SPACE_PIECE = "▁"


class SentencePiece(Subwords):
    def __init__(self, model: bytes, is_ours: bool) -> None:
        super().__init__()
        self._is_ours = is_ours
        self._processor = sentencepiece.SentencePieceProcessor()
        try:
            self._processor.LoadFromSerializedProto(model)
            self._pieces = self._processor.id_to_piece([*range(self._processor.get_piece_size())])
        except (RuntimeError, OSError, ValueError):
            raise UserError(
                "not a SentencePiece model or a tokenizer.json; check the file."
            ) from None
        self.unk_id: int = self._processor.unk_id()

    @cached_property
    def _merges_within_words(self) -> bool:
        """Whether this is a BPE model that segments each word independently of the others.

        A unigram model never does: the rounding of the whole line's score breaks its ties.
        """
        from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

        model = ModelProto.FromString(self._processor.serialized_model_proto())
        trainer, normalizer = model.trainer_spec, model.normalizer_spec
        return (
            trainer.model_type == TrainerSpec.BPE
            and not trainer.treat_whitespace_as_suffix
            and normalizer.name in ("identity", "nfkc", "nmt_nfkc", "nfkc_cf", "nmt_nfkc_cf")
            and normalizer.add_dummy_prefix
            and normalizer.remove_extra_whitespaces
            and _SPACE_PIECE in self._pieces
            and not any(_SPACE_PIECE in piece[1:] or " " in piece for piece in self._pieces)
        )

    def is_wordwise(self, text: bytes = b"") -> bool:
        return self._merges_within_words and _SPACE_PIECE.encode() not in text

    def segment(self, texts: list[str]) -> Iterable[str]:
        if self._is_ours:
            texts = [BLANKS.sub(" ", text) if not text.isprintable() else text for text in texts]
        return map(_spaced, self._encode(texts, str))

    def _encode(self, texts: list[str], kind: Any) -> list[Any]:
        try:
            return self._processor.encode(texts, out_type=kind, num_threads=1)
        except (RuntimeError, UnicodeDecodeError):
            raise damaged("The SentencePiece model") from None

    def number(self, texts: list[str]) -> tuple[NDArray[np.int64], NDArray[np.int64], list[str]]:
        """Return the texts' ids, each followed by -1, then their offsets and the unknown pieces.

        Asking for spellings takes half as long again as asking for ids. So where unknown pieces
        are few, only the stretches around characters without a piece are spelled, as a first try.
        """
        found, end = self._encode(texts, self._quickest_output), np.full(1, -1)
        offsets, unknown = np.cumsum([0, *(len(own) + 1 for own in found)]), list[str]()
        ids = np.concatenate([part for own in found for part in (own, end) if len(part)])
        counts = np.diff(np.searchsorted(np.flatnonzero(ids == self.unk_id), offsets)).tolist()
        for text, count in compress(zip(texts, counts, strict=True), counts):
            runs = map(re.Match.span, self._uncovered.finditer(text))
            around = (text[start and start - 1 : end + 1] for start, end in runs)
            own = self._unknown_pieces(" ".join(around)) if 16 * count < len(text) else []
            unknown += own if len(own) == count else self._unknown_pieces(text)
        return ids, offsets, unknown

    @cached_property
    def _quickest_output(self) -> type | str:
        try:
            self._processor.encode("", out_type="numpy")
        except (RuntimeError, ValueError):  # an older release, which gives only lists
            return int
        return "numpy"

    def _unknown_pieces(self, text: str) -> list[str]:
        pieces = self._processor.encode(text, out_type=str)
        return list(filterfalse(self._listed.__contains__, pieces))

    @cached_property
    def _listed(self) -> set[str]:
        pieces, is_special = enumerate(self._pieces), self._processor.is_control
        return {piece for at, piece in pieces if at != self.unk_id and not is_special(at)}

    @cached_property
    def _uncovered(self) -> re.Pattern[str]:
        covered = re.escape("".join(piece for piece in self._pieces if len(piece) == 1))
        return re.compile(f"[^ {covered}][^ {covered}]*")  # faster to search for than with a plus

    def join(self, tokens: Sequence[str]) -> str:
        text = self._processor.decode_pieces(list(map(unescape, tokens))) if tokens else ""
        return text.replace(" ⁇ ", f" {UNK}")

    def vocabulary(self) -> Vocabulary:
        unknown = self._pieces[self.unk_id]
        return Vocabulary.from_words(map(escape, self._pieces), unknown)


def _spaced(pieces: list[str]) -> str:
    text = " ".join(pieces)
    is_plain = text.isprintable() and text.count(" ") < len(pieces)
    return text if is_plain else " ".join(map(escape, pieces))


def train_subwords(kind: str, lines: Iterable[str], size: int) -> bytes:
    """Train a SentencePiece model of `size` pieces, or fewer if the text cannot fill them."""
    spans = (span for line in lines for span in MARKER.split(BLANKS.sub(" ", line)))
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=chain.from_iterable(map(bounded, spans)),
            model_writer=model,
            model_type=kind,
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=0.9999,
            normalization_rule_name="identity",
            max_sentence_length=4 * LONGEST_CALL,
            num_threads=4,  # fixed, as the model depends on it
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        needed = re.search(r"required_chars\. \d+ vs (\d+)", str(error))
        remedy = f"give --subwords {needed[1]} or more" if needed else "give more text"
        raise UserError(f"Cannot train {size:,} {kind} subwords on this text; {remedy}.") from None
    return model.getvalue()
