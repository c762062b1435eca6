"""The commands that query a model: `eval`, `score`, `suggest`, `generate` and `block`."""

from argparse import BooleanOptionalAction, Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING

import nextword
from nextword.errors import UserError
from nextword.progress import note
from nextword.query_settings import (
    BLOCK_HELP,
    RAW_HELP,
    AdaptSettings,
    EvalSettings,
    Sampling,
    SuggestSettings,
)
from nextword.settings import field_names, to_dict
from nextword.text.settings import ReadSettings
from nextword_cli import options
from nextword_cli.commands import speech
from nextword_cli.flags import argument, command, flags_for, one_of, read_settings, switch
from nextword_cli.printing import cell, print_json, print_lines, print_result, print_table

if TYPE_CHECKING:
    from nextword.adapting import Adapting
    from nextword.evaluation import Evaluation
    from nextword.model import LanguageModel
    from nextword.scoring import LineScore

_RAW = switch("--raw", RAW_HELP)
_BLOCK = argument("--block", "FILE", BLOCK_HELP)
_ADAPTING = flags_for(AdaptSettings, title="adapting to the text")
_TUNE_HELP = "with --adapt, first find the settings that are not given, on this other text"


def _adapting(args: Namespace, tune: str | None, reading: ReadSettings) -> "Adapting":
    from nextword.adapting import Adapting

    given = {name: getattr(args, name) for name in field_names(AdaptSettings) if name in args}
    return Adapting(given, tune, reading)


@command(
    options.MODELS,
    options.ARPA_TOKENIZER,
    options.HELD_OUT_TEXT,
    flags_for(EvalSettings),
    argument("--tune", "FILE", _TUNE_HELP),
    _ADAPTING,
    options.JSON,
    options.READING,
)
def eval_command(args: Namespace) -> None:
    from nextword.evaluation import evaluate_all
    from nextword.ngram.binary import is_file_source

    settings, reading = read_settings(args, EvalSettings), read_settings(args, ReadSettings)
    adapting = _adapting(args, args.tune, reading)
    # --tokenizer applies to the files. If there are none, pass it on for `load` to refuse.
    bare = list(filter(is_file_source, args.model)) or args.model
    models = [nextword.load(name, args.tokenizer if name in bare else None) for name in args.model]
    results = evaluate_all(
        models,
        args.text,
        settings.context,
        top_k=settings.top_k,
        reading=reading,
        adapting=adapting,
    )
    named = list(zip(args.model, results, strict=True))
    if args.json:
        print_json({"model": name, **result.to_dict()} for name, result in named)
    else:
        print_table([["", *args.model], *_figure_rows(results)])
    for name, result in named:
        for remark in result.notes:
            note(f"{name}: {remark}")
    if any(model.codec.tokenizer != models[0].codec.tokenizer for model in models):
        note("The tokenizers differ, so compare the bits per byte, not the perplexities.")
    elif any(model.vocabulary != models[0].vocabulary for model in models):
        note("The vocabularies differ, so compare the bits per byte, not the perplexities.")


def _figure_rows(results: "Sequence[Evaluation]") -> list[list[str]]:
    """Return a table with a row for each figure and a column for each model."""

    def row(label: str, name: str, style: str) -> list[str]:
        return [label, *(cell(getattr(result, name), style) for result in results)]

    rows = [
        row("perplexity", "perplexity", ",.2f"),
        row("  without unknown words", "perplexity_without_oov", ",.2f"),
        row("bits per byte", "bits_per_byte", ".4f"),
        row("sentences", "sentences", ","),
        row("tokens", "tokens", ","),
        row("unknown words", "oovs", ","),
        row("zero probability", "zero_probability_share", ".2%"),
    ]
    if adaptation := results[0].adaptation:
        rows.insert(0, ["adapted by", *[adaptation["adapt"]] * len(results)])
    shares = [result.matched_order_shares or {} for result in results]
    for order in sorted(set().union(*shares)):
        label = f"matched at order {order}" if order else "matched at no order"
        rows.append([label, *(cell(by_order.get(order), ".2%") for by_order in shares)])
    if top_k := results[0].top_k:
        rows.append(row(f"top-{top_k} accuracy", "top_k_accuracy", ".2%"))
        rows.append(row("keystrokes saved", "keystrokes_saved", ".2%"))
    return rows


@command(
    options.MODEL,
    options.ARPA_TOKENIZER,
    argument("file", "FILE", "lines to score (default: -, standard input)", nargs="?", default="-"),
    argument("--context", "TEXT", "what comes before each line", default=""),
    switch(
        "--eos",
        "score the end of the sentence too (default: yes, except with --rank)",
        BooleanOptionalAction,
    ),
    one_of(
        switch("--per-token", "add each token's surprisal and matched order"),
        switch("--rank", "sort the lines as continuations of the context"),
        switch("--nbest", "rescore lines of ID SCORE TEXT; print each ID's best"),
    ),
    *speech.RESCORING,
    argument(
        "--tune",
        ("FILE", "REFERENCES"),
        f"{_TUNE_HELP}; with --nbest, the weights, on these other lists and their references",
        nargs="+",
    ),
    _ADAPTING,
    options.JSON,
    options.READING,
)
def score_command(args: Namespace) -> None:
    from nextword.text.reading import read_lines

    _settle_tune(args)
    for name in speech.RESCORING_FIELDS:
        if not args.nbest and getattr(args, name) is not None:
            raise UserError(f"--{name.replace('_', '-')} applies to n-best lists; add --nbest.")
    if args.nbest and (args.context or args.eos is False):
        raise UserError("--nbest scores whole sentences; leave out --context and --no-eos.")
    # A blank line gets its result too, so that the output lines up with the input.
    reading = replace(read_settings(args, ReadSettings), keep_empty_lines=not args.rank)
    if args.nbest:
        reading = replace(reading, format="text", split_sentences=False)
    adapting = _adapting(args, args.tune[0] if args.tune and not args.nbest else None, reading)
    if adapting.method and (args.rank or args.nbest):
        raise UserError("--adapt reads one text, not alternatives; leave out --rank and --nbest.")
    model = nextword.load(args.model, args.tokenizer)
    if not model.is_distribution:
        note(f"{args.model} is not a distribution: its scores rank, but are not probabilities.")

    def read(file: str) -> list[str]:
        # Candidates may well differ only in a number, which the check would take for an id.
        return list(chain.from_iterable(read_lines(file, reading, is_checked=False)))

    if args.nbest:
        speech.rescore(model, read, args)
    elif args.rank:
        _rank(model, read(args.file), args)
    else:
        _score(model, reading, adapting, args)


