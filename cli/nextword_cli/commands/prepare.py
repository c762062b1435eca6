import argparse
import json

from nextword.progress import note
from nextword_cli.options import add_executor, add_json, add_settings, read_executor, read_settings
from nextword_pipelines.prepare import PrepareSettings, prepare


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "corpus", nargs="+", metavar="CORPUS", help="files, folders, globs, URLs, -"
    )
    parser.add_argument("--out", required=True, metavar="DATASET", help="a folder or a URL")
    add_settings(parser, PrepareSettings)
    add_json(parser)
    add_executor(parser)


def run(args: argparse.Namespace) -> None:
    from nextword.text.report import dataset_report

    settings = read_settings(args, PrepareSettings)
    dataset = prepare(args.corpus, args.out, settings, executor=read_executor(args))
    note(dataset_report(dataset))
    if args.json:
        print(json.dumps({"fingerprint": dataset.fingerprint, **dataset.stored.manifest.info}))
