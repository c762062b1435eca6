import argparse

from nextword_cli.options import add_settings, read_settings
from nextword_cli.querying import add_model, read_model
from nextword_serving.settings import KEY_VARIABLE, ServeSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_settings(parser, ServeSettings)
    parser.epilog = f"If {KEY_VARIABLE} is set, callers must send it as a bearer token."


def run(args: argparse.Namespace) -> None:
    from nextword_serving.server import serve

    serve(args.model, read_settings(args, ServeSettings), lambda name: read_model(name, args))
