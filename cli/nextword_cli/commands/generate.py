import argparse

from nextword.query_settings import Sampling
from nextword_cli.options import add_json, add_settings, read_settings
from nextword_cli.querying import add_model, print_json, print_lines, read_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--prompt", default="", metavar="P", help="how each sample begins")
    parser.add_argument("-n", type=int, default=1, metavar="N", help="samples (default: 1)")
    add_settings(parser, Sampling)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    from nextword.sampling import generate

    sampling = read_settings(args, Sampling)
    for text in generate(read_model(args.model, args), args.prompt, args.n, sampling):
        if args.json:
            print_json([{"text": text}])
        else:
            print_lines([text])
