"""`decode`, and the work of `score --nbest`: both choose among a recogniser's hypotheses."""

from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import nextword
from nextword.ctc.settings import DecodeSettings
from nextword.progress import note
from nextword.settings import check_range
from nextword.text.settings import ReadSettings
from nextword_cli import options
from nextword_cli.flags import Argument, argument, command, flags_for, read_settings
from nextword_cli.printing import print_json, print_lines, print_table

if TYPE_CHECKING:
    from nextword.ctc import Transcript
    from nextword.model import LanguageModel
    from nextword.speech.error_rates import ErrorRates

_ORACLE_HYPOTHESES = 10


def _references(condition: str = "") -> Argument:
    text = f"{condition}print error rates against these lines of ID TEXT, and not the hypotheses"
    return argument("--references", "FILE", text)


RESCORING_FIELDS = ("weight", "length_bonus", "score_weights", "references")
RESCORING = (
    argument("--weight", "W", "with --nbest, the model's weight (default: 1)", type=float),
    argument("--length-bonus", "B", "with --nbest, added per token (default: 0)", type=float),
    argument("--score-weights", "W,W", "with --nbest, a weight for each column (default: all 1)"),
    _references("with --nbest, "),
)


@command(
    options.MODEL,
    options.ARPA_TOKENIZER,
    argument("logits", "LOGITS", "a .npy or .npz file of (frames, labels), or a folder or glob"),
    argument("--labels", "FILE", "the recogniser's labels, such as vocab.json", required=True),
    flags_for(DecodeSettings),
    argument("--hotwords", "FILE", "words and phrases to favour, one to a line"),
    argument("--nbest", "N", "print N lines of ID SCORE TEXT for each utterance", type=int),
    _references(),
    argument(
        "--tune",
        ("LOGITS", "REFERENCES"),
        "first find the weights on these other utterances",
        nargs=2,
    ),
    options.WORKERS,
    options.JSON,
    flags_for(ReadSettings, only=["encoding"]),
)
def decode_command(args: Namespace) -> None:
    from nextword.ctc import Decoder
    from nextword.ctc.files import LogitFiles, read_hotwords
    from nextword.ctc.labels import in_order, parse_labels
    from nextword.ctc.tuning import TUNED, tune
    from nextword.settings import to_dict
    from nextword.speech.error_rates import error_rates, oracle_rates
    from nextword.speech.references import read_references

    check_range("nbest", args.nbest, least=1)
    settings = read_settings(args, DecodeSettings)
    encoding = read_settings(args, ReadSettings).encoding
    labels = in_order(args.labels, encoding)
    columns = len(parse_labels(labels))
    hotwords = read_hotwords(args.hotwords, encoding) if args.hotwords else []
    files = LogitFiles(args.logits, columns)
    references = args.references and read_references(args.references, list(files), encoding)
    decoder = Decoder(nextword.load(args.model, args.tokenizer), labels, **to_dict(settings))
    how: dict[str, Any] = {"hotwords": hotwords, "workers": args.workers}
    if args.tune:
        others = LogitFiles(args.tune[0], columns)
        known = read_references(args.tune[1], list(others), encoding)
        decoder = tune(decoder, list(others.values()), known, **how)
    weights = {name: getattr(decoder.settings, name) for name in TUNED}
    if args.tune:
        _note_tuned(weights, dict(zip(others, known, strict=True)), list(files), references)
    if references:
        texts = decoder.decode_batch(files.values(), **how)
        lists = decoder.nbest_batch(files.values(), args.nbest or _ORACLE_HYPOTHESES, **how)
        choices = [[best, *(t.text for t in own)] for best, own in zip(texts, lists, strict=True)]
        rates = {
            "greedy": error_rates(references, list(map(decoder.greedy, files.values()))),
            "decoded": error_rates(references, texts),
            "oracle": oracle_rates(references, choices),
        }
        _print_rates(rates, weights, args.json)
    elif args.json or args.nbest:
        lists = decoder.nbest_batch(files.values(), args.nbest or 1, **how)
        for key, ranked in zip(files, lists, strict=True):
            _print_transcripts(key, ranked, args.json)
    else:
        print_lines(map("{}\t{}".format, files, decoder.decode_batch(files.values(), **how)))


