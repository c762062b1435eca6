"""Stores the support of a network, from the text that it was trained on.

A network lists no n-grams that could be left out. So each lone n-gram whose shorter form is not
lone gets a cap: the share that its word has after that shorter context in the training text.
"""

from collections.abc import Sequence

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from nextword.jit import allocating_kernel
from nextword.jit.byte_ops import mix
from nextword.progress import note
from nextword.query.ranking import Ids
from nextword.query.subword_search import spells_words
from nextword.safety.blocking import BlockList
from nextword.safety.repeats import source_units
from nextword.safety.support import (
    CAP_STEP,
    NO_CAP,
    SMALL_CORPUS,
    TOP_CAP,
    Headers,
    Support,
    cap_level,
    tables_name,
)
from nextword.safety.table import HASH_BITS, SEED, VALUE_BITS, Entries
from nextword.safety.writing import with_root, write_tables
from nextword.storage.dataset import Dataset
from nextword.storage.folder import FileEntry, Folder
from nextword.storage.manifest import Stored
from nextword.text.codec import Codec
from nextword.text.vocabulary import Vocabulary
from nextword.text.vocabulary.word_table import Keys

MOST_TOKENS = 64_000_000  # whose n-grams are capped; finding them takes 60 bytes for each token
_QUICK_TOKENS = 4_000_000  # a larger text, or a remote one, is searched only if it was all read
_LIKELY = 0.1  # a word with this share of its shorter context does not rest on one sentence
_SHARED = -1

Text = tuple[Dataset, Ids]  # a dataset, and the model's id for each of its own
Held = NDArray[np.int8]  # by id, how many sentences hold the word: 0, 1, or 2 for more


def support_of_text(
    texts: Sequence[Text], codec: Codec, epochs: float, parent: Stored | None, data: Folder
) -> dict[str, FileEntry]:
    """Write the support of a network. `parent` is the model that training went on from."""
    words, files = codec.vocabulary, BlockList.of(parent).write(data)
    earlier, before = _inherited(parent, words)
    is_small = sum(text.tokens("train") for text, _ in texts) < SMALL_CORPUS
    if is_small and not earlier:
        return files
    order, bits = (5, 14) if not spells_words(codec.tokenizer) else (8, 15)
    order, bits = (24, 17) if codec.tokenizer.name == "char" else (order, bits)
    tokens = sum(sum(text.shard_tokens("train")) for text, _ in texts)
    is_quick = tokens <= _QUICK_TOKENS and all(text.stored.root.is_local for text, _ in texts)
    held, entries = _held_by_counts(texts, len(words)), np.empty(0, np.uint64)
    if is_quick or (epochs >= 1 and tokens <= MOST_TOKENS):
        headers = earlier.by_text if earlier else np.empty(0, np.int64)
        stream = _stream(texts, words.eos_id)
        entries = np.sort(_find_caps(*stream, words.table[1], order, headers, held))
    elif epochs > 1:
        note("The text is too large to cap its rare phrases; only its rare words are withheld.")
    if is_small:
        entries, held[before == 0] = entries[entries & VALUE_BITS == NO_CAP], 2
    lone_words = np.maximum(before, held) == 1
    lone_words[words.marker_ids] = False
    written = [write_tables(data, entries, bits)]
    for index, arrays in enumerate(earlier.files if earlier else [], 1):
        written.append(data.write_arrays(tables_name(index), arrays))
    return files | with_root(data, written, lone_words, bits, order)


def _inherited(parent: Stored | None, words: Vocabulary) -> tuple[Support | None, Held]:
    held = np.zeros(len(words), np.int8)
    if not parent:
        return None, held
    support = Support.of(parent, own := Vocabulary.load(parent.data))
    held[words.lookup(own.spellings)] = 2 - (support.lone_words if support else 0)
    return support, held


