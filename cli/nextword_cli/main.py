"""Finds the command, runs it, and turns a user's mistake into one message and exit status 2."""

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from nextword import UserError, __version__
from nextword_cli.startup import load_numba

# Each command's module in `commands/`, and its summary.
COMMANDS = {
    "run": ("training", "every stage, from text to registered models, then a comparison"),
    "prepare": ("corpora", "tokenise a corpus into a dataset"),
    "count": ("ngrams", "count a dataset's n-grams"),
    "ngram": ("ngrams", "estimate an n-gram model from text, a dataset or counts"),
    "train": ("training", "train a neural model on a dataset"),
    "eval": ("queries", "perplexity and bits per byte of models on a text"),
    "score": ("queries", "the log-probability of each line"),
    "suggest": ("queries", "the likeliest next words"),
    "generate": ("queries", "sample text"),
    "block": ("queries", "store words and patterns that a model must never offer"),
    "decode": ("speech", "turn a speech recogniser's CTC output into text"),
    "mix": ("stored", "interpolate models"),
    "prune": ("ngrams", "shrink an n-gram model"),
    "convert": ("stored", "write a model or counts in another format"),
    "filter": ("corpora", "score documents and keep a band of them"),
    "select": ("corpora", "keep the part of a pool that is most like in-domain text"),
    "diagnose": ("training", "show how far gradients flow back through time"),
    "register": ("registry", "add a model to the registry as a new version"),
    "promote": ("registry", "make a version the champion if it is better"),
    "rollback": ("registry", "undo the last promotion"),
    "serve": ("registry", "serve a model over HTTP"),
    "info": ("stored", "describe a dataset, count table or model"),
}


def command_parser(name: str) -> argparse.ArgumentParser:
    """Return one command's parser, importing only that command's module."""
    module, summary = COMMANDS[name]
    command = getattr(import_module(f"nextword_cli.commands.{module}"), f"{name}_command")
    parser = argparse.ArgumentParser(f"nextword {name}", description=summary, allow_abbrev=False)
    for add in command.arguments:
        add(parser)
    parser.set_defaults(run=command.run)
    return parser


def _overview_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nextword", description="Language models that predict the next word."
    )
    parser.add_argument("--version", action="version", version=f"nextword {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def _parse(words: list[str]) -> argparse.Namespace:
    if not words or words[0] not in COMMANDS:
        _overview_parser().parse_args(words or ["--help"])  # prints and exits
    parser, words = command_parser(words[0]), words[1:]
    # A command that runs pipelines has a default for `beam_options`, and takes them after `--`.
    if parser.get_default("beam_options") is not None and "--" in words:
        cut = words.index("--")
        parser.set_defaults(beam_options=words[cut + 1 :])
        words = words[:cut]
    return parser.parse_args(words) if "--" in words else parser.parse_intermixed_args(words)


def main(argv: Sequence[str] | None = None) -> int:
    atexit.register(gc.freeze)  # collecting the libraries' objects at exit takes 0.3 s
    gc.set_threshold(20_000)  # at the default of 700, collections during imports take 0.1 s
    if isinstance(sys.stdout, io.TextIOWrapper):  # a locale's encoding may lack a model's words
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        args = _parse(list(sys.argv[1:] if argv is None else argv))
        load_numba()  # only now, so that --help does not wait for it
        from nextword_cli.compiling import announcing_compiles

        with announcing_compiles():
            args.run(args)
        sys.stdout.flush()
        return 0
    except BrokenPipeError:  # the reader, such as `head`, has closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except UserError as error:
        print(f"nextword: {error}", file=sys.stderr)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}." if error.filename else error
        if "AWS Error" in str(cause):
            cause = f"{cause} Check the bucket's name, your credentials and AWS_ENDPOINT_URL."
        print(f"nextword: {cause}", file=sys.stderr)
    except KeyboardInterrupt:
        print("nextword: interrupted.", file=sys.stderr)
        return 130
    return 2
