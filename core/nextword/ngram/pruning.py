"""Relative-entropy pruning (Stolcke, 1998), and cutting a model to a lower order.

An n-gram's worth is the relative rise in the model's perplexity on its own text if that n-gram
alone were dropped. Each n-gram is then made worth as much as the best of its extensions, to either
side, so that any cut by worth leaves the model closed under prefix and suffix.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numba import njit
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.executor import Executor
from nextword.ngram import join, layout, walk
from nextword.ngram.layout import Level, Values
from nextword.ngram.model import NgramModel
from nextword.ngram.prune_settings import PruneSettings
from nextword.ngram.renormalising import normalised_levels, spare_mass
from nextword.ngram.sharding import Records, write_scattered
from nextword.ngram.tree import context_records, ngram_records, owners_of
from nextword.settings import to_dict
from nextword.storage.folder import Folder
from nextword.storage.manifest import Stored
from nextword.storage.output import Output

_HALF_BITS = 16


@dataclass(frozen=True)
class _Worths:
    """Worths, in a scratch file per order and shard. None is negative, so they sort by their bits."""

    scratch: Folder
    model: NgramModel
    order: int

    def write(self, order: int, shard: int, worths: Values) -> None:
        self.scratch.write_arrays(f"worths-{order}-{shard}", {"worths": worths})

    def read(self, order: int, shard: int) -> Values:
        return self.scratch.read_arrays(f"worths-{order}-{shard}")["worths"]

    def __iter__(self) -> Iterator[Values]:
        """From the lowest order up, which is also the order in which ties are kept."""
        for order in range(2, self.order + 1):
            yield from (self.read(order, shard) for shard in range(self.model.shards))


@dataclass(frozen=True)
class _Cut:
    """Keeps what is worth more than `least`, and the first few that are worth just that."""

    worths: _Worths
    least: np.float32
    ties: NDArray[np.int64]  # (orders from 2, shards)

    def rows(self, order: int, shard: int) -> NDArray[np.int64]:
        worths = self.worths.read(order, shard)
        is_kept = worths > self.least
        is_kept[np.flatnonzero(worths == self.least)[: self.ties[order - 2, shard]]] = True
        return np.flatnonzero(is_kept)


def prune_model(
    model: NgramModel, settings: PruneSettings, out: Folder, executor: Executor
) -> Stored:
    """The model must have an ARPA form. Every word keeps its unigram."""
    words, order = len(model.unigrams), min(settings.order or model.order, model.order)
    if settings.max_ngrams is not None and settings.max_ngrams < words:
        raise UserError(
            f"max_ngrams={settings.max_ngrams} is below the model's {words:,} unigrams, which "
            "always stay; give more, or build the model with a smaller --vocab-size."
        )
    inputs = {"pruned": model.stored.content_fingerprint}
    with Output(out, layout.KIND, to_dict(settings), inputs) as output:
        if output.finished:
            return output.finished
        cut, shards = None, []
        if order > 1 and (settings.threshold is not None or settings.max_ngrams is not None):
            cut, order = _choose(_rank(_Worths(output.scratch, model, order), executor), settings)
        if order > 1:
            levels_of = partial(_levels, model, order, cut)
            shards = join.write_shards(output, "prune", model.bounds, levels_of, executor)
        bounds = model.bounds[: max(len(shards), 1)]
        files = model.codec.save(output.data)
        return layout.commit_model(
            output, files, model.unigrams, bounds, shards, model.traits, join.inherited(model)
        )


def _rank(worths: _Worths, executor: Executor) -> _Worths:
    shards = range(worths.model.shards)
    for order in range(worths.order, 1, -1):
        task = partial(_rank_shard, worths, order)
        executor.map(f"rank {order}-grams", task, shards, worths.scratch, unit="shards")
    return worths


def _rank_shard(worths: _Worths, order: int, shard: int) -> None:
    model, scratch = worths.model, worths.scratch
    levels = model.levels(shard)
    records = join.checked_records(model, levels, order)
    own = _own_worths(model, levels[: order - 1], records)
    if order < worths.order:
        names = [f"needs-{order}-{sender}" for sender in range(model.shards)]
        _raise_to(model.tree.address, *join.gather(scratch, names, model.shards, shard, order), own)
    worths.write(order, shard, own)
    if order > 2:
        needs = join.stacked([(records[1:], own), (records[:-1], own)], order - 1)
        write_scattered(scratch, f"needs-{order - 1}-{shard}", model.bounds, *needs)


def _own_worths(model: NgramModel, levels: Sequence[Level], records: Records) -> Values:
    level = levels[-1]
    nodes = owners_of(level.first_successor)
    logprobs = level.logprobs.astype(np.float64)
    logprobs_below = model.tree.score_records(records[:-1])[0].astype(np.float64)
    listed, below = np.exp(logprobs), np.exp(logprobs_below)
    spare, spare_below = spare_mass(level, listed)[nodes], spare_mass(level, below)[nodes]
    backoff = np.log((spare + listed) / (spare_below + below))  # once the n-gram is dropped
    with np.errstate(invalid="ignore"):  # an n-gram that ends in <s> has nothing to back off to
        divergence = listed * (logprobs - logprobs_below - backoff)
        divergence += spare * (np.log(spare / spare_below) - backoff)
        rise = np.expm1(_chances(model, context_records(levels, len(levels)))[nodes] * divergence)
    return np.where(rise > 0, np.minimum(rise, 1e30), 0).astype(np.float32)


def _chances(model: NgramModel, contexts: Records) -> NDArray[np.float64]:
    """The probability of each context, by the chain rule. `<s>` is as frequent as `</s>`."""
    words = model.vocabulary
    total = model.unigrams[np.where(contexts[-1] == words.bos_id, words.eos_id, contexts[-1])]
    total = total.astype(np.float64)
    for newest in range(len(contexts) - 1):
        total += model.tree.score_records(contexts[newest:])[0]
    return np.exp(total)


@njit(nogil=True, cache=True)
def _raise_to(tree: int, records: Records, needs: Values, worths: Values) -> None:
    """Raise the worth of each record, by its row within its shard, to what an extension needs."""
    for column in range(len(needs)):
        level, node = walk.newest(tree, np.int64(records[1, column]))
        for place in range(2, len(records)):
            if node >= 0:
                level, node = walk.child(tree, level, node, np.int64(records[place, column]))
        if node >= 0:
            address, size = walk.successors(level, node)
            address = walk.search(address, size, walk.ROW_BYTES, np.int64(records[0, column]))
            row = (address - walk.field(level, walk.ROWS)) // walk.ROW_BYTES
            if address and row < len(worths):
                worths[row] = max(worths[row], needs[column])


def _choose(worths: _Worths, settings: PruneSettings) -> tuple[_Cut, int]:
    """The cut, and the highest order of which it keeps anything."""
    if settings.max_ngrams is None:
        least, room = np.float32(settings.threshold), np.iinfo(np.int64).max
    else:
        room = settings.max_ngrams - len(worths.model.unigrams)
        least = _largest_after(worths, room)
    above, equal = np.array([[(w > least).sum(), (w == least).sum()] for w in worths]).T
    ties = np.diff(np.minimum(np.cumsum(equal), room - above.sum()), prepend=0)
    kept = (above + ties).reshape(worths.order - 1, -1).sum(axis=1)
    return _Cut(worths, least, ties.reshape(len(kept), -1)), 1 + int(np.count_nonzero(kept))


def _largest_after(worths: _Worths, skipped: int) -> np.float32:
    """The largest worth but `skipped`, or 0, found half of its bits at a time."""
    found = 0
    for shift in (_HALF_BITS, 0):
        counts = np.zeros(1 << _HALF_BITS, np.int64)
        for part in worths:
            bits = part.view(np.uint32) >> shift
            halves = bits[bits >> _HALF_BITS == found].astype(np.uint16)
            counts += np.bincount(halves, minlength=len(counts))
        at_least = np.cumsum(counts[::-1])[::-1]
        half = max(int(np.count_nonzero(at_least > skipped)) - 1, 0)
        found, skipped = found << _HALF_BITS | half, skipped - int(at_least[half] - counts[half])
    return np.uint32(found).view(np.float32)


def _levels(model: NgramModel, top: int, cut: _Cut | None, shard: int) -> list[Level]:
    levels = model.levels(shard)
    if cut is None:
        last = levels[top - 2]
        return [*levels[: top - 2], replace(last, first_child=np.zeros_like(last.first_child))]
    parts = []
    for order in range(2, top + 1):
        rows = cut.rows(order, shard)
        parts.append((ngram_records(levels, order - 1, rows), levels[order - 2].logprobs[rows]))
    records, _ = join.stacked(parts, top)
    return normalised_levels(records, lambda ngrams: model.tree.score_records(ngrams)[0])
