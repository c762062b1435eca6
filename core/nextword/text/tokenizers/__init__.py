"""Tokenizers by name. Each turns lines into the same lines with spaces between their tokens."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from nextword.errors import UserError, unknown_name
from nextword.jit.byte_ops import Bytes, view
from nextword.storage.folder import Folder, read_file
from nextword.storage.manifest import fingerprint_of
from nextword.text.tokenizers import icu_words
from nextword.text.tokenizers.apostrophes import unify_apostrophes
from nextword.text.tokenizers.characters import RULES, compose, normalized
from nextword.text.tokenizers.joining import join_characters, join_words
from nextword.text.tokenizers.rewriting import Alphabet, Replacer, to_lower, to_upper
from nextword.text.tokenizers.splitting import split_characters, split_words
from nextword.text.tokenizers.tidying import tidy
from nextword.text.vocabulary.spellings import to_utf8

if TYPE_CHECKING:
    from nextword.text.tokenizers.segmenters import Subwords

BUILT_IN = ("word", "whitespace", "char")
TRAINED = ("bpe", "unigram")
PRETOKENIZED = "pretokenized"  # never stored; splits like whitespace, and normalises like word
_WHOLE_WORDS = (*BUILT_IN, "jieba", "icu")
_KINDS = (*_WHOLE_WORDS, *TRAINED, "sentencepiece", "huggingface")
_AS_GIVEN = ("whitespace", "sentencepiece", "huggingface")  # no rule of ours cuts their tokens
_LATER_FIELDS = ("uppercase", "alphabet", "replacements", "split_sentences")  # not in release 0.1
_SPECIFICATION = re.compile(
    r"(.*?)(?:@([12]))?((?:,(?:lowercase|uppercase|nfkc|split-sentences))*)\Z", re.DOTALL
)


@dataclass(frozen=True)
class Tokenizer:
    """How a model normalises text and cuts it into tokens.

    `model` is a SentencePiece model, a `tokenizer.json`, jieba's user dictionary, or the version of
    ICU. `rules` is the version of our own rules, which a stored tokenizer keeps for ever.
    """

    name: str = "word"
    lowercase: bool = False
    nfkc: bool = False
    model: bytes = b""
    uppercase: bool = False
    alphabet: str = ""  # the characters that words may have, sorted; empty for any
    replacements: tuple[tuple[str, str], ...] = ()  # sorted
    split_sentences: bool = False  # whether a context or a scored line may hold several
    rules: int = RULES

    def __post_init__(self) -> None:
        if self.lowercase and self.uppercase:
            raise UserError("Text cannot be in both cases; give --lowercase or --uppercase.")
        if self._is_as_given:  # every version treats it alike, so all must compare equal
            object.__setattr__(self, "rules", 1)

    def __repr__(self) -> str:
        return f"<Tokenizer {self}>"

    def __str__(self) -> str:
        options = {
            "lower case": self.lowercase,
            "upper case": self.uppercase,
            "NFKC": self.nfkc,
            f"an alphabet of {len(self.alphabet):,}": self.alphabet,
            f"a table of {len(self.replacements):,} replacements": self.replacements,
            "split into sentences": self.split_sentences,
            f"ICU {self.model[:8].decode(errors='replace')}": self.name == "icu",
        }
        return ", ".join([self.versioned_name, *filter(options.get, options)])

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizer, tuple(getattr(self, field.name) for field in fields(self))

    @property
    def versioned_name(self) -> str:
        """The name that `make_tokenizer` takes: `word`, or `word@1` for the earlier rules."""
        is_current = self.rules == RULES or self._is_as_given
        return self.name if is_current else f"{self.name}@{self.rules}"

    def to_dict(self) -> dict[str, Any]:
        """Release 0.1 ignores unknown fields. It refuses an unknown name, such as `word@2`."""
        later = {name: getattr(self, name) for name in _LATER_FIELDS if getattr(self, name)}
        name = f"{self.name}@{self.rules}" if later or self.rules > 1 else self.name
        model = base64.b64encode(self.model).decode()
        return {
            "name": name,
            "lowercase": self.lowercase,
            "nfkc": self.nfkc,
            "model": model,
        } | later

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Tokenizer":
        try:
            name, _, rules = stored["name"].partition("@")
            tokenizer = cls(
                name,
                bool(stored["lowercase"]),
                bool(stored["nfkc"]),
                base64.b64decode(stored["model"], validate=True),
                bool(stored.get("uppercase")),
                "".join(stored.get("alphabet", "")),
                tuple((old + "", new + "") for old, new in stored.get("replacements", ())),
                bool(stored.get("split_sentences")),
                int(rules or 1),
            )
        except (AttributeError, LookupError, TypeError, ValueError):
            raise UserError("The stored tokenizer is damaged; restore it from a copy.") from None
        if name not in _KINDS or not 1 <= int(rules or 1) <= RULES:
            raise UserError(f"This release has no tokenizer {stored['name']!r}; upgrade nextword.")
        return tokenizer

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint_of(self.to_dict())

    @cached_property
    def subwords(self) -> "Subwords":
        return _open_segmenter(self.name, self.model)

    @property
    def is_subword(self) -> bool:
        """Whether it brings its own vocabulary."""
        return self.name not in _WHOLE_WORDS

    @property
    def _is_as_given(self) -> bool:
        return self.name in _AS_GIVEN and not self._rewrites

    @cached_property
    def _rewrites(self) -> bool:
        return bool(self.lowercase or self.uppercase or self.alphabet or self.replacements)

    @cached_property
    def _unifies_apostrophes(self) -> bool:
        return self.rules > 1 and bool(self.name != "whitespace" or self.alphabet)

    def tidy(
        self,
        text: bytes | Bytes,
        keep_empty_lines: bool = True,
        line_bytes: NDArray[np.int64] | None = None,
    ) -> Bytes:
        """Apply the rules of `tidying`, and NFC unless this is the whitespace tokenizer."""
        is_raw = self.name != "whitespace"
        return tidy(
            compose(text, self.rules) if is_raw else text, keep_empty_lines, is_raw, line_bytes
        )

    def normalize(self, text: str) -> str:
        """The spelling that tokens would have: for a partly typed word, say."""
        spelled = self._rewritten(self._cased(self._unified(text)))
        return spelled.strip(" ") if self.alphabet or self.replacements else spelled

    def _unified(self, text: str) -> str:
        if text.isascii() or not self._unifies_apostrophes:
            return text
        return str(unify_apostrophes(view(to_utf8(text))).data, "utf-8")

    def _cased(self, text: str) -> str:
        """Apply Unicode's normal form, and the model's case."""
        if not text.isascii() and (self.nfkc or self.name != "whitespace" or self.alphabet):
            normalize = partial(normalized, "NFKC" if self.nfkc else "NFC")
            text = "\n".join(map(normalize, text.split("\n")))
        if self.lowercase:
            return text.lower() if self.rules == 1 else to_lower(text)
        return to_upper(text) if self.uppercase else text

    def _rewritten(self, text: str) -> str:
        text = self._replacer.apply(text) if self.replacements else text
        return self._alphabet.apply(text) if self.alphabet else text

    @cached_property
    def _replacer(self) -> Replacer:
        pairs = ([self._cased(self._unified(side)) for side in pair] for pair in self.replacements)
        return Replacer(dict(pairs))

    @cached_property
    def _alphabet(self) -> Alphabet:
        return Alphabet(self.alphabet)

    def separate(self, text: Bytes) -> Bytes:
        """A tidy text's lines, with at least one space between their tokens."""
        if self._unifies_apostrophes:
            text = unify_apostrophes(text)
        if self._rewrites or self.nfkc:
            spelled = self._rewritten(self._cased(str(text.data, "utf-8"))).encode()
            is_respaced = self.alphabet or self.replacements
            text = tidy(spelled, True, False) if is_respaced else view(spelled)
        if self.name in ("whitespace", PRETOKENIZED):
            return text
        if self.name == "word":
            return split_words(text, self.rules)
        if self.name == "icu":
            return split_words(icu_words.separate(text, self.model), RULES, keeps_runs=True)
        if self.name == "char":
            return split_characters(text, self.rules)
        segmenter = self.subwords if self.is_subword else _open_segmenter(self.name, self.model)
        return segmenter.separate(text)

    def tokenize(self, line: str) -> list[str]:
        """A line's tokens as they are spelled, known to a vocabulary or not."""
        text = self.separate(self.tidy(to_utf8(line.replace("\n", " ")) + b"\n"))
        return list(filter(None, str(text[:-1].data, "utf-8").split(" ")))

    def join(self, tokens: Sequence[str]) -> str:
        """Text that reads as a person would write these tokens."""
        if self.name == "whitespace":
            return " ".join(tokens)
        if self.name == "char":
            return join_characters(tokens)
        return self.subwords.join(tokens) if self.is_subword else join_words(tokens, self.rules)


