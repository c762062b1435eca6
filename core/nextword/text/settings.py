"""How files are read as text. Every command that reads text takes these."""

import codecs
from dataclasses import dataclass
from typing import Literal

from nextword.errors import UserError
from nextword.settings import setting

MAX_LINE_BYTES = 1 << 30

Format = Literal["text", "jsonl", "csv", "tsv", "tsv-unquoted", "parquet", "arrow"]


@dataclass(frozen=True, kw_only=True)
class ReadSettings:
    encoding: str = setting("utf-8", "the encoding of the files", metavar="NAME")
    format: Format | None = setting(None, "default: by each file's name and first bytes")
    text_field: str | None = setting(None, "the column or key that holds the text", metavar="NAME")
    skip_bad_lines: bool = setting(False, "skip and count lines that cannot be decoded or parsed")
    keep_empty_lines: bool = setting(False, "count a blank line as a sentence")
    split_sentences: bool = setting(False, "split each line into its sentences")

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding)
            codecs.getincrementaldecoder(self.encoding)("backslashreplace").decode(b"", True)
        except (LookupError, ValueError):
            raise UserError(
                f"encoding={self.encoding} is unknown; give one such as cp1252 or gb18030."
            ) from None
