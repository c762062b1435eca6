"""A user's `tokenizer.json`, which Hugging Face's `tokenizers` runs."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any

import tokenizers

from nextword.errors import UserError
from nextword.text.tokenizers.segmenters import Subwords, escape, unescape
from nextword.text.vocabulary import Vocabulary

Step = dict[str, Any]  # a normaliser or a pre-tokenizer, as the file describes it

# These normalisers look at no character across a space. The first five also delete nothing.
_KEEPING = ("Lowercase", "NFC", "NFD", "NFKC", "NFKD")
_LOCAL = (*_KEEPING, "BertNormalizer", "StripAccents", "Precompiled")
_DROPPING_SPACES = ("Whitespace", "WhitespaceSplit", "BertPreTokenizer")
# No match of these patterns spans a space that follows a word, or depends on what lies across it.
_WORD_PATTERNS = [
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
    + digits
    + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    for digits in (r"\p{N}{1,3}", r"\p{N}")  # as in Llama 3, and in Qwen
]


def _steps(step: Step | None, key: str) -> list[Step]:
    if step and step.get("type") == "Sequence":
        return [inner for each in step[key] for inner in _steps(each, key)]
    return [step] if step else []


def _cuts_before_spaces(step: Step) -> bool:
    """Whether a pre-tokenizer starts a pre-token at every space that follows a word."""
    if step["type"] == "Split":
        is_isolating = step["behavior"] == "Isolated" and not step.get("invert")
        return is_isolating and step["pattern"].get("Regex") in _WORD_PATTERNS
    switch = {"ByteLevel": "use_regex", "Metaspace": "split"}.get(step["type"])
    return bool(switch and step.get(switch, True))


def _word_rules(fields: Step) -> tuple[bool, bool]:
    """Return whether each word is cut apart from its neighbours, and whether it keeps its space.

    Once a step has cut the text at the spaces, later steps and the model see one pre-token at a
    time. Whatever is not known to be safe is encoded a line at a time.
    """
    normalizers = {step.get("type") for step in _steps(fields.get("normalizer"), "normalizers")}
    steps = _steps(fields.get("pre_tokenizer"), "pretokenizers")
    steps, added = [s for s in steps if s["type"] != "Digits"], fields.get("added_tokens") or ()
    if (
        not steps
        or fields.get("piece_normalizer")
        or any(step.get("prepend_scheme") == "first" for step in steps[1:])
        or any(escape(token["content"]) != token["content"] for token in added)
    ):
        return False, False
    if steps[0]["type"] in _DROPPING_SPACES:
        return normalizers.issubset(_LOCAL), False
    is_local = normalizers.issubset(_KEEPING) and not any(token.get("rstrip") for token in added)
    return is_local and _cuts_before_spaces(steps[0]), True


class HuggingFace(Subwords):
    def __init__(self, model: bytes) -> None:
        super().__init__()
        try:
            fields = json.loads(text := model.decode())
            inner = fields["model"]
            # BPE dropout would segment a text differently each time.
            if inner.get("dropout") or fields.get("padding") or fields.get("truncation"):
                inner.pop("dropout", None)
                text = json.dumps(fields | {"padding": None, "truncation": None})
            read: Any = tokenizers.Tokenizer.from_str(text)
            # transformers needs tokenizers 0.23, which has no `compile`.
            self._tokenizer = read.compile() if hasattr(read, "compile") else read
            self._unknown: Any = inner.get("unk_token") or None
            if inner.get("unk_id") is not None:
                self._unknown = self._tokenizer.id_to_token(inner["unk_id"])
            self._is_wordwise, self.marks_spaces = _word_rules(fields)
        except Exception as error:  # the library raises nothing narrower
            raise UserError(
                f"not a tokenizer.json that tokenizers {tokenizers.__version__} can read ({error})."
            ) from None
        self._encode = getattr(self._tokenizer, "encode_batch_fast", self._tokenizer.encode_batch)
        self._unknown_id: Any = self._unknown and self._tokenizer.token_to_id(self._unknown)
        if self._is_wordwise and "Precompiled" in str(fields.get("normalizer")):
            # Such a table of characters could rewrite the space itself.
            together, first, second = self._ids(["a b", "a", "b"])
            self._is_wordwise = together == first + second

    def is_wordwise(self, text: bytes = b"") -> bool:
        return self._is_wordwise

    def _ids(self, texts: list[str]) -> Iterator[list[int]]:
        try:
            return map(attrgetter("ids"), self._encode(texts, add_special_tokens=False))
        except Exception as error:
            raise UserError(f"The tokenizer.json fails on this text ({error}); mend it.") from None

    def segment(self, texts: list[str]) -> Iterable[str]:
        spelling, unknown = self._spellings.__getitem__, self._unknown_id
        return [
            self._with_unknown(text, ids)
            if unknown is not None and unknown in ids
            else " ".join(map(spelling, ids))
            for text, ids in zip(texts, self._ids(texts), strict=True)
        ]

    def _with_unknown(self, text: str, ids: list[int]) -> str:
        """Spell an unknown piece as its whole word, as the library does not say what it covers."""
        words, spellings, unknown = text.split(), list[str](), escape(self._unknown)
        for word, own in zip(words, [ids] if words == [text] else self._ids(words), strict=True):
            if count := own.count(self._unknown_id):
                is_listed = self._tokenizer.token_to_id(word) is not None
                spellings += [unknown if is_listed else word, *[unknown] * (count - 1)]
        found = iter(spellings)
        return " ".join(
            next(found, unknown) if piece == self._unknown_id else self._spellings[piece]
            for piece in ids
        )

    def join(self, tokens: Sequence[str]) -> str:
        ids = (self._tokenizer.token_to_id(unescape(token)) for token in tokens)
        known = [found for found in ids if found is not None]
        return self._tokenizer.decode(known, skip_special_tokens=False)

    @cached_property
    def _spellings(self) -> list[str]:
        ids = self._tokenizer.get_vocab()
        size = max(ids.values(), default=-1) + 1
        if size > 2 * len(ids) + 1000:
            raise UserError(f"The tokenizer has {len(ids):,} ids up to {size:,}; renumber them.")
        pieces = dict(zip(ids.values(), map(escape, ids), strict=True))
        return [pieces.get(found) or f"<unused-{found}>" for found in range(size)]

    def vocabulary(self) -> Vocabulary:
        return Vocabulary.from_words(self._spellings, self._unknown)
