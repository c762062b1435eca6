import argparse

from nextword.query_settings import SuggestSettings
from nextword.settings import to_dict
from nextword_cli.options import add_json, add_settings, read_settings
from nextword_cli.querying import add_model, print_json, print_lines, read_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("context", metavar="CONTEXT", help="the sentence so far; may be empty")
    add_settings(parser, SuggestSettings)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    settings = read_settings(args, SuggestSettings)
    found = read_model(args.model, args).suggest(args.context, **to_dict(settings))
    if args.json:
        print_json({"token": token, "probability": probability} for token, probability in found)
    else:
        print_lines(f"{token}\t{probability:.4g}" for token, probability in found)
