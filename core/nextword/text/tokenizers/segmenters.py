"""The tokenizers that libraries supply: SentencePiece, Hugging Face's `tokenizers` and jieba."""

import io
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import chain, compress, filterfalse, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.jit.byte_ops import NEWLINE, SPACE, Bytes, view
from nextword.storage.folder import damaged
from nextword.text.tokenizers.lazy_jieba import LazyJieba
from nextword.text.vocabulary import EOS, MARKERS, UNK, Vocabulary, marker_table
from nextword.text.vocabulary.spellings import Spellings

_MARKER = re.compile(r"(<unk>|</?s>)")
_BLANKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u200b]+")
_BLANK = re.compile(r"\s")
_ESCAPED = re.compile(r"<U\+([0-9A-F]{4})>")
_LONGEST_CALL = 20_000  # characters: the libraries' memory grows with the length of a line
_BATCH_LINES = 2_000
_LEAST_WORDWISE = 1 << 14  # characters: in a longer text, segment each distinct word only once
_SPACE_PIECE = "▁"
# The steps of a tokenizer.json that treat each space-separated word on its own.
_WORDWISE_SPLITTERS = ("Whitespace", "WhitespaceSplit", "BertPreTokenizer")
_WORDWISE_NORMALIZERS = (
    "BertNormalizer",
    "Lowercase",
    "StripAccents",
    "NFC",
    "NFD",
    "NFKC",
    "NFKD",
)


def _escape(piece: str) -> str:
    """Write white space as <U+0020> and the like, since no token may contain any."""
    return _BLANK.sub(lambda blank: f"<U+{ord(blank[0]):04X}>", piece)


def _unescape(token: str) -> str:
    return _ESCAPED.sub(lambda escaped: chr(int(escaped[1], 16)), token)


def _bounded(line: str) -> Iterator[str]:
    """Split a line into spans of at most `_LONGEST_CALL` characters, before a space if possible."""
    start = 0
    while len(line) - start > _LONGEST_CALL:
        end = line.rfind(" ", start + 1, start + _LONGEST_CALL)
        end = start + _LONGEST_CALL if end < 0 else end
        yield line[start:end]
        start = end
    yield line[start:]


class Segmenter(ABC):
    @abstractmethod
    def segment(self, texts: list[str]) -> Iterable[Iterable[str]]:
        """Return each text's pieces. An unknown piece is spelled as in the text."""

    def is_wordwise(self, text: str) -> bool:
        """Whether each word between spaces is sure to get the pieces that it would get alone."""
        return False

    def separate(self, tidy: Bytes) -> Bytes:
        """Return the same lines with spaces between their pieces."""
        text = str(tidy.data, "utf-8")
        if len(text) < _LEAST_WORDWISE or not self.is_wordwise(text):
            return view(self._joined(text.split("\n")))
        table = marker_table()
        ids = table.add_text(tidy, keep_empty_lines=True)
        words = Spellings(*table.arrays()[2:]).to_arrow().to_pylist()
        words[words.index(EOS)] = ""
        pieces = np.frombuffer(bytearray(self._joined(words) + b"\n"), np.uint8)
        ends = np.flatnonzero(pieces == NEWLINE)
        pieces[np.delete(ends, MARKERS.index(EOS))] = SPACE
        return Spellings(np.append(0, ends + 1), pieces).take(ids).text

    def _joined(self, lines: list[str]) -> bytes:
        batches = (lines[at : at + _BATCH_LINES] for at in range(0, len(lines), _BATCH_LINES))
        separated = chain.from_iterable(map(self._separate_lines, batches))
        return "\n".join(map(_escape, separated)).replace("\0", " ").encode()

    def _separate_lines(self, lines: list[str]) -> Iterable[str]:
        """Return each line's pieces, joined by NUL."""
        if max(map(len, lines)) <= _LONGEST_CALL and not _MARKER.search("\n".join(lines)):
            return map("\0".join, self.segment([line.rstrip(" ") for line in lines]))
        # A marker within a line is the unknown word, whatever the library would make of it.
        layout = [
            [list(_bounded(span.rstrip(" "))) for span in _MARKER.split(line)[::2]]
            for line in lines
        ]
        stretches = [stretch for spans in layout for span in spans for stretch in span]
        pieces = ("\0".join(found) for found in self.segment(stretches))
        return (
            f"\0{UNK}\0".join("\0".join(islice(pieces, len(span))) for span in spans)
            for spans in layout
        )


class Subwords(Segmenter):
    @abstractmethod
    def join(self, tokens: Sequence[str]) -> str: ...

    @abstractmethod
    def vocabulary(self) -> Vocabulary:
        """Return the pieces, with the model's own ids."""


class SentencePiece(Subwords):
    def __init__(self, model: bytes, is_ours: bool) -> None:
        import sentencepiece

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

    def is_wordwise(self, text: str) -> bool:
        return self._merges_within_words and _SPACE_PIECE not in text

    def segment(self, texts: list[str]) -> Iterable[Iterable[str]]:
        if self._is_ours:
            texts = [_BLANKS.sub(" ", text) if not text.isprintable() else text for text in texts]
        return self._encode(texts, str)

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
        text = self._processor.decode_pieces(list(map(_unescape, tokens))) if tokens else ""
        return text.replace(" ⁇ ", f" {UNK}")

    def vocabulary(self) -> Vocabulary:
        unknown = self._pieces[self.unk_id]
        return Vocabulary.from_words(map(_escape, self._pieces), unknown)


