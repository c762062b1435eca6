"""What the formats with rows share: batches of documents, and the choice of the text's field."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa

from nextword.errors import UserError
from nextword.text.reading.columns import DIGIT, are_counts
from nextword.text.reading.decoding import Origin
from nextword.text.settings import CorpusSettings, weight_field
from nextword.text.strings import Strings

SAMPLE_ROWS = 100
BATCH_CHARACTERS = 1 << 20
COUNT_NAME = re.compile(
    r"((total|num|search|query|raw)[ _.]?)?(counts?|cnt|freq|frequency|weight|occurrences|searches"
    r"|impressions|hits|times|n|search[ _]volume|频次|词频|次数)",
    re.IGNORECASE,
)
_COUNT_WORD = re.compile(
    r"(?<!word.)(?<!token.)count|freq|searches|queries|clicks|volume", re.IGNORECASE
)
_SPEECH = re.compile("sentence|transcript|transcription|utterance", re.IGNORECASE)
SURROGATE = re.compile("[\ud800-\udfff]")

# Two words, or a run of a script that is written without spaces.
_PROSE = re.compile(
    r"[^\W\d]\S{0,40}\s+\S{0,40}[^\W\d]|[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff]{5}"
)
_WORD = re.compile(r"(?<!\d)[^\W\d_]")  # not the letters of a time stamp


@dataclass(frozen=True)
class Documents:
    """A batch of documents. `rows` has all the fields of each, as its format has them.

    JSON Lines gives each row's object as it is written, CSV its cells (named by `header`), Parquet
    and Arrow a record batch, and plain text nothing. A null text is the empty string.
    """

    texts: Sequence[str]
    rows: Strings | list[list[str]] | pa.RecordBatch | None = None
    header: Sequence[str] = ()  # of JSON Lines, the keys of all the rows
    weights: list[int] | None = None  # how many times each counts
    lines: Strings | None = None  # if at hand: the texts end to end, as `document_blocks` has them


def whole_number(value: Any) -> int | None:
    """Return a count or a weight, which may have the rounding noise that sums of floats leave."""
    if isinstance(value, str) and value[-4:-3] == "." and re.fullmatch(r"[1-9]\d{0,2}", value[:-4]):
        return None  # in much of the world, 9.000 is nine thousand
    try:
        whole = round(number := float(str(value)))
    except (ValueError, OverflowError):
        return None
    return (
        whole
        if 0 <= whole < 10**15 and abs(number - whole) <= 1e-3 * bool(whole) + 1e-6 * (1 + whole)
        else None
    )


def split_weight(line: str, is_first: bool) -> tuple[str, str]:
    """Return the first or the last field of a line, and the rest."""
    weight, text, *_ = *(line.split(None, 1) if is_first else line.rsplit(None, 1)[::-1]), "", ""
    return weight, text


class Weighing:
    """Collects texts and their weights."""

    def __init__(self, origin: Origin, what: str) -> None:
        self.texts, self.weights, self._origin, self._what = list[str](), list[int](), origin, what

    def add(self, line: int, text: str, weight: Any) -> None:
        if (whole := whole_number(weight)) is None:
            fault = (
                f"{self._what}, {str(weight)[:40]!r}, is not plainly a whole number from 0 to 10^15"
            )
            self._origin.reject(line, fault)
        else:
            self.texts.append(text)
            self.weights.append(whole)


def weighed(
    documents: Documents, column: str, weights: Iterable[tuple[int, Any]], origin: Origin
) -> Documents:
    """Return the documents with their `weights`, which are each a line's number and a value."""
    batch = Weighing(origin, f"the weight in {column!r}")
    for text, (line, weight) in zip(documents.texts, weights, strict=True):
        batch.add(line, text, weight)
    return Documents(batch.texts, weights=batch.weights)


