"""Passes support and blocked words on to an n-gram model that is pruned or mixed from others.

Its tables answer only for the n-grams that it lists, so they need one bit for each.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nextword.executor import Executor
from nextword.jit import kernel
from nextword.ngram.tree.layout import read_shard
from nextword.ngram.tree.levels import ngram_records
from nextword.ngram.tree.model import NgramModel
from nextword.ngram.tree.sharding import Records
from nextword.query.ranking import Ids
from nextword.safety.blocking import BlockList, merged_lists
from nextword.safety.repeats import extend_hashes
from nextword.safety.support import Mask, Support, is_lone
from nextword.safety.table import HASH_BITS, SEED, Entries
from nextword.safety.writing import TableJob, with_root
from nextword.storage.folder import FileEntry, Folder
from nextword.storage.output import Output
from nextword.text.vocabulary import Vocabulary
from nextword.text.vocabulary.word_table import ABSENT


class _Source(NamedTuple):
    support: Support | None
    ids: Ids  # its own, or ABSENT, for each word of the new model
    member: NgramModel | None  # if it may lack some of the new model's n-grams


def derived_files(
    models: Sequence[Any], words: Vocabulary, shards: int, output: Output, executor: Executor
) -> dict[str, FileEntry]:
    """Write the files for the model whose `shards` are in `output.data`.

    A word or an n-gram is lone unless one of `models` lists it and does not hold it to be lone.
    Several must be `NgramModel`s. Of a single one, only the folder and the words are read.
    """
    files = merged_lists([BlockList.of(model.stored) for model in models]).write(output.data)
    supports = [Support.of(model.stored, model.vocabulary) for model in models]
    if not any(supports):
        return files
    sources, lone_words = [], np.ones(len(words), bool)
    for model, support in zip(models, supports, strict=True):
        own = _own_ids(model.vocabulary, words)
        sources.append(_Source(support, own, model if models[1:] else None))
        lone_words[own != ABSENT] &= support.lone_words[own[own != ABSENT]] if support else False
    listing = partial(_entries, sources, words.table[1], output.data)
    written = TableJob(listing, shards, 1, output.data, output.scratch).run(executor)
    return files | with_root(output.data, written, lone_words, 1, max(m.order for m in models))


def _own_ids(own: Vocabulary, words: Vocabulary) -> Ids:
    ids = own.lookup(words.spellings, ABSENT)
    ids[words.unk_id] = own.unk_id
    return ids


def _entries(sources: Sequence[_Source], keys: Entries, data: Folder, shard: int) -> Entries:
    levels, entries = read_shard(data, shard), [np.empty(0, np.uint64)]
    for depth in range(1, len(levels) + 1):
        records = ngram_records(levels, depth)
        hashes, are_lone = np.full(records.shape[1], SEED), np.ones(records.shape[1], bool)
        for ids in records:
            extend_hashes(hashes, keys.take(ids))
        for support, own, member in sources:
            if not member or depth < member.order:
                are_lone &= _lacks_support(support, member, own.take(records))
        entries.append(hashes & HASH_BITS | are_lone)
    return np.concatenate(entries)


def _lacks_support(support: Support | None, member: NgramModel | None, records: Ids) -> Mask:
    lacks = (records == ABSENT).any(axis=0)
    if member:
        records[:, lacks] = member.vocabulary.unk_id
        lacks |= member.tree.score_records(records.view(np.int32))[1] < len(records)
    if support:
        _add_lone(support.address, records, np.empty(len(records) - 1, np.uint32), lacks)
    return lacks


@kernel
def _add_lone(support: int, records: Records, history: Ids, found: Mask) -> None:
    for column in range(len(found)):
        for back in range(1, len(records)):
            history[len(history) - back] = records[back, column]
        found[column] |= is_lone(support, history, len(history), records[0, column])
