"""The commands that take stored outputs of several kinds: `mix`, `convert` and `info`."""

from argparse import Namespace
from pathlib import Path
from typing import get_args

from nextword.errors import UserError
from nextword.progress import note
from nextword.query_settings import Context
from nextword.settings import field_names
from nextword.text.settings import ReadSettings
from nextword_cli import options
from nextword_cli.flags import argument, command, flags_for, one_of, read_settings, switch
from nextword_cli.printing import print_json, print_written
from nextword_serving.settings import OnnxSettings


@command(
    options.MODELS,
    options.NGRAM_OUT,
    one_of(
        argument("--weights", "W,W", "one for each model, adding up to 1"),
        argument("--tune", "FILE", "fit the weights to this held-out text"),
        required=True,
    ),
    argument(
        "--context",
        None,
        "how a neural model reads the text of --tune (default: sentence)",
        choices=get_args(Context),
        default="sentence",
    ),
    switch(
        "--exact",
        "keep n-gram models apart and mix them at query time, as neural models always are",
    ),
    options.JSON,
    options.WORKERS,
    options.READING,
)
def mix_command(args: Namespace) -> None:
    from nextword.text.reading import all_lines
    from nextword_cli.mixing import mix
    from nextword_pipelines.runner import LightExecutor

    reading = read_settings(args, ReadSettings)
    written = mix(
        args.model,
        args.out,
        weights=options.numbers("weights", args.weights),
        tune=all_lines(args.tune, reading)
        if args.tune and reading != ReadSettings()
        else args.tune,
        context=args.context,
        exact=args.exact,
        executor=LightExecutor(args.workers),
    )
    print_written(args.out, written, args.json)


@command(
    argument("source", "SOURCE", "a model, or count tables"),
    argument(
        "out",
        "OUT",
        "by its ending: .arpa or .lm (compressed or not) or KenLM's .bin, .binary or .klm for an "
        "n-gram model, .onnx for a recurrent one, .parquet or .txt for counts; any other name is "
        "a folder",
    ),
    switch("--quantize", "store values in 8 bits: a compact folder, KenLM's trie or ONNX"),
    switch("--nemo", "spell a subword n-gram model's tokens in NeMo's coding, chr(id + 100)"),
    options.ARPA_TOKENIZER,
    options.JSON,
    *options.BEAM,
    flags_for(OnnxSettings, title="for ONNX", skip=("quantize",)),
)
def convert_command(args: Namespace) -> None:
    from nextword_cli.conversion import convert
    from nextword_pipelines.runner import LightExecutor

    is_onnx_given = any(name in args for name in field_names(OnnxSettings) if name != "quantize")
    written = convert(
        args.source,
        args.out,
        quantize=args.quantize,
        nemo=args.nemo,
        tokenizer=args.tokenizer,
        onnx=read_settings(args, OnnxSettings) if is_onnx_given else None,
        executor=LightExecutor(args.workers, args.beam_options),
    )
    print_written(args.out, written, args.json)


@command(
    argument(
        "path",
        "PATH",
        "a dataset, count tables, a model, the folder of a run, or models:/NAME for a name's "
        "versions and decisions",
    ),
    switch("--verify", "check every file's checksum"),
    argument("--plot", "FILE", "draw a dataset's rank-frequency plot (.png, .svg or .pdf)"),
    options.JSON,
)
def info_command(args: Namespace) -> None:
    from nextword_cli.description import describe

    descriptions = describe(args.path, verify=args.verify)
    if args.plot:
        datasets = [facts["path"] for facts, _ in descriptions if facts.get("kind") == "dataset"]
        if not datasets:
            raise UserError(f"--plot draws a dataset's words, and {args.path} is not a dataset.")
        if Path(args.plot).suffix.lower() not in (".png", ".svg", ".pdf"):
            raise UserError(f"--plot {args.plot}; end the file's name in .png, .svg or .pdf.")
        from nextword_cli.rank_frequency import plot_rank_frequency

        plot_rank_frequency(datasets[0], args.plot)
        note(f"The rank-frequency plot is in {args.plot}.")
    if args.json:
        print_json(description.facts for description in descriptions)
    else:
        print(f"\n\n{'-' * 40}\n\n".join(description.text for description in descriptions))
