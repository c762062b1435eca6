"""Passes support and blocked words on to an n-gram model that is pruned, mixed or quantised.

Its tables answer only for the n-grams that it lists, so they need one bit for each.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numba import uint64

from nextword.executor import Executor
from nextword.jit import kernel
from nextword.jit.byte_ops import mix
from nextword.ngram.tree.layout import Index, Level, read_shard
from nextword.ngram.tree.levels import context_records, ngram_records
from nextword.ngram.tree.model import NgramModel
from nextword.ngram.tree.sharding import Records
from nextword.ngram.tree.unopened import UnopenedModel
from nextword.query.ranking import Ids
from nextword.safety.blocking import BlockList, merged_lists
from nextword.safety.support import Mask, Support, copied, is_lone
from nextword.safety.table import HASH_BITS, SEED, Entries, value_of
from nextword.safety.writing import executor_for, gather_tables, scatter, with_root
from nextword.storage.folder import FileEntry, Folder
from nextword.storage.output import Output
from nextword.text.vocabulary import Vocabulary
from nextword.text.vocabulary.word_table import ABSENT, Keys

Files = dict[str, FileEntry]
Marker = Callable[[Sequence[Level], int], Mask]  # whether each n-gram of a depth is lone


def pruned_support(
    model: UnopenedModel, words: Vocabulary, shards: int, output: Output, executor: Executor
) -> Files:
    """Write the files for what is kept of a model, whose `shards` are in `output.data`."""
    return _repacked(model, words, output.data, shards, output, executor)


def quantized_support(model: UnopenedModel, output: Output, executor: Executor) -> Files:
    if (support := Support.of(model.stored, model.vocabulary)) and support.bits == 1:
        return copied(model.stored, output.data)
    return _repacked(model, model.vocabulary, model.stored.data, model.shards, output, executor)


def mixed_support(
    models: Sequence[NgramModel], words: Vocabulary, shards: int, output: Output, executor: Executor
) -> Files:
    """A word or an n-gram is lone unless a member lists it and does not hold it to be lone."""
    files = merged_lists([model.blocked for model in models]).write(output.data)
    if not any(model.support for model in models):
        return files
    members, lone_words = [], np.ones(len(words), bool)
    for model in models:
        ids = model.vocabulary.lookup(words.spellings, ABSENT)
        ids[words.unk_id] = model.vocabulary.unk_id
        members.append((model, ids))
        has = ids != ABSENT
        lone_words[has] &= model.support.lone_words[ids[has]] if model.support else False
    marker = partial(_lone_in_all, members)
    written = _tables(words, output.data, shards, marker, np.asarray, output, executor)
    return files | with_root(output.data, written, lone_words, 1, max(m.order for m in models))


def _repacked(
    model: UnopenedModel,
    words: Vocabulary,
    tree: Folder,
    shards: int,
    output: Output,
    executor: Executor,
) -> Files:
    files = BlockList.of(model.stored).write(output.data)
    if not (support := Support.of(model.stored, model.vocabulary)):
        return files
    written = _tables(words, tree, shards, None, partial(_marked, support), output, executor)
    lone_words = support.lone_words[model.vocabulary.lookup(words.spellings)]
    return files | with_root(output.data, written, lone_words, 1, model.order)


def _tables(
    words: Vocabulary,
    tree: Folder,
    shards: int,
    marker: Marker | None,
    finish: Callable[[Entries], Entries],
    output: Output,
    executor: Executor,
) -> list[FileEntry]:
    task, tasks = partial(_list_shard, words.table[1], tree, marker, output.scratch), range(shards)
    listed = executor_for(tasks, executor).map("list support", task, tasks, output.scratch)
    return gather_tables(shards, sum(listed), 1, finish, output, executor)


def _list_shard(
    keys: Keys, tree: Folder, marker: Marker | None, scratch: Folder, shard: int
) -> int:
    levels = read_shard(tree, shard)
    entries, start = np.empty(sum(len(level.successors) for level in levels), np.uint64), 0
    for depth, level in enumerate(levels, 1):
        own = entries[start : (start := start + len(level.successors))]
        contexts = context_records(levels, depth, np.arange(len(level.words)))
        _hash_level(contexts, level.first_successor, level.successors, keys, own)
        if marker:
            own |= marker(levels, depth)
    scatter(scratch, shard, entries)
    return len(entries)


def _marked(support: Support, entries: Entries) -> Entries:
    _mark(support.address, entries)
    return entries


def _lone_in_all(
    members: Sequence[tuple[NgramModel, Ids]], levels: Sequence[Level], depth: int
) -> Mask:
    records = ngram_records(levels, depth)
    are_lone = np.ones(records.shape[1], bool)
    for model, ids in members:
        if depth < model.order:
            lacks = ((own := ids.take(records)) == ABSENT).any(axis=0)
            own[:, lacks] = model.vocabulary.unk_id
            lacks |= model.tree.score_records(own.view(np.int32))[1] <= depth
            if model.support:
                _add_lone(model.support.address, own, np.empty(depth, np.uint32), lacks)
            are_lone &= lacks
    return are_lone


@kernel
def _hash_level(
    contexts: Records, first_successor: Index, successors: Index, keys: Keys, hashes: Entries
) -> None:
    last = uint64(len(keys) - 1)
    for node in range(contexts.shape[1]):
        for row in range(first_successor[node], first_successor[node + 1]):
            hashed = mix(SEED, keys[min(uint64(successors[row]), last)])
            for back in range(len(contexts)):
                hashed = mix(hashed, keys[min(uint64(contexts[back, node]), last)])
            hashes[row] = hashed & HASH_BITS


@kernel
def _mark(support: int, entries: Entries) -> None:
    """Give the lone n-grams the value 1. Sorted hashes read the tables one after another."""
    for at in range(len(entries)):
        entries[at] |= uint64(value_of(support, entries[at]) != 0)


@kernel
def _add_lone(support: int, records: Records, history: Ids, found: Mask) -> None:
    for column in range(len(found)):
        for back in range(1, len(records)):
            history[len(history) - back] = records[back, column]
        found[column] |= is_lone(support, history, len(history), records[0, column])