def weight_column(names: Sequence[str], origin: Origin) -> str | None:
    """Return the column that the user named as the weight, if any."""
    if (wanted := weight_field(origin.settings)) is None:
        return None
    if (name := named(names, wanted)) is None:
        raise _no_column(origin, f"no column {wanted!r}", "--weight-field", names)
    return name


def named(names: Sequence[str], wanted: str) -> str | None:
    loosely = (name for name in names if name.strip().lower() == wanted.strip().lower())
    return wanted if wanted in names else next(loosely, None)


def _characters(value: Any) -> int:
    """How much text or binary a value holds, however deep."""
    size, waiting = 0, [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str | bytes):
            size += len(value)
        elif isinstance(value, dict | list | tuple):
            waiting += value.values() if isinstance(value, dict) else value
    return size


def choose_field(samples: Mapping[str, Sequence[Any]], origin: Origin) -> str:
    """Return the field that the user named, or the one called `text`, or the only likely one."""
    wanted = origin.settings.text_field
    if (name := named(list(samples), wanted or "text")) is None:
        if wanted or (name := _likely_field(samples)) is None:
            fault = f"no column {wanted!r}" if wanted else "no one obvious column of text"
            raise _no_column(origin, fault, "--text-field", samples)
        origin.tally.remarks.add(
            f"The text is from the column {name!r}; --text-field names another."
        )
    if not getattr(origin.settings, "weight_field", None):
        _check_unweighted(samples, name, origin)
    return name


def _likely_field(samples: Mapping[str, Sequence[Any]]) -> str | None:
    strings = {key: [v for v in values if isinstance(v, str)] for key, values in samples.items()}
    worded = [key for key in samples if any(map(_WORD.search, strings[key]))]
    prose = [key for key in worded if any(_PROSE.search(value[:400]) for value in strings[key])]
    # A column that is empty so far may be the text, and the one beside it a label.
    has_blank = any(values and all(v in (None, "") for v in values) for values in samples.values())
    found = [key for key in worded if _SPEECH.fullmatch(key)] or prose or worded * (not has_blank)
    # Where lists, objects or binary hold more, they are the text and this is an id or a label.
    others = max((_characters(samples[key]) for key in samples if not strings[key]), default=0)
    is_sure = len(found) == 1 and (
        _SPEECH.fullmatch(found[0]) or _characters(strings[found[0]]) >= others
    )
    return found[0] if is_sure else None


def _check_unweighted(samples: Mapping[str, Sequence[Any]], text: str, origin: Origin) -> None:
    """Refuse a column that is named as a count, and name any other that may be one."""
    for key, sample in samples.items():
        values = [str(value)[:50] for value in sample if isinstance(value, str | int | float)]
        is_count, flag = COUNT_NAME.fullmatch(key.strip()), f"--weight-field {key!r}"
        is_sure = is_count and len(key.strip()) > 1 and any(map(DIGIT.search, values))
        if key == text or not (is_sure or are_counts(list(filter(None, values)))):
            continue
        if not isinstance(origin.settings, CorpusSettings):
            origin.tally.remarks.update(
                [f"Each row counts once, whatever its {key!r}."] * bool(is_count)
            )
        elif is_count:
            raise UserError(
                f"{origin.name} has a column {key!r}; give {flag} to count each row that many "
                "times, or --weight-field none to count it once."
            )
        elif _COUNT_WORD.search(key) or (
            len(samples) <= 3 and "".join(values).isdecimal() and max(map(len, values)) > 1
        ):
            origin.tally.remarks.add(f"Each row counts once; if {key!r} is its count, give {flag}.")


class NoColumnError(UserError):
    """A table lacks the column that is needed."""


def _no_column(origin: Origin, fault: str, flag: str, names: Iterable[str]) -> UserError:
    listed = ", ".join(repr(name[:60]) for name in islice(names, 50))
    return NoColumnError(
        f"{origin.name} has {fault}; give {flag} with one of its columns: {listed}."
    )
