"""Builds an n-gram model from count tables, counting and preparing first where it has to."""

from collections.abc import Sequence
from dataclasses import fields

from nextword.executor import Executor
from nextword.ngram import layout
from nextword.ngram.counts import CountTables
from nextword.ngram.estimation import Estimation
from nextword.ngram.inputs import Location, open_inputs
from nextword.ngram.model import NgramModel
from nextword.ngram.settings import CountSettings, NgramSettings
from nextword.settings import to_dict
from nextword.storage.folder import Folder, PathLike
from nextword.storage.manifest import Stored
from nextword.storage.output import Output
from nextword_pipelines.count import count, resolve_order
from nextword_pipelines.runner import BeamExecutor


def build_ngram(
    sources: Location | Sequence[Location],
    out: PathLike | Folder,
    settings: NgramSettings | None = None,
    *,
    executor: Executor | None = None,
) -> NgramModel:
    settings, executor = settings or NgramSettings(), executor or BeamExecutor()
    inputs = open_inputs(sources, None)
    fingerprints = {"sources": [given.fingerprint for given in inputs]}
    with Output(out, layout.KIND, to_dict(settings), fingerprints) as output:
        if not (stored := output.finished):
            tables = inputs[0].tables
            if not tables or len(inputs) > 1 or settings.vocab_size or settings.vocab_min_count:
                counting = CountSettings(
                    **{f.name: getattr(settings, f.name) for f in fields(CountSettings)}
                )
                tables = count(sources, output.scratch / "counts", counting, executor=executor)
            stored = _estimate(tables, output, settings, executor)
    return NgramModel(stored.on_disk())


def _estimate(
    tables: CountTables, output: Output, settings: NgramSettings, executor: Executor
) -> Stored:
    order = resolve_order(settings.order, [(tables.stored.root.uri, tables.order)])
    job, codec, unigrams = Estimation.begin(tables, settings, order, output.data, output.scratch)
    sizes = tables.shard_sizes if order > 1 else []
    shards = executor.map(
        "estimate", job.finish_shard, range(len(sizes)), output.scratch, sizes=sizes, unit="tokens"
    )
    files = codec.save(output.data)
    return layout.commit_model(output, files, unigrams, job.bounds, shards, job.smoother.traits, {})