def _held_by_counts(texts: Sequence[Text], words: int) -> Held:
    """Estimate how many sentences hold each word, up to 2.

    A word that one sentence repeats counts as held by several.
    """
    held = np.zeros(words, np.int64)
    for text, model_ids in texts:
        counts = text.word_counts
        np.add.at(held, model_ids, 2 * (counts > 0) - np.isin(counts, source_units(text)))
    return held.clip(max=2).astype(np.int8)


def _stream(texts: Sequence[Text], eos: int) -> tuple[Ids, NDArray[np.int32], NDArray[np.float32]]:
    """Return the ids of all the texts after one `</s>`, and each one's sentence and weight."""
    parts, weights = [np.array([eos], np.uint32)], [np.ones(1, np.float32)]
    is_shared = [np.zeros(1, bool)]
    for text, model_ids in texts:
        runs = text.runs()
        for at, shard in enumerate(text.shards("train")):
            parts.append(model_ids.take(shard))
            own = runs[at].by_token() if runs else np.ones(len(shard), np.int8)
            weights.append(own.astype(np.float32))
            is_shared.append(~np.isin(own, source_units(text)) & bool(runs))
    ids = np.concatenate(parts)
    sentences = np.cumsum(np.roll(ids == eos, 1), dtype=np.int32)
    sentences[np.concatenate(is_shared)] = _SHARED  # a row that was seen several times
    return ids, sentences, np.concatenate(weights)


@allocating_kernel
def _find_caps(
    ids: Ids,
    sentences: NDArray[np.int32],
    weights: NDArray[np.float32],
    keys: Keys,
    order: int,
    earlier: Headers,
    held: Held,
) -> Entries:
    """Lengthen the n-gram that ends at each position until it is lone, and list it with its cap.

    An n-gram that is not lone is listed to lift an `earlier` cap. Lone words are marked in `held`.
    """
    size, total, eos = len(ids), 0, ids[0]
    found, hashes = np.empty(size * (order if len(earlier) else 1), np.uint64), np.full(size, SEED)
    places, slots, live = np.arange(size).astype(np.uint32), np.empty(size, np.uint32), size
    shares, counts = np.zeros(size, np.float32), np.zeros(size, np.float32)  # by position
    everything = np.sum(weights.astype(np.float64))
    for depth in range(order):
        room = 2 * (live if depth else min(live, len(keys))) + 1
        listed, sums = np.zeros(room, np.uint64), np.zeros(room, np.float64)
        holders = np.empty(room, np.int32)  # the one sentence that holds the n-gram, or _SHARED
        for at in places[:live]:
            hashes[at] = hashed = mix(hashes[at], keys[ids[int64(at) - depth]])
            slot = int64((hashed >> uint64(32)) * uint64(room) >> uint64(32))
            while sums[slot] and listed[slot] != hashed:
                slot = slot + 1 if slot + 1 < room else 0
            is_own = not sums[slot] or holders[slot] == sentences[at]
            holders[slot] = sentences[at] if is_own else _SHARED
            listed[slot], slots[at] = hashed, slot
            sums[slot] += weights[at]
        kept, before = 0, counts.copy()  # an n-gram's context ends one position earlier
        for at in places[:live]:
            level = -1
            if holders[slots[at]] == _SHARED:
                counts[at] = sums[slots[at]]
                context = before[int64(at) - 1] if depth else everything
                shares[at] = max(counts[at] - weights[at], 1) / max(context - weights[at], 1)
                places[kept] = at
                kept += at > 0 and (not depth or ids[int64(at) - depth] != eos)
                level = NO_CAP if depth and cap_level(earlier, hashes[at]) < NO_CAP else -1
            elif not depth:
                held[ids[at]] = 1
            elif shares[at] < _LIKELY:
                level = int64(np.ceil((TOP_CAP - np.log(shares[at])) / CAP_STEP))
                level = min(max(level, 0), NO_CAP - 1)
            if level >= 0:
                found[total], total = hashes[at] & HASH_BITS | uint64(level), total + 1
        live = kept
    return found[:total]
