"""Reads a file that lists a recogniser's labels."""

import json
import re
from typing import Any

from nextword.errors import UserError
from nextword.storage.folder import PathLike
from nextword.text.reading import plain_lines

_JSON_START = re.compile(r'\s*[\[{]\s*"[^\t\n]')
_COMMENT = re.compile(r"# +[^\d\s]|#\d+\s")  # or one of Kaldi's disambiguation symbols
_NUMBERED = re.compile(r"\s*?(\S+| )\s+(-?\d+(?:\.\d+)?(?:e-?\d+)?)\s*")


def json_or_lines(path: PathLike, encoding: str) -> tuple[Any, list[str]]:
    """Return a file's JSON value, or None if it is plain text, and its lines."""
    lines = plain_lines(path, encoding, keep_empty=True)
    text = "\n".join(lines)
    is_json = str(path).lower().endswith(".json") or _JSON_START.match(text)
    try:
        return json.loads(text) if is_json else None, lines
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON ({error}); mend it.") from None


def read_labels(path: PathLike, encoding: str = "utf-8") -> list[str] | dict[str, int]:
    """Return the labels in their order, or with their ids.

    They are wav2vec2's `vocab.json`, a JSON list, the `labels` of pyctcdecode's `alphabet.json`, or
    a text's words. In a text, comments are left out, and a label may have a number after it.
    """
    labels, lines = json_or_lines(path, encoding)
    if labels is None:
        return _listed([line for line in lines if not _COMMENT.match(line)])
    if isinstance(labels, dict) and isinstance(labels.get("labels"), list):
        labels = labels["labels"]
    is_table = isinstance(labels, dict) and all(isinstance(id_, int) for id_ in labels.values())
    if is_table or (isinstance(labels, list) and all(isinstance(name, str) for name in labels)):
        return labels
    raise UserError(
        f"{path} is not a list of labels, or labels with their ids; if it holds several "
        "languages, give a file with one."
    )


def _listed(lines: list[str]) -> list[str]:
    """A line of only spaces is the space, and a single empty line before the last is the blank."""
    while lines and not lines[-1]:
        lines.pop()
    has_blank = lines.count("") == 1
    numbered = [_NUMBERED.fullmatch(line) for line in lines if line.strip()]
    by_id = {row[2]: row[1] for row in numbered if row}
    if all(numbered) and by_id.keys() == set(map(str, range(len(numbered)))):
        return [by_id[str(id_)] for id_ in range(len(by_id))]
    labels: list[str] = []
    for line in lines:
        row = _NUMBERED.fullmatch(line)
        labels += [row[1]] if row else line.split() or [line[:1]] * bool(line or has_blank)
    return labels
