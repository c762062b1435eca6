"""Turns a tree of contexts into a quantised trie.

The tree is sharded by a context's newest word and the trie by its oldest, so each slab sends its
nodes, with their successors, to the piece of their oldest word. There each node is matched to the
n-gram that spells it, which gives the trie's order one depth at a time.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from nextword.arrays.indexing import gather
from nextword.arrays.memory import keep_freed_memory
from nextword.executor import Executor
from nextword.jit import allocating_kernel
from nextword.ngram.quantized.codebook import encode, fit_codebook
from nextword.ngram.quantized.model import CODE_PADDING, CODES, KIND, trie_shard_name
from nextword.ngram.quantized.packing import pack
from nextword.ngram.slabs import Slabs, links, packets
from nextword.ngram.slabs.links import Hashes
from nextword.ngram.slabs.packets import Column, Counts
from nextword.ngram.tree import flat_ngrams
from nextword.ngram.tree.layout import ROOT_FILE, Index, Values
from nextword.ngram.tree.levels import owners_of
from nextword.ngram.tree.sharding import MAX_SHARDS
from nextword.ngram.tree.suffixes import suffix_rows
from nextword.ngram.tree.unopened import UnopenedModel
from nextword.safety.derived import quantized_support
from nextword.storage.folder import FileEntry, Folder
from nextword.storage.lineage import Origins
from nextword.storage.manifest import Stored
from nextword.storage.output import Output

QUANTIZING_PHASES = 7
SHARD_NGRAMS = 1 << 20
_SCRATCH_BYTES = 28  # for each n-gram, with the trie itself
_CODEBOOK_SAMPLES = 1 << 19  # over all orders
# A depth's columns: each node's hash, back-off and number of rows; each row's word, key and score.
_KINDS = ("u8", "f4", "u4", "u4", "u4", "f4")


def quantize_model(model: UnopenedModel, out: Folder, executor: Executor) -> Stored:
    """Write a quantised copy of a model, which must have an ARPA form."""
    inputs = {"quantized": model.stored.content_fingerprint, "revision": 2}
    with Output(out, KIND, {}, inputs, origins=Origins({"parent": [model.stored]})) as output:
        if output.finished:
            return output.finished
        stated, scratch = model.facts["ngrams"], output.scratch
        output.require_space(_SCRATCH_BYTES * sum(stated[1:]))
        heads, slabs = _plan_shards(model), Slabs.of(model, model.order, scratch)
        strides = [count * len(stated) // _CODEBOOK_SAMPLES + 1 for count in stated]
        job = _Job(slabs, [*heads.tolist(), slabs.words], strides, output.data, 1)
        sent = slabs.map("sort n-grams", job.scatter, executor)
        counts = [slabs.words, *map(sum, zip(*(by_order for by_order, _ in sent), strict=True))]
        job = replace(job, top=(order := int(np.count_nonzero(counts))))
        books = executor.map("fit codebooks", job.fit, range(1, order + 1), scratch, unit="orders")
        books_array = np.array(books, np.float32)
        packets.write_arrays(scratch, "codebooks", [books_array])
        sizes = sum((np.array(by_piece) for _, by_piece in sent), np.ones(len(heads)))
        written = executor.map(
            "quantise", job.write, range(len(heads)), scratch, sizes=sizes.tolist(), unit="n-grams"
        )
        slabs.clear(executor)
        root = {"logprobs": model.unigrams, "codebooks": books_array.ravel(), "heads": heads}
        files = {trie_shard_name(shard): entry for shard, entry in enumerate(written)}
        files[ROOT_FILE] = output.data.write_arrays(ROOT_FILE, root)
        files |= model.codec.save(output.data) | quantized_support(model, output, executor)
        info = {"order": order, "ngrams": counts[:order], "smoothing": model.traits.smoothing}
        return output.commit(files, info | flat_ngrams.inherited(model))


def _plan_shards(model: UnopenedModel) -> Index:
    """Return each piece's first word. A word's probability estimates its share of the n-grams."""
    weights = np.nan_to_num(np.exp(model.unigrams, dtype=np.float64), posinf=0)
    weights[model.vocabulary.bos_id] = weights[model.vocabulary.eos_id]
    shards = min(sum(model.facts["ngrams"]) // SHARD_NGRAMS + 1, MAX_SHARDS)
    heads = np.searchsorted(np.cumsum(weights), weights.sum() * np.arange(shards) / shards)
    return np.unique(np.minimum(heads, len(weights) - 1)).astype(np.uint32)


@dataclass(frozen=True)
class _Job:
    slabs: Slabs
    heads: list[int]  # each piece's first word, and then the number of words
    strides: list[int]  # by order, between the values that are sampled
    data: Folder
    top: int  # the highest order that has n-grams, once that is known

    def scatter(self, slab: int) -> tuple[list[int], list[int]]:
        """Send a slab to the pieces. Return its numbers of n-grams, by order and by piece."""
        part, pieces = self.slabs.read(slab, verifies=True), len(self.heads) - 1
        piece_of = np.repeat(np.arange(pieces, dtype=np.uint16), np.diff(self.heads))
        columns, samples = list[Column](), list[Values]()
        for depth, (_, hashes) in enumerate(links.node_hashes(part.levels), 1):
            level, keys = part.levels[depth - 1], part.levels[0].successors
            if depth > 1:
                # An n-gram's key is the place of its suffix among the successors of that node.
                firsts = part.levels[depth - 2].first_successor
                places = np.arange(firsts[-1], dtype=np.uint32) - gather(firsts, owners_of(firsts))
                keys = gather(places, suffix_rows(part.levels, depth, self.slabs.words))
            nodes = level.words, hashes, level.backoffs, level.first_successor
            rows = level.successors, keys, level.logprobs
            *arrays, counts = _by_piece(piece_of, pieces, int(depth <= part.stubs), *nodes, *rows)
            columns += [Column(array, counts[at // 3]) for at, array in enumerate(arrays)]
            for values, order in ((arrays[1], depth), (arrays[5], depth + 1)):
                extremes = [values.min(initial=0), values.max(initial=0)]
                samples.append(np.append(values[:: self.strides[order - 1]], extremes))
        self.slabs.send(slab, "nodes", columns)
        packets.write_arrays(self.slabs.own(slab), "samples", samples)
        rows_sent = np.array([column.counts for column in columns[3 :: len(_KINDS)]])
        return rows_sent.sum(axis=1).tolist(), rows_sent.sum(axis=0).tolist()

    def fit(self, order: int) -> list[list[float]]:
        """Return an order's codebooks, for the log-probabilities and for the back-offs."""
        samples = [np.zeros(1, np.float32)] * 2
        for kind, column in enumerate((2 * order - 3, 2 * order - 2)):
            if 0 <= column < 2 * self.top - 2:
                samples[kind] = self.slabs.receive(0, "samples", 0, column, "f4")[0].values
        return [fit_codebook(sample).tolist() for sample in samples]

    def write(self, piece: int) -> FileEntry:
        keep_freed_memory()
        slabs, span = self.slabs, self.heads[piece : piece + 2]
        books = packets.read_arrays(slabs.scratch, "codebooks", 0, "f4")[0].reshape(-1, 2, CODES)
        arrays: dict[str, NDArray[Any]] = {"words": np.array(span, np.uint32)}
        padding, width = np.zeros(CODE_PADDING, np.uint8), len(_KINDS) * (slabs.order - 1)
        # The last order's rows as they arrived: their words and nodes, and their order in the trie.
        words = np.arange(*span, dtype=np.uint32)
        owners, rows, contexts = np.zeros_like(words), words - words[0], np.zeros(1, np.uint64)
        for depth in range(1, self.top):
            found = slabs.receive(piece, "nodes", width, len(_KINDS) * (depth - 1), *_KINDS)
            hashes, backoffs, sizes, longer, keys, logprobs = (column.values for column in found)
            matched = links.matching_rows(slabs, words, owners, contexts, hashes)
            starts = np.zeros(len(sizes) + 1, np.uint32)
            np.cumsum(sizes, dtype=np.uint32, out=starts[1:])
            firsts, backoffs, rows = _descend(rows, matched, starts, backoffs)
            codes = encode(logprobs, books[depth, 0]).take(rows)
            arrays[f"firsts{depth}"] = pack(firsts)
            arrays[f"backoffs{depth}"] = np.append(encode(backoffs, books[depth - 1, 1]), padding)
            arrays[f"keys{depth + 1}"] = pack(keys.take(rows))
            arrays[f"logprobs{depth + 1}"] = np.append(codes, padding)
            words, owners, contexts = longer, owners_of(starts), hashes
        return self.data.write_arrays(trie_shard_name(piece), arrays)


