"""The commands that train and examine neural models: `train`, `diagnose` and `run`."""

import dataclasses
import os
import shlex
import time
from argparse import SUPPRESS, ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nextword.errors import UserError
from nextword.ngram.settings import NgramSettings
from nextword.progress import note
from nextword.text.settings import ReadSettings
from nextword_cli import options
from nextword_cli.flags import argument, command, flags_for, read_settings
from nextword_cli.printing import cell, print_json, print_lines, print_table
from nextword_pipelines.prepare import PrepareSettings
from nextword_training.recipes.named import RECIPES
from nextword_training.recipes.settings import Recipe
from nextword_training.settings import DiagnoseSettings, ShareSettings, TrainSettings

if TYPE_CHECKING:
    from nextword_cli.comparison import Result

_TRAINING = flags_for(TrainSettings, title="training", repeated={"set"})


def _list_recipes(parser: ArgumentParser) -> None:
    keys = (f"  {field.name:<20} {field.metadata['help']}" for field in dataclasses.fields(Recipe))
    parser.formatter_class = RawDescriptionHelpFormatter
    parser.epilog = "\n".join([f"recipes:\n  {', '.join(RECIPES)}\n\nkeys for --set:", *keys])


@command(
    argument("dataset", "DATASET", "made by prepare", nargs="+"),
    options.out("MODEL"),
    flags_for(ShareSettings),
    argument("--name", "NAME", "register the model under this name"),
    options.PROMOTE,
    _TRAINING,
    _list_recipes,
)
def train_command(args: Namespace) -> None:
    started, settings = time.time(), read_settings(args, TrainSettings)
    from nextword_cli.tracked import train_and_register

    train_and_register(
        args.dataset,
        args.out,
        settings,
        weights=read_settings(args, ShareSettings).weights,
        name=args.name,
        promote=args.promote,
        started=started,
    )


@command(
    options.MODELS,
    options.HELD_OUT_TEXT,
    options.out("DIR", "for the chart and the table"),
    flags_for(DiagnoseSettings),
    options.JSON,
    options.READING,
)
def diagnose_command(args: Namespace) -> None:
    settings, reading = read_settings(args, DiagnoseSettings), read_settings(args, ReadSettings)
    from nextword_cli.tracked import diagnose_and_attach

    results = diagnose_and_attach(args.model, args.text, args.out, settings, reading)
    if args.json:
        print_json(
            {
                "model": result.name,
                "reach": result.reach,
                "spectral_radii": result.spectral_radii,
                "gradient_norms": result.norms.tolist(),
            }
            for result in results
        )
    else:
        last = settings.distance
        distances = [k for k in (0, 1, 2, 5, 10, 20, 50, 100, 200, 500) if k < last] + [last]
        radii = [" ".join(f"{max(gates):.2f}" for gates in r.spectral_radii) for r in results]
        reaches = [f"{r.reach}{' or more' * (r.reach == last)} tokens" for r in results]
        print_table(
            [
                ["gradient norm", *args.model],
                *([f"  {k} back", *(f"{r.norms[k]:.2e}" for r in results)] for k in distances),
                ["spectral radius", *(text or "-" for text in radii)],
                ["useful reach", *reaches],
            ]
        )


def _negations(parser: ArgumentParser) -> None:
    """Let `--no-lowercase` and the like switch off what a job file switches on."""
    settings = [*dataclasses.fields(PrepareSettings), *dataclasses.fields(TrainSettings)]
    for name in ["promote", *(field.name for field in settings if field.default is False)]:
        flag = "--no-" + name.replace("_", "-")
        parser.add_argument(flag, dest=name, action="store_false", default=SUPPRESS, help=SUPPRESS)
    parser.set_defaults(promote=None)


@command(
    argument("corpus", "CORPUS", "files, folders, globs, URLs or -; or a job.toml", nargs="+"),
    argument("--out", "DIR", "gets a folder for each stage (required without a job file)"),
    options.JSON,
    *options.BEAM,
    argument("--name", "NAME", "register the models as NAME-ngram, NAME-lstm and NAME-mixture"),
    options.PROMOTE,
    _TRAINING,  # its limits on the vocabulary apply to both models
    flags_for(NgramSettings, title="n-grams", skip=options.VOCABULARY_LIMITS),
    *options.PREPARING,
    options.SPLITS,
    _negations,
)
def run_command(args: Namespace) -> None:
    started = time.time()
    from nextword_cli import stages
    from nextword_cli.job_file import with_job_file

    unset: dict[str, object] = dict.fromkeys(["out", "name", "promote", "workers"])
    unset["beam_options"] = []
    flags = {key: v for key, v in vars(args).items() if key not in unset or v != unset[key]}
    args = Namespace(**unset | with_job_file(flags))
    if not args.out:
        raise UserError("Give --out a folder for the results, or set `out` in a job file.")
    results = stages.run(
        args.corpus,
        args.out,
        preparing=read_settings(args, PrepareSettings),
        ngram=options.read_ngram(args, skip=options.VOCABULARY_LIMITS),
        training=read_settings(args, TrainSettings),
        name=args.name,
        promote=bool(args.promote),
        executor=options.read_beam(args),
        started=started,
    )
    if args.json:
        print_json(map(dataclasses.asdict, results))
    else:
        _print_comparison(results)
    note(_next_commands(results, args.out))


def _print_comparison(results: "Sequence[Result]") -> None:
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
        commands.append('mlflow ui  # the runs are under "Model training"')
    return "\n  ".join(["\nTry next:", *commands])
