"""Builds an n-gram model from count tables, preparing and counting first where it has to."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from nextword.errors import UserError
from nextword.executor import Executor, Job
from nextword.ngram.arpa import is_arpa, refuse_foreign_ending
from nextword.ngram.binary import is_binary, is_model_file
from nextword.ngram.counting.count_tables import CountTables
from nextword.ngram.counting.inputs import (
    COUNT_FILE_SETTINGS,
    Input,
    Locations,
    checked,
    leaving_out,
    open_inputs,
    origins_of,
    stored_input,
)
from nextword.ngram.estimation import Estimation
from nextword.ngram.estimation.smoothing import smoother_class
from nextword.ngram.settings import NgramSettings
from nextword.ngram.tree import layout
from nextword.ngram.tree.model import NgramModel
from nextword.safety.from_counts import SharedNgrams, support_of_counts
from nextword.settings import to_dict
from nextword.storage.decontaminate import LeftOut
from nextword.storage.folder import Folder, PathLike
from nextword.storage.large_file import work_folder
from nextword.storage.manifest import Manifest, Stored
from nextword.storage.output import Output
from nextword_pipelines.corpus import working_in
from nextword_pipelines.count import count_inputs, resolve_order, with_order
from nextword_pipelines.prepare import PrepareSettings
from nextword_pipelines.prepare.codec import count_file_tokenizer, refuse_unused
from nextword_pipelines.prepare.job import Text, find_text
from nextword_pipelines.runner import BeamExecutor


def build_ngram(
    sources: Locations,
    out: PathLike | Folder,
    settings: NgramSettings | None = None,
    text_settings: PrepareSettings | None = None,
    *,
    executor: Executor | None = None,
) -> NgramModel:
    """The model of all `sources` together: text, datasets, count tables and count files.

    Text is read as `text_settings` say, and none is set aside. Of a dataset, or of a folder whose
    files are named for splits, only train is used.
    """
    return NgramModel.of_job(store_ngram(sources, out, settings, text_settings, executor))


def build_arpa(
    sources: Locations,
    out: PathLike,
    settings: NgramSettings | None = None,
    text_settings: PrepareSettings | None = None,
    *,
    executor: Executor | None = None,
) -> Manifest:
    """As `build_ngram`, to an ARPA or KenLM file. Returns the manifest of the model behind it."""
    with exported(sources, out, settings, text_settings, executor) as model:
        return model.stored.manifest


@contextmanager
def exported(
    sources: Locations,
    out: PathLike,
    settings: NgramSettings | None,
    text_settings: PrepareSettings | None,
    executor: Executor | None,
    exclude_lines: Sequence[str] = (),
    quantize: bool = False,
) -> Iterator[NgramModel]:
    """Write a file or a quantised folder. Yield the exact model, whose folder is then deleted."""
    from nextword.ngram.binary.writing import check_order
    from nextword.ngram.toolkit import check_destination, deliver_exact

    settings, executor = settings or NgramSettings(), executor or BeamExecutor()
    if not smoother_class(settings).traits(settings.order or 2).has_arpa_form:
        raise UserError(
            f"A model with {settings.smoothing} smoothing has no exact ARPA form; give --out a "
            f"folder{' without --quantize' * quantize}, or choose kneser-ney, witten-bell or katz."
        )
    check_destination(out, quantize)
    if is_binary(out):
        check_order(settings.order, out)
    work = work_folder(target := Folder.at(out), "model")
    stored = store_ngram(sources, work, settings, text_settings, executor, exclude_lines)
    model = NgramModel.of_job(stored)
    deliver_exact(model.stored, target.uri, quantize, executor)
    yield model
    work.delete()
    model.stored.root.delete()  # its copy, if `out` is in an object store


def store_ngram(
    sources: Locations,
    out: PathLike | Folder,
    settings: NgramSettings | None,
    text_settings: PrepareSettings | None,
    executor: Executor | None,
    exclude_lines: Sequence[str] = (),
) -> Stored:
    """As `build_ngram`, without opening the model."""
    with working_in(root := check_model_folder(out), layout.KIND) as work:
        chosen = settings or NgramSettings(), text_settings or PrepareSettings()
        job = ngram_job(sources, root, *chosen, work, exclude_lines)
        return (executor or BeamExecutor()).run(job, root, work)


def check_model_folder(out: PathLike | Folder) -> Folder:
    if is_model_file((root := Folder.at(out)).uri):
        raise UserError(f"{out} names an ARPA or KenLM file; give a folder, or call build_arpa.")
    refuse_foreign_ending(root.uri)
    return root


def ngram_job(
    sources: Locations,
    out: Folder,
    settings: NgramSettings,
    reading: PrepareSettings,
    work: Folder,
    exclude_lines: Sequence[str] = (),
) -> Job[Stored]:
    """Find and check the sources, and return the rest of the job."""
    inputs, texts = open_inputs(sources, reading, lambda: count_file_tokenizer(reading))
    for model in filter(is_arpa, texts):
        raise UserError(f"{os.fspath(model)} is a model already; see `nextword convert`.")
    reading = replace(
        reading, source_weights=tuple(texts.values()) if {*texts.values()} - {1} else ()
    )
    if not texts:
        used: dict[str, Any] = dict.fromkeys(COUNT_FILE_SETTINGS[1:])
        refuse_unused(replace(reading, **used) if inputs[-1].files else reading, inputs)
    text = find_text([*texts], out, layout.KIND, reading, work, exclude_lines) if texts else None
    left_out = LeftOut([exclude_lines])
    return partial(_build, inputs, text, left_out, out, with_order(settings, inputs), work)


def _build(
    inputs: list[Input],
    text: Text | None,
    left_out: LeftOut,
    out: Folder,
    settings: NgramSettings,
    work: Folder,
    executor: Executor,
) -> Stored:
    inputs = leaving_out(checked(inputs, executor, work), left_out, executor, work)
    recorded = to_dict(settings)
    fingerprints: dict[str, Any] = {"sources": [given.fingerprint for given in inputs]}
    if plan := text and text.plan(executor):
        recorded, fingerprints = plan.recorded | recorded, plan.inputs | fingerprints
    origins = origins_of(inputs, plan.corpus.files if plan else ())
    with Output(out, layout.KIND, recorded, fingerprints, origins=origins) as output:
        if output.finished:
            return output.finished
        facts: dict[str, Any] = {}
        if plan:
            dataset = plan.write(output.scratch / "dataset").stored
            facts = {key: dataset.manifest.info[key] for key in ("skipped", "looks_tokenised")}
            inputs = [*inputs, replace(stored_input(dataset), name="the text")]
        tables = inputs[0].tables
        is_changed = inputs[0].weight > 1 or settings.vocab_size or settings.vocab_min_count
        if not tables or len(inputs) > 1 or is_changed:
            counted = count_inputs(inputs, output.scratch / "counts", settings, executor)
            tables = CountTables(counted)
        if not plan and "dataset" in tables.facts:
            facts["dataset"] = tables.facts["dataset"]
        return _estimate(tables, output, settings, facts, executor)


def _estimate(
    tables: CountTables,
    output: Output,
    settings: NgramSettings,
    facts: dict[str, Any],
    executor: Executor,
) -> Stored:
    order = resolve_order(settings.order, [(tables.stored.root.uri, tables.order)])
    settings = replace(settings, order=order)  # which checks `min_counts` against it
    if max(settings.min_counts) == 1:  # 8 bytes for each n-gram, and more for its context
        output.require_space(8 * sum(tables.facts["ngrams"][:order]))
    job, codec, unigrams = Estimation.begin(tables, settings, order, output.data, output.scratch)
    job = replace(job, observer=SharedNgrams.of(tables, output.scratch))
    sizes, smoother = tables.shard_sizes if order > 1 else [], job.smoother
    shards = executor.map(
        "estimate", job.finish_shard, range(len(sizes)), output.scratch, sizes=sizes, unit="tokens"
    )
    facts = facts | layout.described(codec)
    facts |= {"tokens": int(tables.word_counts.sum()), "fallback_orders": []}
    if smoother.fallback:
        orders, ngrams = range(1, order + 1), tables.facts["ngrams"]
        failed = [n for n in orders if ngrams[n - 1] and not smoother.estimated_discounts(n)]
        facts |= {"discounts": list(map(smoother.discounts, orders)), "fallback_orders": failed}
    files = codec.save(output.data)
    traits = replace(smoother.traits(order), smoothing=settings.smoothing)
    files |= support_of_counts(tables, codec.vocabulary, order, output, executor)
    return layout.commit_model(output, files, unigrams, job.bounds, shards, traits, facts)