def _score(
    model: "LanguageModel", reading: ReadSettings, adapting: "Adapting", args: Namespace
) -> None:
    from nextword.adapting import explain_adapting
    from nextword.scoring import LONG_LINE, explain_parts
    from nextword.text.reading import read_lines_or_parts

    eos, is_checked = args.eos is not False, args.file != "-"  # a pipe is answered line by line
    cut_after = None if args.per_token or adapting.method else LONG_LINE

    def batches() -> Iterator[list[str]]:
        """Yield the ordinary lines. A long one is printed here, after all the lines before it."""
        for batch in read_lines_or_parts(args.file, reading, cut_after, is_checked=is_checked):
            if isinstance(batch, tuple):
                _print_long(batch, explain_parts(model, batch, args.context, eos), args.json)
            else:
                yield batch

    how = args.context, eos, args.per_token, adapting
    mark = {"adapt": adapting.method} if adapting.method else {}
    for lines, scores in explain_adapting(model, batches(), *how):
        if args.json:
            print_json(score.to_dict() | mark for score in scores)
        else:
            print_lines(chain.from_iterable(map(_as_text, lines, scores)))


def _print_long(parts: Sequence[bytes], score: "LineScore", as_json: bool) -> None:
    if as_json:
        return print_json([score.to_dict()])
    print(next(_as_text("", score)), parts[0].decode().lstrip(), sep="", end="")
    for part in parts[1:-1]:
        print(part.decode(), end="")
    print_lines([parts[-1].decode().rstrip()])


def _settle_tune(args: Namespace) -> None:
    """--tune takes one file, or two with --nbest. One more is the file to score."""
    wanted = 2 if args.nbest else 1
    if args.tune and len(args.tune) == wanted + 1 and args.file == "-":
        args.file = args.tune.pop()
    if args.tune and len(args.tune) != wanted:
        raise UserError("Give --tune FILE with --adapt, or --tune FILE REFERENCES with --nbest.")


def _as_text(line: str, score: "LineScore") -> Iterator[str]:
    yield f"{score.logprob:.4f}\t{score.tokens}\t{line.strip()}"
    for token in score.per_token or ():
        order = "" if token.order is None else f"\torder {token.order}"
        unknown = "\tunknown" * token.unknown
        yield f"\t{token.surprisal_bits:.2f} bits\t{token.token}{order}{unknown}"


def _rank(model: "LanguageModel", lines: list[str], args: Namespace) -> None:
    from nextword.scoring import finite

    ranked = model.rank(args.context, [line.strip() for line in lines], bool(args.eos))
    if args.json:
        print_json({"text": text, "logprob": finite(logprob)} for text, logprob in ranked)
    else:
        print_lines(f"{logprob:.4f}\t{text}" for text, logprob in ranked)


@command(
    options.MODEL,
    options.ARPA_TOKENIZER,
    argument("context", "CONTEXT", "the sentence so far; may be empty"),
    flags_for(SuggestSettings),
    _RAW,
    _BLOCK,
    options.JSON,
)
def suggest_command(args: Namespace) -> None:
    settings = read_settings(args, SuggestSettings)
    model = nextword.load(args.model, args.tokenizer)
    found = model.suggest(args.context, **to_dict(settings), raw=args.raw, block=args.block or ())
    if args.json:
        print_json({"token": token, "probability": probability} for token, probability in found)
    else:
        print_lines(f"{token}\t{probability:.4g}" for token, probability in found)


@command(
    options.MODEL,
    options.ARPA_TOKENIZER,
    argument("--prompt", "P", "how each sample begins", default=""),
    argument("-n", "N", "samples (default: 1)", type=int, default=1),
    flags_for(Sampling),
    _RAW,
    _BLOCK,
    options.JSON,
)
def generate_command(args: Namespace) -> None:
    from nextword.sampling import generate

    sampling = read_settings(args, Sampling)
    model = nextword.load(args.model, args.tokenizer)
    for text in generate(model, args.prompt, args.n, sampling, args.raw, args.block or ()):
        print_result(text, {"text": text}, args.json)


@command(
    options.MODEL,
    options.ARPA_TOKENIZER,
    argument("words", "FILE", BLOCK_HELP),
    options.out("MODEL"),
)
def block_command(args: Namespace) -> None:
    model = nextword.block(nextword.load(args.model, args.tokenizer), args.out, args.words)
    note(f"Wrote {args.out}, with {len(model.blocked.entries):,} blocked entries.")
