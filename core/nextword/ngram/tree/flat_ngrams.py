"""Converts between the sharded tree and flat lists of n-grams, such as an ARPA file has.

ARPA keeps a back-off weight on its n-gram. The tree keeps it on the context, which belongs to
another shard than the n-gram does. `listed` brings the two together by reading the mapped shards,
and `assemble` separates them again with one shuffle.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nextword.arrays.memory import keep_freed_memory
from nextword.executor import Executor
from nextword.jit import allocating_kernel
from nextword.ngram.model import HistoryModel
from nextword.ngram.tree import layout, sharding
from nextword.ngram.tree.assembly import levels_from_records
from nextword.ngram.tree.layout import NO_WORD, Bounds, Level, Values, WrittenShard, write_shard
from nextword.ngram.tree.levels import ngram_records
from nextword.ngram.tree.model import NgramModel
from nextword.ngram.tree.sharding import Packets, Records, plan_bounds, write_scattered
from nextword.ngram.tree.unopened import UnopenedModel
from nextword.storage.folder import Folder, damaged
from nextword.storage.output import Output

SHARD_RECORDS = 1 << 19  # few enough to be sorted within a core's cache
_SCATTERS = 256  # the number of scatter tasks to aim for; every shard reads from each of them
_SCATTER_SHARDS = (1, 8)  # the least and the most records for one such task, in SHARD_RECORDS
_INHERITED = ("dataset", "bos_logprob", "tokenizer_is_assumed")

Valued = tuple[Records, Values]  # as `levels_from_records` takes them


class Listed(NamedTuple):
    """N-grams of one order, as an ARPA file lists them."""

    records: Records
    logprobs: Values
    backoffs: Values


class Spilled(NamedTuple):
    """A scratch file of `Listed` n-grams."""

    name: str
    ngrams: int
    records: int  # n-grams and back-off weights
    sample: Records  # of their contexts


def inherited(model: HistoryModel | UnopenedModel) -> dict[str, Any]:
    """Return the manifest entries that a model passes on to one that is derived from it."""
    info = model.stored.manifest.info
    return layout.described(model.codec) | {key: info[key] for key in _INHERITED if key in info}


def ngram_counts(model: NgramModel) -> list[int]:
    """Return the number of n-grams of each order, up to the last order that has any."""
    counts = [len(model.unigrams), *model.tree.sizes.sum(axis=1).tolist()]
    while not counts[-1]:
        counts.pop()
    return counts


def checked_records(model: NgramModel, levels: Sequence[Level], order: int) -> Records:
    """Return one shard's n-grams of an order from 2 up, with ids checked to be in range."""
    records = ngram_records(levels, order - 1)
    if records.view(np.uint32).max(initial=0) >= len(model.unigrams):
        raise damaged(model.stored.root)
    return records


def listed(model: NgramModel, order: int, shard: int) -> Listed:
    """Return one shard's n-grams of one order, with their back-offs. Unigrams ignore `shard`."""
    if order == 1:
        records, logprobs = np.arange(len(model.unigrams), dtype=np.int32)[None], model.unigrams
    else:
        levels = model.levels(shard)
        records, logprobs = checked_records(model, levels, order), levels[order - 2].logprobs
    is_top = order == model.order
    backoffs = np.zeros(len(logprobs), np.float32) if is_top else model.tree.nodes(records).backoffs
    return Listed(records, np.array(logprobs), backoffs)


def stacked(parts: Iterable[Valued], order: int) -> Valued:
    """Concatenate records of any orders up to `order`, padding the shorter ones with NO_WORD."""
    parts = list(parts)
    records = np.empty((order, sum(len(values) for _, values in parts)), np.int32)
    start = 0
    for part, values in parts:
        columns = slice(start, start := start + len(values))
        records[: len(part), columns], records[len(part) :, columns] = part, NO_WORD
    return records, np.concatenate([np.empty(0, np.float32), *(values for _, values in parts)])


@allocating_kernel
def backoff_records(contexts: Records, backoffs: Values) -> Valued:
    """Return a record that predicts NO_WORD for each context whose back-off is not 0."""
    kept = np.flatnonzero(backoffs)
    records = np.full((len(contexts) + 1, len(kept)), NO_WORD, np.int32)
    for place in range(len(contexts)):
        for at in range(len(kept)):
            records[place + 1, at] = contexts[place, kept[at]]
    return records, backoffs[kept]


def gather(folder: Folder, names: Sequence[str], shards: int, shard: int, order: int) -> Valued:
    """Read all the records and values that `write_scattered` sent to one shard."""
    packets = Packets.read(folder, names, shards, range(shard, shard + 1))
    records, values = packets.unpack(0, order, np.float32)
    return records, np.empty(0, np.float32) if values is None else values


