"""The commands that build n-gram models: `count`, `ngram` and `prune`."""

from argparse import Namespace

from nextword.ngram.prune_settings import PruneSettings
from nextword.ngram.settings import CountSettings, NgramSettings
from nextword.progress import note
from nextword.text.settings import CorpusSettings
from nextword_cli import options
from nextword_cli.flags import argument, command, flags_for, read_settings, switch
from nextword_cli.printing import print_json, print_written
from nextword_pipelines.prepare import PrepareSettings


@command(
    argument("sources", "DATASET", "several datasets or counts are added up", nargs="+"),
    options.out("COUNTS"),
    flags_for(CountSettings, title="n-grams"),
    flags_for(CorpusSettings, only=["source_weights"]),
    options.JSON,
    *options.BEAM,
)
def count_command(args: Namespace) -> None:
    from nextword.reports import counts_report
    from nextword_pipelines.count import count

    settings = read_settings(args, CountSettings)
    weights, executor = read_settings(args, CorpusSettings).source_weights, options.read_beam(args)
    tables = count(args.sources, args.out, settings, executor=executor, source_weights=weights)
    note(counts_report(tables.stored.root.uri, tables.stored))
    if args.json:
        print_json([tables.stored.manifest.info])


@command(
    argument(
        "sources",
        "SOURCE",
        "text (files, folders, globs, URLs, -), datasets, count tables or count files",
        nargs="+",
    ),
    options.NGRAM_OUT,
    argument("--name", "NAME", "register the model under this name"),
    options.PROMOTE,
    switch("--quantize", "store values in 8 bits: a compact folder, or KenLM's trie"),
    flags_for(NgramSettings, title="n-grams"),
    *options.PREPARING,
    options.JSON,
    *options.BEAM,
)
def ngram_command(args: Namespace) -> None:
    settings = options.read_ngram(args), read_settings(args, PrepareSettings)
    executor = options.read_beam(args)

    from nextword.reports import ngram_report
    from nextword.storage.folder import Folder
    from nextword.storage.manifest import Stored
    from nextword_cli.named_ngram import built_ngram

    how = executor, args.name, args.promote, args.quantize
    with built_ngram(args.sources, args.out, settings, *how) as stored:
        manifest = stored.manifest
    note(ngram_report(args.out, Stored(Folder.at(args.out), manifest)))
    if args.json:
        print_json([manifest.info])


@command(
    options.MODEL,
    options.NGRAM_OUT,
    flags_for(PruneSettings),
    options.ARPA_TOKENIZER,
    options.JSON,
    *options.BEAM,
)
def prune_command(args: Namespace) -> None:
    from nextword.ngram.toolkit import prune
    from nextword_pipelines.runner import LightExecutor

    settings = read_settings(args, PruneSettings)
    executor = LightExecutor(args.workers, args.beam_options)
    written = prune(args.model, args.out, settings, tokenizer=args.tokenizer, executor=executor)
    print_written(args.out, written, args.json)
