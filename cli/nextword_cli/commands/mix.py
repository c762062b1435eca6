import argparse
from typing import get_args

from nextword.errors import UserError
from nextword.ngram.arpa import is_arpa, refuse_foreign_ending
from nextword.progress import note
from nextword.query_settings import Context
from nextword_cli.finishing import OUT_HELP, add_common, report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help="two or more, of any family")
    parser.add_argument("--out", required=True, metavar="MODEL", help=OUT_HELP)
    shares = parser.add_mutually_exclusive_group(required=True)
    shares.add_argument(
        "--weights", type=_numbers, metavar="W,W", help="one for each model, adding up to 1"
    )
    shares.add_argument("--tune", metavar="FILE", help="fit the weights to this held-out text")
    parser.add_argument(
        "--context",
        choices=get_args(Context),
        default="sentence",
        help="how a neural model reads the text of --tune (default: sentence)",
    )
    parser.add_argument(
        "--exact",
        action="store_true",
        help="keep n-gram models apart and mix them at query time, as neural models always are",
    )
    add_common(parser)


def _numbers(text: str) -> list[float]:
    try:
        return [float(number) for number in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r}; give numbers such as 0.7,0.3") from None


def run(args: argparse.Namespace) -> None:
    from nextword import mixture
    from nextword.executor import ThreadExecutor
    from nextword.mixture_members import assumes_tokenizer, shared_codec
    from nextword.ngram import toolkit

    if args.exact and is_arpa(args.out):
        raise UserError("An exact mixture has no ARPA form; give --out a folder, or drop --exact.")
    refuse_foreign_ending(args.out)
    toolkit.check_mixing(len(args.models), args.weights, args.tune)
    executor = ThreadExecutor(args.workers)
    models = [toolkit.open_source(name, None, executor) for name in args.models]
    for name, model in zip(args.models, models, strict=True):
        if assumes_tokenizer(model):
            tokenizer = shared_codec(models).tokenizer
            if tokenizer != model.codec.tokenizer:
                note(f"{name} names no tokenizer, so the mixture takes the others' ({tokenizer}).")
    shares = {"weights": args.weights, "tune": args.tune}
    if is_arpa(args.out) or (not args.exact and all(map(toolkit.is_backoff_table, models))):
        report(args, toolkit.mix(models, args.out, **shares, executor=executor))
        note("The mixture is exact for listed n-grams, and approximate where it backs off.")
    else:
        mixed = mixture.mix(models, args.out, **shares, context=args.context)
        assert mixed.stored
        report(args, toolkit.summary(mixed.stored)._replace(weights=mixed.weights.tolist()))
