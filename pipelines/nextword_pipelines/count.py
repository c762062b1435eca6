"""Counts n-grams into sharded tables, with one shuffle. Several inputs are counted as one text."""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from nextword.errors import UserError
from nextword.executor import Executor, Job
from nextword.ngram.counting import count_tables
from nextword.ngram.counting.count_tables import CountTables
from nextword.ngram.counting.inputs import (
    Input,
    Locations,
    checked,
    leaving_out,
    open_inputs,
    origins_of,
    read_inputs,
)
from nextword.ngram.counting.routes import plan_routes
from nextword.ngram.counting.sources import (
    Source,
    merge_vocabularies,
    merged_tokenizer,
    renumber,
)
from nextword.ngram.counting.tasks import (
    CountJob,
    RecordSet,
    sample_contexts,
    shared_contexts,
    summarise,
)
from nextword.ngram.settings import DEFAULT_ORDER, CountSettings
from nextword.ngram.tree.layout import Bounds, described, shard_name
from nextword.ngram.tree.sharding import MAX_SHARDS, SAMPLES_PER_SHARD, plan_bounds
from nextword.safety.repeats import find_repeats
from nextword.storage.decontaminate import LeftOut
from nextword.storage.folder import Folder, PathLike
from nextword.storage.manifest import Stored
from nextword.storage.output import Output
from nextword.text.codec import Codec
from nextword.text.settings import CorpusSettings
from nextword.text.tokenizers import Tokenizer
from nextword_pipelines.corpus import working_in
from nextword_pipelines.runner import BeamExecutor

Settings = TypeVar("Settings", bound=CountSettings)

_MOST_PART_WORDS = 20 << 20  # of records in one scatter task, at 8 bytes each in memory


def count(
    sources: Locations,
    out: PathLike | Folder,
    settings: CountSettings | None = None,
    *,
    executor: Executor | None = None,
    source_weights: Sequence[float] = (),
    left_out: LeftOut = LeftOut(),
) -> CountTables:
    """Count the train split of datasets, adding any count tables and count files among them."""
    with working_in(root := Folder.at(out), count_tables.KIND) as work:
        job = count_job(sources, root, settings or CountSettings(), work, source_weights, left_out)
        return CountTables((executor or BeamExecutor()).run(job, root, work))


def count_job(
    sources: Locations,
    out: Folder,
    settings: CountSettings,
    work: Folder,
    source_weights: Sequence[float] = (),
    left_out: LeftOut = LeftOut(),
) -> Job[Stored]:
    """Find the sources, and return the rest of the job."""
    reading = CorpusSettings(source_weights=tuple(source_weights))
    inputs, texts = open_inputs(sources, reading, partial(Tokenizer, "whitespace"))
    if texts:
        raise UserError(
            f"{next(iter(texts))} is not a dataset or counts; make a dataset with `nextword "
            "prepare`, or give the text to `nextword ngram`."
        )
    if any(out.uri == given.name for given in inputs):
        raise UserError(f"{out} is one of the inputs; give --out another folder.")
    return partial(_check_and_count, inputs, out, with_order(settings, inputs), left_out, work)


def _check_and_count(
    inputs: Sequence[Input],
    out: Folder,
    settings: CountSettings,
    left_out: LeftOut,
    work: Folder,
    executor: Executor,
) -> Stored:
    inputs = leaving_out(checked(inputs, executor, work), left_out, executor, work)
    return count_inputs(inputs, out, settings, executor)


def count_inputs(
    inputs: Sequence[Input], out: Folder, settings: CountSettings, executor: Executor
) -> Stored:
    recorded = {field.name: getattr(settings, field.name) for field in fields(CountSettings)}
    fingerprints = {"sources": [given.fingerprint for given in inputs]}
    with Output(
        out, count_tables.KIND, recorded, fingerprints, origins=origins_of(inputs)
    ) as output:
        return output.finished or _count(inputs, output, settings, executor)


def with_order(settings: Settings, inputs: Sequence[Input]) -> Settings:
    """The settings with their order filled in, unless it waits on a file."""
    if not settings.order and any(given.files for given in inputs):
        return settings
    held = [(given.name, given.tables.order) for given in inputs if given.tables]
    return replace(settings, order=resolve_order(settings.order, held))


def resolve_order(wanted: int | None, held: Sequence[tuple[str, int | None]]) -> int:
    """The order to use, given each input's name and the order of its counts, if it has any."""
    order = wanted or min((most for _, most in held if most), default=DEFAULT_ORDER)
    for name, most in held:
        if most and most < order:
            raise UserError(
                f"{name} holds counts up to order {most}; give --order {most} or less, or count "
                f"the text again with --order {order}."
            )
    return order


