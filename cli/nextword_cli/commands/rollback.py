import argparse
import dataclasses
import json

from nextword_cli.options import add_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    from nextword_serving.promotion import rollback

    decision = rollback(args.name)
    print(json.dumps(dataclasses.asdict(decision)) if args.json else decision)
