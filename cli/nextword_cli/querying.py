"""What the commands that query a model share."""

import argparse
import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nextword.model import LanguageModel


def add_model(parser: argparse.ArgumentParser, nargs: str | None = None) -> None:
    parser.add_argument(
        "model", nargs=nargs, metavar="MODEL", help="a folder, an ARPA file or models:/NAME@ALIAS"
    )
    parser.add_argument("--tokenizer", metavar="T", help="of an ARPA file (default: whitespace)")


def read_model(location: str, args: argparse.Namespace) -> "LanguageModel":
    from nextword.loading import load
    from nextword.ngram.arpa import is_arpa_source

    # Among several models, --tokenizer is for those that are ARPA files.
    is_for_others = isinstance(args.model, list) and any(map(is_arpa_source, args.model))
    is_spared = is_for_others and not is_arpa_source(location)
    return load(location, None if is_spared else args.tokenizer)


def print_lines(lines: Iterable[str]) -> None:
    """Flushed, so that a program at the other end of a pipe gets its answer at once."""
    print("".join(f"{line}\n" for line in lines), end="", flush=True)


def print_json(results: Iterable[dict[str, Any]]) -> None:
    print_lines(map(json.JSONEncoder(ensure_ascii=False).encode, results))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """The first column to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print_lines(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