def _count(
    inputs: Sequence[Input], output: Output, settings: CountSettings, executor: Executor
) -> Stored:
    scratch = output.scratch
    sources = read_inputs(inputs, executor, scratch)
    order = resolve_order(settings.order, [(source.name, source.order) for source in sources])
    tokenizer = merged_tokenizer(sources)
    every_word, word_counts, merged_ids = merge_vocabularies(sources)
    vocabulary, capped_ids = every_word.capped(
        word_counts, settings.vocab_size, settings.vocab_min_count
    )
    # The shuffle has a packet for each part and shard, so a large corpus gets larger parts.
    tokens = int(word_counts.sum())
    part_size = min(max(2 * settings.shard_tokens, tokens // 128), _MOST_PART_WORDS // order)
    parts, streamed = list[RecordSet](), 0
    for index, (source, ids) in enumerate(zip(sources, merged_ids, strict=True)):
        ids = capped_ids[ids if source.part_ids is None else ids[source.part_ids]]
        parts += (own := renumber(source.parts(order, part_size), ids, scratch, f"ids-{index}"))
        streamed += 0 if source.order else sum(part.size for part in own)

    output.require_space(order * streamed / 2)  # the shuffle alone, if most records are repeats
    bounds = _plan(parts, order, settings.shard_tokens, scratch, executor)
    most = 3 * max(settings.shard_tokens, sum(part.size for part in parts) // MAX_SHARDS)
    job = CountJob(order, len(vocabulary), bounds, most, output.data, scratch)
    sizes, numbered = [part.size for part in parts], list(enumerate(parts))
    dealt = executor.map("scatter", job.scatter, numbered, scratch, sizes=sizes, unit="tokens")
    shards, sizes = range(len(bounds)), np.sum(dealt, axis=0).tolist()
    regrouped, routes = plan_routes(len(parts), sizes)
    executor.map("regroup", job.regroup, regrouped, scratch)
    loads = [sum(sizes[shard] for shard in route.shards) for route in routes]
    counted = executor.map("count", job.count, routes, scratch, sizes=loads, unit="tokens")
    tallies = list(chain(*counted))
    shared = shared_contexts(bounds)
    holders = [len(holding) for holding in shared.values()]
    tallies += executor.map("sum", job.sum_shares, [*shared], scratch, sizes=holders, unit="shares")

    names = [*map(shard_name, shards), *map(count_tables.sums_name, shared)]
    files = {name: tally["file"] for name, tally in zip(names, tallies, strict=True)}
    codec = Codec(tokenizer, vocabulary)
    files |= codec.save(output.data)
    weighted = [(given.stored, given.weight) for given in inputs]
    files |= find_repeats(weighted, order, scratch, executor).write(output.data)
    files[count_tables.BOUNDS_FILE] = output.data.write_arrays(
        count_tables.BOUNDS_FILE, {"bounds": bounds.ravel()}
    )
    info = {"order": order, "tokens": tokens, **summarise(tallies), "shard_sizes": sizes}
    info |= described(codec) | _provenance(sources, is_capped=len(vocabulary) < len(every_word))
    return output.commit(files, info)


def _plan(
    parts: Sequence[RecordSet], order: int, shard_tokens: int, scratch: Folder, executor: Executor
) -> Bounds:
    size = sum(part.size for part in parts)
    shards = min(-(-size // shard_tokens), MAX_SHARDS)
    sample = np.empty((order - 1, 0), np.int32)
    if shards > 1 and order > 1:
        share = min(SAMPLES_PER_SHARD * shards / size, 1)
        tasks = [(index, part, share) for index, part in enumerate(parts)]
        sizes = [part.size for part in parts]
        drawn = executor.map("sample", sample_contexts, tasks, scratch, sizes=sizes, unit="tokens")
        sample = np.concatenate([np.array(some, np.int32) for some in drawn], axis=1)
    return plan_bounds(sample, shards)


def _provenance(sources: Sequence[Source], is_capped: bool) -> dict[str, Any]:
    limits = [source.limit for source in sources if source.limit]
    facts: dict[str, Any] = {
        "vocabulary_limit": "capped" if is_capped else min(limits, default=None)
    }
    facts["is_complete"] = all(source.is_complete for source in sources)
    if len(sources) == 1 and sources[0].lineage:
        facts["dataset"] = sources[0].lineage
    return facts
