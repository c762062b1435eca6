import argparse
import json

from nextword_cli.options import add_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--name", required=True, help="the name to add a version to")
    parser.add_argument(
        "--text",
        metavar="FILE",
        help="held-out text: pinned to a new name, and scored by --promote "
        "(default: the held-out text of the first version's dataset)",
    )
    parser.add_argument("--promote", action="store_true", help="then promote it if it is better")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    from dataclasses import asdict

    from nextword.registry import CHAMPION
    from nextword_serving.promotion import promote
    from nextword_serving.registration import register

    registration = register(args.model, args.name, text=args.text)
    version = registration.version
    fields = {
        "name": version.name,
        "version": version.number,
        "uri": version.uri,
        "aliases": registration.aliases,
    }
    print(json.dumps(fields) if args.json else registration)
    if args.promote and CHAMPION not in registration.aliases:
        decision = promote(version.name, version.number, text=args.text)
        print(json.dumps(asdict(decision)) if args.json else decision)