@lru_cache(maxsize=4)
def _open_segmenter(name: str, model: bytes) -> Any:
    """Import only the library that this tokenizer needs."""
    if name == "jieba":
        from nextword.text.tokenizers.segmenters.lazy_jieba import LazyJieba

        return LazyJieba(model)
    if name == "huggingface":
        from nextword.text.tokenizers.segmenters.hugging_face import HuggingFace

        return HuggingFace(model)
    from nextword.text.tokenizers.segmenters.sentence_piece import SentencePiece

    return SentencePiece(model, is_ours=name != "sentencepiece")


def make_tokenizer(specification: str, *, may_train: bool = False, **options: Any) -> Tokenizer:
    """By name, or by the path of a SentencePiece model or a `tokenizer.json`.

    The rules' version and options may follow, as in `word@1` and `word,lowercase`. `options` are
    fields of `Tokenizer`. With `may_train`, `bpe` and `unigram` are returned without a model.
    """
    name, rules, listed = _SPECIFICATION.findall(specification)[0]
    options |= dict.fromkeys(listed.replace("-", "_").split(",")[1:], True)
    options["rules"] = int(rules or RULES)
    if name == "icu":
        options |= {"model": icu_words.version(), "rules": RULES}
    if name in _WHOLE_WORDS or (may_train and name in TRAINED):
        return Tokenizer(name, **options)
    if name in TRAINED:
        raise UserError(
            f"The tokenizer {name!r} is trained by `nextword prepare`; here, give the path of a "
            "SentencePiece model."
        )
    if not set(name) & set("./\\") and not Folder.at(name).exists():
        raise unknown_name("tokenizer", name, (*_WHOLE_WORDS, *TRAINED))
    model = read_file(name, "tokenizer").removeprefix(b"\xef\xbb\xbf")
    is_json = name.lower().endswith(".json") or model.startswith(b"{")
    tokenizer = Tokenizer("huggingface" if is_json else "sentencepiece", model=model, **options)
    try:
        tokenizer.subwords  # noqa: B018 (opens the model)
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    return tokenizer
