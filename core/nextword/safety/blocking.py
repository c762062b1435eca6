"""Lists of blocked words, phrases and patterns, which match whatever the case and the accents."""

import fnmatch
import os
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce

from nextword.errors import UserError
from nextword.storage.folder import FileEntry, Folder, PathLike
from nextword.storage.manifest import Stored, fingerprint_of
from nextword.text.folding import APOSTROPHES, fold, without_accents
from nextword.text.tokenizers.properties import IN_SPACED_WORD, pattern

BLOCKED_FILE = "blocked.txt"

_EXPRESSION = re.compile(r"[\\[|^]|\.[*+]|^/.+/$")
_COMMENT = re.compile(r"(^|\s)# .*")
# Lines of a file that would block nothing, or the wrong thing, if they were taken as entries.
_ROW = re.compile(r"""\t|[^\W\d]"?\s*[,;，；、]|^["“'‘].+["”'’]$|^[-•]\s""")
_NUMBERED = re.compile(r"^\d+[.)]?\s|\s\d[\d.]*$")
_JSON = re.compile(r'[\[{]\s*("[^"]+"\s*[,:\]]|$)')
_UNIT = rf"{IN_SPACED_WORD}+(?:'(?![sS]\b){IN_SPACED_WORD}+)*|\S"


@lru_cache(maxsize=1 << 14)
def _units(text: str) -> tuple[str, ...]:
    """Cut folded text into words, and single characters of punctuation and of unspaced scripts."""
    return tuple(pattern(_UNIT).findall(fold(text)))


def without_phrase(text: str, phrase: str) -> str:
    """Return a text less each occurrence of a word or a phrase, whatever its case and accents."""
    if not (wanted := _units(phrase)) or wanted[0] not in fold(text):
        return text
    found, kept, at = list(pattern(_UNIT).finditer(text.translate(APOSTROPHES))), [], 0
    units = tuple(fold(match[0]) for match in found)
    for start in range(len(units)):
        if units[start : start + len(wanted)] == wanted:
            kept.append(text[at : max(found[start].start(), at)])
            at = found[start + len(wanted) - 1].end()
    return " ".join(" ".join([*kept, text[at:]]).split())


def is_expression(entry: str) -> bool:
    return bool(_EXPRESSION.search(entry))


class BlockList:
    """An entry is a word or a phrase, in which `*` stands for any characters of a word.

    One with `\\`, `[`, `|`, `^`, `.*` or `.+`, or between slashes, is a regular expression.
    """

    def __init__(self, entries: Iterable[str] = ()) -> None:
        self.entries = tuple(dict.fromkeys(filter(None, (" ".join(e.split()) for e in entries))))
        self._phrases = set(map(_units, self.entries))
        self._lengths = sorted(set(map(len, self._phrases)))
        patterns = (entry for entry in self.entries if "*" in entry or is_expression(entry))
        self._patterns = [(entry.count(" ") + 1, _compiled(entry)) for entry in patterns]

    def __bool__(self) -> bool:
        return bool(self.entries)

    def joined(self, other: "BlockList") -> "BlockList":
        """Return a list with the entries of both, without preparing them again."""
        both = BlockList()
        both.entries = tuple(dict.fromkeys(self.entries + other.entries))
        both._phrases, both._patterns = (
            self._phrases | other._phrases,
            self._patterns + other._patterns,
        )
        both._lengths = sorted({*self._lengths, *other._lengths})
        return both

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self.entries)

    @staticmethod
    def given(block: "Block") -> "BlockList":
        """Return the list that a caller means by its entries, or by the path of their file."""
        if isinstance(block, BlockList):
            return block
        if isinstance(block, str | os.PathLike):
            return _cached(tuple(_read(block)))
        return _cached(tuple(block))

    @staticmethod
    def from_caller(entries: Sequence[str]) -> "BlockList":
        """Return a remote caller's list. A regular expression could keep a server busy for ever."""
        for entry in filter(is_expression, entries):
            raise UserError(
                f"The blocked entry {entry[:60]!r} is a regular expression, which a request may "
                "not have; use * for any characters, or store the list with the model."
            )
        return BlockList(entries) if len(entries) else NOTHING

    @staticmethod
    def of(stored: Stored | None) -> "BlockList":
        if not stored or BLOCKED_FILE not in stored.manifest.files:
            return NOTHING
        return BlockList(stored.data.read_bytes(BLOCKED_FILE).decode().split("\n"))

    @property
    def content(self) -> bytes:
        """The text of the file that a model stores."""
        return "".join(f"{entry}\n" for entry in self.entries).encode() if self else b""

    def write(self, data: Folder) -> dict[str, FileEntry]:
        return {BLOCKED_FILE: data.write_bytes(BLOCKED_FILE, self.content)} if self else {}

    def matches(self, before: str, text: str) -> bool:
        """Whether an entry ends within `text`, which is whole words that follow `before`."""
        own = _units(text)
        is_local = self._lengths == [1] and not self._patterns
        units = own if is_local else _units(before) + own
        for end in range(len(units) - len(own) + 1, len(units) + 1):
            for length in self._lengths:
                if length <= end and units[end - length : end] in self._phrases:
                    return True
            for length, expression in self._patterns:
                if length <= end and expression.fullmatch(" ".join(units[end - length : end])):
                    return True
        return any(expression.fullmatch(fold(text).strip()) for _, expression in self._patterns)


Block = BlockList | Iterable[str] | PathLike
NOTHING = BlockList()

_cached = lru_cache(maxsize=16)(BlockList)


def merged_lists(lists: Sequence[BlockList]) -> BlockList:
    return reduce(BlockList.joined, lists, NOTHING)


def _compiled(entry: str) -> re.Pattern[str]:
    if not is_expression(entry):
        return re.compile(fnmatch.translate(fold(entry).replace("?", "[?]")))
    source = entry[1:-1] if entry[0] == entry[-1] == "/" else entry
    try:
        return re.compile(without_accents(source), re.IGNORECASE)
    except re.error as error:
        raise UserError(
            f"The blocked entry {entry!r} is read as a regular expression, and is not a valid one "
            f"({error}); put a backslash before a character that stands for itself."
        ) from None


def _read(path: PathLike) -> list[str]:
    from nextword.text.reading import plain_lines

    if not Folder.at(path).info().is_file:
        raise UserError(
            f"The block list {os.fspath(path)} is not a file; give a file with an entry on each "
            "line, or in Python a list of entries."
        )
    lines = plain_lines(path, keep_empty=True)
    entries = [entry for line in lines if (entry := _COMMENT.sub("", line).strip())]
    is_numbered = len(entries) > 2 and all(map(_NUMBERED.search, entries))
    for entry in entries:
        if _JSON.match(entry) or (not is_expression(entry) and (is_numbered or _ROW.search(entry))):
            raise UserError(
                f"{os.fspath(path)} has the line {entry[:60]!r}, which looks like a row of a "
                "table or of JSON; write just one word, phrase or pattern on each line, with no "
                "quotes, bullets or counts. To block such a line itself, put it between slashes."
            )
    return entries
