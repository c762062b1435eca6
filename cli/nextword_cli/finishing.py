"""What the commands that write a model from finished models share."""

import argparse
import json
from typing import TYPE_CHECKING

from nextword.progress import note
from nextword_cli.options import add_json

if TYPE_CHECKING:
    from nextword.ngram.toolkit import Written

OUT_HELP = "a folder, or FILE.arpa or FILE.lm, which may add .gz, .bz2, .xz or .zst"


def add_common(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workers", type=int, metavar="N", help="default: the usable cores")
    add_json(parser)


def report(args: argparse.Namespace, written: "Written") -> None:
    size = written.size_bytes
    facts = [f"{size / 1e6:,.1f} MB" if size >= 1e5 else f"{size:,} bytes"]
    if counts := written.ngrams:
        facts.append(f"{sum(counts):,} n-grams ({' + '.join(f'{n:,}' for n in counts)})")
    if written.weights:
        facts.append(f"weights {','.join(f'{weight:.4g}' for weight in written.weights)}")
    note(f"Wrote {args.out}: {', '.join(facts)}.")
    if args.json:
        fields = {key: value for key, value in written._asdict().items() if value}
        print(json.dumps({"out": args.out, **fields}))
