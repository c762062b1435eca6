import argparse
import re

from nextword.errors import UserError
from nextword.ngram.arpa import is_arpa_source
from nextword.progress import note
from nextword_cli.finishing import add_common, report
from nextword_cli.options import add_settings, given_settings, read_settings
from nextword_serving.settings import OnnxSettings

_COUNT_FILE = re.compile(r"\.(parquet|(txt|counts)(\.gz|\.bz2|\.xz|\.zst)?)$", re.IGNORECASE)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a model, or count tables")
    parser.add_argument(
        "out",
        metavar="OUT",
        help="by its ending: .arpa or .lm (compressed or not) for an n-gram model, .onnx for a "
        "recurrent one, .parquet or .txt for counts; any other name is a folder",
    )
    parser.add_argument(
        "--quantize", action="store_true", help="store values in 8 bits: a compact folder or ONNX"
    )
    parser.add_argument("--tokenizer", metavar="T", help="of an ARPA file (default: whitespace)")
    add_common(parser)
    add_settings(parser, OnnxSettings, title="for ONNX", skip=("quantize",))


def run(args: argparse.Namespace) -> None:
    from nextword.executor import ThreadExecutor
    from nextword.ngram.toolkit import Written, convert
    from nextword.storage.folder import Folder
    from nextword.storage.manifest import held_kind

    executor = ThreadExecutor(args.workers)
    if args.out.lower().endswith(".onnx"):
        _write_onnx(args)
    elif given_settings(args, OnnxSettings).keys() - {"quantize"}:
        raise UserError("--form, --sos-id and --eos-id apply to ONNX; end OUT in .onnx.")
    elif _COUNT_FILE.search(args.out):
        _write_counts(args)
    elif not is_arpa_source(args.source) and held_kind(Folder.at(args.source)) == "counts":
        raise UserError(
            f"{args.source} holds counts; end OUT in .txt or .parquet, or estimate a model from "
            "them with `nextword ngram`."
        )
    else:
        options = {"quantize": args.quantize, "tokenizer": args.tokenizer}
        return report(args, convert(args.source, args.out, **options, executor=executor))
    report(args, Written([], Folder.at(args.out).info().size))


def _write_onnx(args: argparse.Namespace) -> None:
    from nextword.loading import load
    from nextword_serving.onnx_export import export_onnx

    settings = read_settings(args, OnnxSettings)
    exported = export_onnx(load(args.source, args.tokenizer), args.out, settings)
    note(f"onnxruntime agrees with the model to {exported.error_nats:.2g} nats a token.")


def _write_counts(args: argparse.Namespace) -> None:
    from nextword.ngram.count_export import write_counts

    if is_arpa_source(args.source):
        raise UserError(
            f"{args.source} is a file, with no counts in tables; give a folder that `nextword "
            "count` made from a dataset or a count file. For ARPA, end OUT in .arpa."
        )
    if args.quantize or args.tokenizer:
        raise UserError("--quantize and --tokenizer apply to models; leave them out for counts.")
    write_counts(args.source, args.out)
