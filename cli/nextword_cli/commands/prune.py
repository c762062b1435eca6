import argparse

from nextword.ngram.prune_settings import PruneSettings
from nextword_cli.finishing import OUT_HELP, add_common, report
from nextword_cli.options import add_settings, read_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an n-gram model")
    parser.add_argument("--out", required=True, metavar="MODEL", help=OUT_HELP)
    add_settings(parser, PruneSettings)
    parser.add_argument("--tokenizer", metavar="T", help="of an ARPA file (default: whitespace)")
    add_common(parser)


def run(args: argparse.Namespace) -> None:
    from nextword.executor import ThreadExecutor
    from nextword.ngram.toolkit import prune

    settings, executor = read_settings(args, PruneSettings), ThreadExecutor(args.workers)
    report(args, prune(args.model, args.out, settings, tokenizer=args.tokenizer, executor=executor))
