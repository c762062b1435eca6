import argparse
import json

from nextword.errors import UserError
from nextword.ngram.arpa import is_arpa
from nextword.ngram.settings import NgramSettings
from nextword.progress import note
from nextword_cli.options import add_executor, add_json, add_settings, read_executor, read_settings
from nextword_pipelines.prepare import PrepareSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="text (files, folders, globs, URLs, -), datasets, count tables or count files",
    )
    parser.add_argument("--out", required=True, metavar="MODEL", help="a folder, or FILE.arpa")
    add_settings(parser, NgramSettings)
    add_settings(parser, PrepareSettings, title="for text", skip=("valid", "test", "hold_out"))
    add_json(parser)
    add_executor(parser)


def run(args: argparse.Namespace) -> None:
    settings = read_settings(args, NgramSettings), read_settings(args, PrepareSettings)
    if "delta" in args and settings[0].smoothing != "add-delta":
        raise UserError(
            "--delta belongs to add-delta; give --smoothing add-delta, or leave it out."
        )
    executor = read_executor(args)

    from nextword.ngram.report import model_report
    from nextword_cli.compiling import announcing_compiles
    from nextword_pipelines.ngram import build_arpa, store_ngram

    with announcing_compiles():
        if is_arpa(args.out):
            manifest = build_arpa(args.sources, args.out, *settings, executor=executor)
        else:
            manifest = store_ngram(args.sources, args.out, *settings, executor).manifest
    note(model_report(args.out, manifest.info))
    if args.json:
        print(json.dumps(manifest.info))
