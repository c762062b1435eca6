import argparse
import json

from nextword.ngram.settings import CountSettings
from nextword.progress import note
from nextword_cli.options import add_executor, add_json, add_settings, read_executor, read_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources", nargs="+", metavar="DATASET", help="several datasets or counts are added up"
    )
    parser.add_argument("--out", required=True, metavar="COUNTS", help="a folder or a URL")
    add_settings(parser, CountSettings)
    add_json(parser)
    add_executor(parser)


def run(args: argparse.Namespace) -> None:
    from nextword.ngram.report import counts_report
    from nextword_cli.compiling import announcing_compiles
    from nextword_pipelines.count import count

    settings = read_settings(args, CountSettings)
    with announcing_compiles():
        tables = count(args.sources, args.out, settings, executor=read_executor(args))
    note(counts_report(tables.stored.root.uri, tables.stored.manifest.info))
    if args.json:
        print(json.dumps(tables.stored.manifest.info))
