"""The commands that process a corpus: `prepare`, `filter` and `select`."""

from argparse import Namespace
from typing import TYPE_CHECKING

from nextword.progress import note
from nextword.settings import field_names
from nextword.text.settings import ReadSettings
from nextword_cli import options
from nextword_cli.flags import argument, command, flags_for, read_settings
from nextword_cli.printing import print_json, print_result
from nextword_pipelines.filter import FilterSettings, SelectSettings, filter_corpus, select
from nextword_pipelines.prepare import PrepareSettings, prepare
from nextword_pipelines.prepare.codec_settings import CodecSettings

if TYPE_CHECKING:
    from nextword.storage.manifest import Stored

_LIMITS = ("min", "max", "starts", "models")  # A run with none of these has no cut to pass on.


@command(
    options.CORPUS,
    options.out("DATASET"),
    *options.PREPARING,
    options.SPLITS,
    options.JSON,
    *options.BEAM,
)
def prepare_command(args: Namespace) -> None:
    from nextword.reports import dataset_report

    settings = read_settings(args, PrepareSettings)
    dataset = prepare(args.corpus, args.out, settings, executor=options.read_beam(args))
    note(dataset_report(dataset.stored.root.uri, dataset.stored))
    if args.json:
        print_json([{"fingerprint": dataset.fingerprint, **dataset.stored.manifest.info}])


@command(
    options.MODEL,
    options.CORPUS,
    options.out("DIR"),
    flags_for(FilterSettings, skip=field_names(ReadSettings), repeated=["exclude"]),
    options.JSON,
    *options.BEAM,
    options.READING,
)
def filter_command(args: Namespace) -> None:
    settings, executor = read_settings(args, FilterSettings), options.read_beam(args)
    stored = filter_corpus(args.model, args.corpus, args.out, settings, executor=executor)
    _report(stored, f"give --cutoffs {args.out}", args.json)


@command(
    argument("in_domain", "IN_DOMAIN", "text of the kind that you want"),
    argument("pool", "POOL", "the corpus to select from", nargs="+"),
    options.out("DIR"),
    flags_for(SelectSettings, skip=field_names(CodecSettings), repeated=["exclude"]),
    options.JSON,
    *options.BEAM,
    options.READING,
    flags_for(CodecSettings, title="preparing the in-domain text", skip=field_names(ReadSettings)),
)
def select_command(args: Namespace) -> None:
    settings, executor = read_settings(args, SelectSettings), options.read_beam(args)
    stored, out = select(args.in_domain, args.pool, args.out, settings, executor=executor), args.out
    _report(
        stored,
        f"run `filter {out}/in-domain TEXT --against {out}/general --cutoffs {out}`",
        args.json,
    )


def _report(stored: "Stored", again: str, as_json: bool) -> None:
    from nextword_pipelines.filter.keeping import DOCUMENTS
    from nextword_pipelines.filter.report import report

    note(report(stored))
    band = stored.manifest.info["cutoffs"]
    if band["by"] != "random" and any(band.get(key) is not None for key in _LIMITS):
        note(f"To cut other text at the same scores, {again}.")
    folder = str(stored.data / DOCUMENTS)
    print_result(folder, {"folder": folder, **stored.manifest.info}, as_json)
