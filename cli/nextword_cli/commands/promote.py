import argparse
import dataclasses
import json

from nextword_cli.options import add_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    parser.add_argument(
        "version", metavar="VERSION", type=int, nargs="?", help="default: the challenger"
    )
    parser.add_argument(
        "--text", metavar="FILE", help="text to score both on (default: the name's pinned text)"
    )
    parser.add_argument("--force", action="store_true", help="promote it even if it is no better")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    from nextword_serving.promotion import promote

    decision = promote(args.name, args.version, text=args.text, force=args.force)
    print(json.dumps(dataclasses.asdict(decision)) if args.json else decision)
