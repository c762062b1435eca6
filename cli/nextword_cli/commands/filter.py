import argparse

from nextword.progress import note
from nextword_cli.options import add_executor, add_json, add_settings, read_executor, read_settings
from nextword_cli.querying import add_model, print_json, print_lines, read_model
from nextword_pipelines.filter import FilterSettings, filter_corpus


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "corpus", nargs="+", metavar="CORPUS", help="a plain file, or a row, is a document"
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="a folder or a URL")
    add_settings(parser, FilterSettings)
    add_json(parser)
    add_executor(parser)


def run(args: argparse.Namespace) -> None:
    from nextword_pipelines.filter.histogram import Histogram
    from nextword_pipelines.filter.job import DOCUMENTS, HISTOGRAM_FILE

    settings, executor = read_settings(args, FilterSettings), read_executor(args)
    model = read_model(args.model, args)
    stored = filter_corpus(model, args.corpus, args.out, settings, executor=executor)
    info, band = stored.manifest.info, stored.manifest.info["cutoffs"]
    ends = (("at least", band["min"]), ("at most", band["max"]))
    limits = " and ".join(f"{words} {value:.6g}" for words, value in ends if value is not None)
    note(f"Documents by {band['by']} (# kept, . dropped):")
    note(Histogram(**info["histogram"]).to_text())
    note(
        f"Kept {info['kept']:,} of {info['documents']:,} documents ({info['kept_tokens']:,} of "
        f"{info['tokens']:,} tokens){limits and ', which score '}{limits}."
    )
    if info["documents"] == 1:
        note("A plain file is one document; give several files, or rows such as JSON Lines.")
    if info["bad_lines"]:
        note(f"Bad lines skipped: {info['bad_lines']:,}.")
    note(f"Histogram: {stored.data / HISTOGRAM_FILE}\nThe same band again: --cutoffs {args.out}")
    if args.json:
        print_json([{"folder": str(stored.data / DOCUMENTS), **info}])
    else:
        print_lines([str(stored.data / DOCUMENTS)])