@allocating_kernel
def _by_piece(
    piece_of: NDArray[np.uint16],
    pieces: int,
    first: int,
    oldest: Index,
    hashes: Hashes,
    backoffs: Values,
    firsts: Index,
    words: Index,
    keys: Index,
    logprobs: Values,
) -> tuple[Hashes, Values, Index, Index, Index, Values, Counts]:
    """Sort the nodes from `first` on by piece, less idle ones. Count each piece's share."""
    counts = np.zeros((2, pieces), np.int64)
    for node in range(uint64(first), uint64(len(oldest))):
        piece, size = piece_of[oldest[node]], firsts[node + uint64(1)] - firsts[node]
        counts[0, piece] += (size > 0) | (backoffs[node] != 0)
        counts[1, piece] += size
    node_ends, row_ends = np.cumsum(counts[0]) - counts[0], np.cumsum(counts[1]) - counts[1]
    nodes, rows = counts[0].sum(), counts[1].sum()
    sent = np.empty(nodes, np.uint64), np.empty(nodes, np.float32), np.empty(nodes, np.uint32)
    listed = np.empty(rows, np.uint32), np.empty(rows, np.uint32), np.empty(rows, np.float32)
    for node in range(uint64(first), uint64(len(oldest))):
        piece, start, end = piece_of[oldest[node]], firsts[node], firsts[node + uint64(1)]
        if start < end or backoffs[node]:
            at, to = uint64(node_ends[piece]), uint64(row_ends[piece])
            sent[0][at], sent[1][at], sent[2][at] = hashes[node], backoffs[node], end - start
            for row in range(uint64(start), uint64(end)):
                listed[0][to], listed[1][to], listed[2][to] = words[row], keys[row], logprobs[row]
                to += uint64(1)
            node_ends[piece], row_ends[piece] = at + uint64(1), to
    return (*sent, *listed, counts)


