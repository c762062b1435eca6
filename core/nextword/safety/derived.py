"""Passes support and blocked words on to an n-gram model that is pruned, mixed or quantised.

Its tables answer only for the n-grams that it lists, so they need one bit for each.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numba import uint64

from nextword.executor import Executor
from nextword.jit import kernel
from nextword.ngram.tree.layout import read_shard
from nextword.ngram.tree.levels import ngram_records
from nextword.ngram.tree.model import NgramModel
from nextword.ngram.tree.unopened import UnopenedModel
from nextword.query.ranking import Ids
from nextword.safety.blocking import BlockList, merged_lists
from nextword.safety.support import Mask, Support, copied
from nextword.safety.table import HASH_BITS, VALUE_BITS, Entries, value_of
from nextword.safety.writing import executor_for, gather_tables, ngram_hashes, scatter, with_root
from nextword.storage.folder import FileEntry, Folder
from nextword.storage.output import Output
from nextword.text.vocabulary import Vocabulary
from nextword.text.vocabulary.word_table import ABSENT, Keys

Files = dict[str, FileEntry]
Marker = Callable[[Ids], Mask]  # given the records of one order, whether each is lone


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
    """A word or an n-gram is lone in the mixture if it is lone in every member that lists it."""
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
    levels, parts = read_shard(tree, shard), []
    for depth in range(1, len(levels) + 1):
        records = ngram_records(levels, depth).view(np.uint32)
        parts.append(ngram_hashes(keys, *records) & HASH_BITS)
        if marker:
            parts[-1] |= marker(records)
    entries = np.concatenate(parts)
    scatter(scratch, shard, entries)
    return len(entries)


def _marked(support: Support, entries: Entries) -> Entries:
    _mark(support.address, entries)
    return entries


def _lone_in_all(members: Sequence[tuple[NgramModel, Ids]], records: Ids) -> Mask:
    are_lone = np.ones(records.shape[1], bool)
    for model, ids in members:
        if len(records) <= model.order:
            lacks = ((own := ids.take(records)) == ABSENT).any(axis=0)
            own[:, lacks] = model.vocabulary.unk_id
            lacks |= model.tree.score_records(own.view(np.int32))[1] < len(records)
            if support := model.support:
                entries = ngram_hashes(model.vocabulary.table[1], *own) & HASH_BITS
                lacks |= support.lone_words[own[0]] | (_marked(support, entries) & VALUE_BITS != 0)
            are_lone &= lacks
    return are_lone


@kernel
def _mark(support: int, entries: Entries) -> None:
    """Give the lone n-grams the value 1. Sorted hashes read the tables one after another."""
    for at in range(len(entries)):
        entries[at] |= uint64(value_of(support, entries[at]) != 0)