class HuggingFace(Subwords):
    def __init__(self, model: bytes) -> None:
        import tokenizers

        try:
            fields = json.loads(model) | {"padding": None, "truncation": None}
            inner = fields["model"]
            if inner.get("dropout"):  # BPE dropout would segment a text differently each time
                inner["dropout"] = None
            read: Any = tokenizers.Tokenizer.from_str(json.dumps(fields))
            # transformers needs tokenizers 0.23, which has neither `compile` nor `decode_tokens`.
            self._tokenizer = read.compile() if hasattr(read, "compile") else read
            self._unknown = inner.get("unk_token")
            if inner.get("unk_id") is not None:
                self._unknown = self._tokenizer.id_to_token(inner["unk_id"])
            normalizer = fields.get("normalizer")
            steps = normalizer.get("normalizers", [normalizer]) if normalizer else []
            self._is_wordwise = (
                (fields.get("pre_tokenizer") or {}).get("type") in _WORDWISE_SPLITTERS
                and all(step.get("type") in _WORDWISE_NORMALIZERS for step in steps)
                and not any(_BLANK.search(t["content"]) for t in fields.get("added_tokens") or ())
            )
        except Exception as error:  # the library raises nothing narrower
            raise UserError(
                f"not a tokenizer.json that tokenizers {tokenizers.__version__} can read ({error})."
            ) from None

    def is_wordwise(self, text: str) -> bool:
        return self._is_wordwise

    def _pieces(self, texts: list[str]) -> Iterator[list[str]]:
        try:
            encodings = self._tokenizer.encode_batch(texts, add_special_tokens=False)
        except Exception as error:
            raise UserError(f"The tokenizer.json fails on this text ({error}); mend it.") from None
        if hasattr(self._tokenizer, "decode_tokens"):
            return map(self._tokenizer.decode_tokens, encodings)
        return (list(map(self._tokenizer.id_to_token, each.ids)) for each in encodings)

    def segment(self, texts: list[str]) -> Iterable[Iterable[str]]:
        return map(self._spelled, texts, self._pieces(texts))

    def _spelled(self, text: str, pieces: list[str]) -> list[str]:
        """Spell an unknown piece as its whole word, as the library does not say what it covers."""
        if self._unknown not in pieces:
            return pieces
        words, spellings = text.split(), []
        for word, its_pieces in zip(words, self._pieces(words), strict=True):
            if count := its_pieces.count(self._unknown):
                is_listed = self._tokenizer.token_to_id(word) is not None
                spellings += [self._unknown if is_listed else word, *[self._unknown] * (count - 1)]
        found = iter(spellings)
        return [next(found, piece) if piece == self._unknown else piece for piece in pieces]

    def join(self, tokens: Sequence[str]) -> str:
        ids = (self._tokenizer.token_to_id(_unescape(token)) for token in tokens)
        known = [found for found in ids if found is not None]
        return self._tokenizer.decode(known, skip_special_tokens=False)

    def vocabulary(self) -> Vocabulary:
        pieces = {found: _escape(piece) for piece, found in self._tokenizer.get_vocab().items()}
        size = max(pieces, default=-1) + 1
        if size > 2 * len(pieces) + 1000:
            raise UserError(f"The tokenizer has {len(pieces):,} ids up to {size:,}; renumber them.")
        words = (pieces.get(found) or f"<unused-{found}>" for found in range(size))
        return Vocabulary.from_words(words, self._unknown)


class Jieba(Segmenter):
    def __init__(self, user_dictionary: bytes) -> None:
        self._cutter = LazyJieba(user_dictionary)

    def segment(self, texts: list[str]) -> Iterable[Iterable[str]]:
        cut = self._cutter.ready_for("".join(texts)).cut
        return (filter(str.strip, cut(_BLANKS.sub(" ", text))) for text in texts)


open_jieba = lru_cache(maxsize=2)(Jieba)


@lru_cache(maxsize=4)
def open_subwords(name: str, model: bytes) -> Subwords:
    if name == "huggingface":
        return HuggingFace(model)
    return SentencePiece(model, is_ours=name != "sentencepiece")


def train_subwords(kind: str, lines: Iterable[str], size: int) -> bytes:
    """Train a SentencePiece model of `size` pieces, or fewer if the text cannot fill them."""
    import sentencepiece

    spans = (span for line in lines for span in _MARKER.split(_BLANKS.sub(" ", line))[::2])
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=chain.from_iterable(map(_bounded, spans)),
            model_writer=model,
            model_type=kind,
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=0.9999,
            normalization_rule_name="identity",
            max_sentence_length=4 * _LONGEST_CALL,
            num_threads=4,  # fixed, as the model depends on it
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        needed = re.search(r"required_chars\. \d+ vs (\d+)", str(error))
        remedy = f"give --subwords {needed[1]} or more" if needed else "give more text"
        raise UserError(f"Cannot train {size:,} {kind} subwords on this text; {remedy}.") from None
    return model.getvalue()
