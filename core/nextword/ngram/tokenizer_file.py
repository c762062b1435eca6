"""The side file that names the tokenizer of an ARPA or KenLM file, as neither format can."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from nextword.errors import UserError
from nextword.ngram.arpa import tokenizer_path
from nextword.progress import note
from nextword.storage.folder import Folder
from nextword.storage.side_files import notes_for, read_earlier, with_siblings
from nextword.text.tokenizers import Tokenizer, make_tokenizer


class Side(NamedTuple):
    tokenizer: Tokenizer | None
    vocabulary: str | None  # the fingerprint of the words that it was written for


def read_sides(model_file: Folder, named: str | None) -> list[Side]:
    """Return what may describe the file, likeliest first. The last holds if no other fits.

    A side file still has what it `replaces` if an export was killed, and a sibling's notes fit
    if the sibling has since been unpacked over this file. A `named` tokenizer overrides them all.
    """
    if named:
        return [Side(make_tokenizer(named), None)]
    file = Folder(tokenizer_path(model_file.uri))
    try:
        versions = [json.loads(file.read_bytes("")) if file.exists() else {}]
        while "replaces" in versions[-1]:
            versions.append(versions[-1].pop("replaces"))
        own = [notes_for(version, model_file.uri) for version in versions]
        others = [versions[0], *(s["notes"] for s in versions[0].get("siblings", {}).values())]
        return [
            Side(Tokenizer.from_dict(notes["tokenizer"]), notes.get("vocabulary", ""))
            if notes
            else Side(None, None)
            for notes in [*own, *others, own[-1]]
        ]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = error if isinstance(error, UserError) else "it is damaged; restore or delete it."
        raise UserError(f"{file}: {cause}") from None


def choose_tokenizer(sides: list[Side], words: str, name: str) -> Tokenizer | None:
    """Return the tokenizer for the file `name`, whose words have the fingerprint `words`."""
    chosen, meant_for = next((side for side in sides if side.vocabulary == words), sides[-1])
    if meant_for not in (None, words):
        note(
            f"{tokenizer_path(name)} was written for other words than those of {name}. "
            f"Its tokenizer ({chosen}) is used; if that is wrong, delete it."
        )
    return chosen


def notes_of(tokenizer: Tokenizer, words: str) -> dict[str, Any]:
    return {"tokenizer": tokenizer.to_dict(), "vocabulary": words}


@contextmanager
def replacing_tokenizer(file: Folder, tokenizer: Tokenizer, words: str) -> Iterator[None]:
    """Write the side file for a block that replaces `file`.

    Two files cannot be replaced at once, so until the block ends the side file serves both models.
    """
    side_file = Folder(tokenizer_path(file.uri))
    earlier = read_earlier(side_file)
    side = with_siblings(notes_of(tokenizer, words), file.uri, earlier)
    _write(side_file, side | {"replaces": earlier})
    yield
    _write(side_file, side)


def _write(file: Folder, fields: dict[str, Any]) -> None:
    file.write_bytes("", json.dumps(fields, indent=1).encode() + b"\n")