def _print_transcripts(key: str, ranked: "list[Transcript]", as_json: bool) -> None:
    if not as_json:
        print_lines(f"{key}\t{t.acoustic:.4f}\t{t.text}" for t in ranked)
        return
    rows = [t._asdict() | {"words": [word._asdict() for word in t.words]} for t in ranked]
    print_json([{"id": key, **rows[0], "hypotheses": rows}])


def rescore(model: "LanguageModel", read: Callable[[str], list[str]], args: Namespace) -> None:
    """Print the best of each n-best list in `args.file`, or their error rates."""
    from nextword.nbest import Weights, rescore_lists, tune_lists, utterance_ids
    from nextword.scoring import finite
    from nextword.speech.error_rates import error_rates, oracle_rates
    from nextword.speech.references import read_references

    encoding, lines = read_settings(args, ReadSettings).encoding, read(args.file)
    factors = options.numbers("score_weights", args.score_weights)
    given = Weights(1.0 if args.weight is None else args.weight, args.length_bonus or 0.0, factors)
    weights, ids = given, utterance_ids(lines)
    if len(ids) == sum(1 for line in lines if line.strip()) > 1:
        note("No two lines share an id, so there is no choice; give an utterance's lines one id.")
    references = args.references and read_references(args.references, ids, encoding)
    if args.tune:
        keys = utterance_ids(others := read(args.tune[0]))
        known = dict(zip(keys, read_references(args.tune[1], keys, encoding), strict=True))
        weights = tune_lists(model, others, known, given)
        _note_tuned(weights._asdict(), known, ids, references)
    lists = rescore_lists(model, lines, *weights)
    if args.references:
        first = rescore_lists(model, lines, 0.0, 0.0, factors)
        rates = {
            "recogniser": error_rates(references, [best.text for best, *_ in first.values()]),
            "rescored": error_rates(references, [best.text for best, *_ in lists.values()]),
            "oracle": oracle_rates(references, [[h.text for h in own] for own in lists.values()]),
        }
        _print_rates(rates, weights._asdict(), args.json)
    elif args.json:
        for key, ranked in lists.items():
            rows = [{"text": h.text, "score": h.score, "total": finite(h.total)} for h in ranked]
            print_json([{"id": key, **rows[0], "hypotheses": rows}])
    else:
        print_lines(f"{best.id}\t{best.total:.4f}\t{best.text}" for best, *_ in lists.values())


def _note_tuned(
    weights: Mapping[str, Any],
    known: Mapping[str, str],
    ids: list[str],
    references: Sequence[str] | None,
) -> None:
    flags = (
        f"--{name.replace('_', '-')}="
        + ",".join(map("{:g}".format, value if isinstance(value, tuple) else [value]))
        for name, value in weights.items()
        if value is not None
    )
    note(f"Tuned on {len(known):,} utterances: {' '.join(flags)}")
    if shared := sum(
        known.get(key) == text for key, text in zip(ids, references or (), strict=False)
    ):
        note(f"{shared:,} of the measured utterances were also tuned on, so the rates are too low.")


def _print_rates(
    rates: "Mapping[str, ErrorRates]", weights: Mapping[str, Any], as_json: bool
) -> None:
    if as_json:
        print_json([{**weights, **{name: each.to_dict() for name, each in rates.items()}}])
        return
    rows = {
        "word error rate": ("wer", ".2%"),
        "  substitutions": ("substitutions", ","),
        "  deletions": ("deletions", ","),
        "  insertions": ("insertions", ","),
        "  reference words": ("words", ","),
        "character error rate": ("cer", ".2%"),
    }
    cells = (
        [label, *(format(getattr(each, name), style) for each in rates.values())]
        for label, (name, style) in rows.items()
    )
    print_table([["", *rates], *cells])