def sample_contexts(records: Records, order: int) -> Records:
    """Return a sample of the records' contexts for `plan`, padded for a model of `order`."""
    contexts = records[1:, :: max(SHARD_RECORDS // sharding.SAMPLES_PER_SHARD, 1)]
    padded = np.full((order - 1, contexts.shape[1]), NO_WORD, np.int32)
    padded[: len(contexts)] = contexts
    return padded


def plan(samples: Sequence[Records], records: int) -> Bounds:
    shards = min(records // SHARD_RECORDS + 1, sharding.MAX_SHARDS)
    return plan_bounds(np.concatenate(samples, axis=1), shards)


def write_shards(
    output: Output,
    label: str,
    bounds: Bounds,
    levels_of: Callable[[int], list[Level]],
    executor: Executor,
) -> list[WrittenShard]:
    task, shards = partial(_write_shard, output.data, bounds, levels_of), range(len(bounds))
    sizes = [SHARD_RECORDS] * len(shards)
    return executor.map(label, task, shards, output.scratch, sizes=sizes, unit="records")


def spill(output: Output, name: str, order: int, ngrams: Listed) -> Spilled:
    """Write n-grams to a scratch file. The shards can be planned only when all have been seen."""
    with (output.scratch / "spilled").create(name) as stream:
        for row in (*ngrams.records, ngrams.logprobs, ngrams.backoffs):
            stream.write(row)
    size, is_top = len(ngrams.logprobs), len(ngrams.records) == order
    weights = 0 if is_top else int(np.count_nonzero(ngrams.backoffs))
    samples = [sample_contexts(ngrams.records, order)]
    if weights:
        weighted = backoff_records(ngrams.records[:, ::8], ngrams.backoffs[::8])[0]
        samples.append(sample_contexts(weighted.repeat(8, axis=1), order))
    return Spilled(name, size, size + weights, np.concatenate(samples, axis=1))


def assemble(
    output: Output, order: int, spilled: Sequence[Spilled], executor: Executor
) -> tuple[Bounds, list[WrittenShard]]:
    """Write the shards of a model from its spilled n-grams, the unigrams among them."""
    bounds = plan([file.sample for file in spilled], sum(file.records for file in spilled))
    if order == 1:
        return bounds, []
    tasks = list(enumerate(_batches([file for file in spilled if file.ngrams])))
    task = partial(_scatter, output.scratch, bounds, order)
    names = executor.map("sort n-grams", task, tasks, output.scratch, unit="parts")
    output.scratch.delete("spilled")
    levels_of = partial(_gathered_levels, output.scratch, names, len(bounds), order)
    return bounds, write_shards(output, "build shards", bounds, levels_of, executor)


def _write_shard(
    data: Folder, bounds: Bounds, levels_of: Callable[[int], list[Level]], shard: int
) -> WrittenShard:
    keep_freed_memory()
    return write_shard(data, bounds, shard, levels_of(shard))


def _batches(spilled: Sequence[Spilled]) -> Iterator[list[tuple[str, int]]]:
    """Group the spilled files, as (name, n-grams), into the inputs of the scatter tasks."""
    share = sum(file.records for file in spilled) / _SCATTERS / SHARD_RECORDS
    batch, records, full = [], 0, np.clip(share, *_SCATTER_SHARDS) * SHARD_RECORDS
    for file in spilled:
        batch.append((file.name, file.ngrams))
        records += file.records
        if records >= full or file is spilled[-1]:
            yield batch
            batch, records = [], 0


def _scatter(
    scratch: Folder, bounds: Bounds, order: int, task: tuple[int, list[tuple[str, int]]]
) -> str:
    keep_freed_memory()
    parts, name = list[Valued](), f"scattered-{task[0]}"
    if scratch.exists(name):  # an earlier try finished, and may have deleted the input
        return name
    for file, ngrams in task[1]:
        rows = np.frombuffer((scratch / "spilled").read_buffer(file), np.int32).reshape(-1, ngrams)
        records, (logprobs, backoffs) = rows[:-2], rows[-2:].view(np.float32)
        if len(records) > 1:
            parts.append((records, logprobs))
        if len(records) < order:
            parts.append(backoff_records(records, backoffs))
    write_scattered(scratch, name, bounds, *stacked(parts, order))
    for file, _ in task[1]:  # now, so that the next task's output can reuse the memory
        scratch.delete(f"spilled/{file}")
    return name


def _gathered_levels(
    scratch: Folder, names: Sequence[str], shards: int, order: int, shard: int
) -> list[Level]:
    return levels_from_records(*gather(scratch, names, shards, shard, order))