@allocating_kernel
def _descend(
    rows: Index, matched: Index, starts: Index, backoffs: Values
) -> tuple[Index, Values, Index]:
    """Return, for `rows` in turn, their first successors and back-offs, and then the successors.

    Node i is the context that row matched[i] spells, and has the rows from starts[i] on.
    """
    of_row = np.zeros((len(rows), 4), np.uint32)  # padded, so that each is in one cache line
    bits = backoffs.view(np.uint32)
    for node in range(len(matched)):
        row = matched[node]
        of_row[row, 0], of_row[row, 1], of_row[row, 2] = starts[node], starts[node + 1], bits[node]
    firsts, weights = np.zeros(len(rows) + 1, np.uint32), np.empty(len(rows), np.uint32)
    origins = np.empty(len(rows), np.uint32)
    for at in range(len(rows)):  # without branches, so that the cache misses overlap
        origins[at], weights[at] = of_row[rows[at], 0], of_row[rows[at], 2]
        firsts[at + 1] = firsts[at] + of_row[rows[at], 1] - origins[at]
    longer = np.empty(starts[-1], np.uint32)
    for at in range(len(rows)):
        for row in range(uint64(firsts[at]), uint64(firsts[at + 1])):
            longer[row] = origins[at] + row - firsts[at]
    return firsts, weights.view(np.float32), longer
