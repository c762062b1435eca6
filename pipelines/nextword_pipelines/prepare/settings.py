"""The options of `prepare`."""

from dataclasses import dataclass
from typing import Literal

from nextword.errors import UserError
from nextword.settings import setting
from nextword.text.settings import ReadSettings


@dataclass(frozen=True, kw_only=True)
class PrepareSettings(ReadSettings):
    tokenizer: str | None = setting(
        None,
        "word (the default), whitespace, char, bpe, unigram, jieba, or the path of a "
        "SentencePiece model or a tokenizer.json",
        metavar="T",
    )
    lowercase: bool = setting(False, "lower-case the text, and later the model's queries")
    nfkc: bool = setting(False, "normalise to NFKC, which folds full-width forms and ligatures")
    subwords: int = setting(8000, "the most pieces that bpe or unigram learns", metavar="N")
    user_dictionary: str | None = setting(None, "more words for jieba", metavar="FILE")
    pretokenized: bool = setting(
        False, "split the corpus at white space, and keep the tokenizer for raw queries"
    )
    vocabulary: str | None = setting(
        None, "a list of words, whose order gives their ids; others are unknown", metavar="FILE"
    )
    like: str | None = setting(
        None, "reuse the tokenizer and ids of a model or dataset", metavar="MODEL"
    )
    valid: str | None = setting(None, "the validation text", metavar="FILE")
    test: str | None = setting(None, "the test text", metavar="FILE")
    hold_out: Literal["auto", "missing", "none"] = setting(
        "auto",
        "auto: set blocks aside if no held-out text is given; missing: set them aside for each "
        "split that is not given; none: train on all of CORPUS, whatever its files are called",
    )
    dedupe: bool = setting(False, "keep only the first of the same lines in the training text")
    exclude: str | None = setting(None, "lines to keep out of the training text", metavar="FILE")
    chunk_bytes: int | None = setting(
        None, "text per task (default: 1 to 16 MiB, by the corpus's size)", metavar="N"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.like:
            for name in ("tokenizer", "lowercase", "nfkc", "user_dictionary", "vocabulary"):
                if getattr(self, name):
                    flag = name.replace("_", "-")
                    raise UserError(f"--like brings its own tokenizer and ids; leave out --{flag}.")
        if self.user_dictionary and self.tokenizer != "jieba":
            raise UserError("--user-dictionary is for jieba; add --tokenizer jieba.")
        if self.pretokenized and self.tokenizer in ("bpe", "unigram"):
            raise UserError(f"{self.tokenizer} is trained on raw text; leave out --pretokenized.")
        if not 4 <= self.subwords <= 10_000_000:
            raise UserError(f"subwords={self.subwords}; give a number from 4 to 10000000.")
        if self.chunk_bytes is not None and not 256 <= self.chunk_bytes <= 1 << 28:
            raise UserError(f"chunk_bytes={self.chunk_bytes}; give one from 256 to {1 << 28}.")
