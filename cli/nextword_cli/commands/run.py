import argparse
import dataclasses
import os
import shlex
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nextword.ngram.settings import NgramSettings
from nextword.progress import note
from nextword.settings import from_dict
from nextword_cli.commands.train import add_training_arguments, read_training_settings
from nextword_cli.options import (
    add_executor,
    add_json,
    add_settings,
    given_settings,
    read_executor,
    read_settings,
)
from nextword_cli.querying import print_json, print_lines, print_table
from nextword_cli.tracked import add_registry_arguments
from nextword_pipelines.prepare import PrepareSettings

if TYPE_CHECKING:
    from nextword_cli.comparison import Result

_SHARED = ("vocab_size", "vocab_min_count")  # the training's flags serve both models


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "corpus", nargs="+", metavar="CORPUS", help="files, folders, globs, URLs, -"
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="gets a folder for each stage")
    add_json(parser)
    add_executor(parser)
    add_registry_arguments(parser, "register the models as NAME-ngram and NAME-lstm")
    add_training_arguments(parser)
    add_settings(parser, NgramSettings, title="the n-gram model", skip=_SHARED)
    add_settings(parser, PrepareSettings, title="preparing the text")


def run(args: argparse.Namespace) -> None:
    started = time.time()
    from nextword_cli import stages

    ngram = {k: v for k, v in given_settings(args, NgramSettings).items() if k not in _SHARED}
    results = stages.run(
        args.corpus,
        args.out,
        preparing=read_settings(args, PrepareSettings),
        ngram=from_dict(NgramSettings, ngram),
        training=read_training_settings(args),
        name=args.name,
        promote=args.promote,
        executor=read_executor(args),
        started=started,
    )
    if args.json:
        print_json(map(dataclasses.asdict, results))
    else:
        _print_comparison(results)
    note(_next_commands(results, args.out))


def _print_comparison(results: "Sequence[Result]") -> None:
    def cell(value: float | None, style: str) -> str:
        return "-" if value is None else format(value, style)

    first = results[0]
    if first.split is None:
        print_lines(["", "There is no held-out text to compare the models on; give --test FILE."])
    else:
        heading = (
            f"On {first.tokens:,} {first.split} tokens, each sentence afresh, with a vocabulary of "
            f"{first.vocabulary:,} ({first.oovs / first.tokens:.1%} unknown):"
        )
        print_lines(["", heading, ""])
        rows = [
            [r.description, cell(r.perplexity, ",.1f"), cell(r.bits_per_byte, ".3f")]
            for r in results
        ]
        print_table([["model", "perplexity", "bits per byte"], *rows])
    print_lines(["", *(f"{result.model + ':':<9}{result.sample}" for result in results)])


def _next_commands(results: "Sequence[Result]", out: str) -> str:
    def address(result: "Result") -> str:
        return shlex.quote(result.registered or os.path.join(out, result.model))

    ngram, lstm, last = address(results[0]), address(results[1]), address(results[-1])
    context = shlex.quote(" ".join(results[1].sample.split()[:2])[:12].strip().lstrip("-"))
    commands = [
        f"nextword suggest {last} {context}",
        f"nextword generate {lstm} -n 5",
        f"nextword eval {ngram} {lstm} --text FILE",
        f"nextword serve {last}",
    ]
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        commands.append("mlflow ui")
    return "\n  ".join(["\nTry next:", *commands])
