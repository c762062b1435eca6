"""Finds how often each context comes up, in rounds that each predict one more word.

Round r gives the frequencies of the contexts of up to r + 1 words. By the chain rule, it extends
only the contexts of r words. For the steady state it predicts from every context, as the model
would while generating text, so further rounds are a power iteration. A round is linear, so each
slab computes its own share of a borrowed n-gram's frequency, and the receiver adds the shares up.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from nextword.arrays.indexing import gather
from nextword.executor import Executor
from nextword.jit import kernel
from nextword.ngram.pruning.saved_slabs import Links, read_links, write_links
from nextword.ngram.slabs import Slabs
from nextword.ngram.slabs.packets import Column
from nextword.ngram.tree.layout import Index, Values


def extra_rounds(order: int) -> int:
    """Rounds towards the steady state, once the longest contexts have a frequency."""
    return order + 2  # with only two, a pruned 5-gram model's perplexity is about 1% higher


@dataclass(frozen=True)
class Frequencies:
    slabs: Slabs
    is_steady: bool
    bos: int
    eos: int
    extra_rounds: int

    @property
    def rounds(self) -> int:
        return self.slabs.order - 2 + self.extra_rounds * self.is_steady

    def compute(self, executor: Executor) -> None:
        self.slabs.map("link n-grams", self._begin, executor)
        for number in range(2, self.rounds + 1):
            self.slabs.map(f"weigh contexts {number}", partial(self._run, number), executor)

    def of_nodes(self, slab: int, depth: int, links: Links, unigrams: Values) -> Values:
        """Return one depth's final frequencies. `unigrams` is needed only at depth 1."""
        if depth == 1 and not self.is_steady:
            return self._of_words(self._restarted(unigrams.copy()), links, 0)
        number = self.rounds if self.is_steady else depth - 1
        return self._received(slab, number, depth, [links])[0]

    def _begin(self, slab: int) -> None:
        links = write_links(self.slabs, slab)
        if self.rounds:
            first = self._of_words(self._restarted(links[0].chances.copy()), links[1], 0)
            self._predict(slab, 1, links[:2], [first])

    def _run(self, number: int, slab: int) -> None:
        depth = min(number, self.slabs.order - 1)
        links = read_links(self.slabs, slab, 0 if self.is_steady else depth, depth)
        first = 1 if self.is_steady else depth
        frequencies = self._received(slab, number - 1, first, links[self.is_steady :])
        self._predict(slab, number, links, frequencies)
        if self.is_steady:
            self.slabs.own(slab).delete(f"round-{number - 2}")

    def _predict(self, slab: int, number: int, links: list[Links], nodes: list[Values]) -> None:
        """Send the frequencies of the n-grams, given those of the last depths' nodes in `links`."""
        if not self.is_steady:
            own = links[-1]
            rows = gather(nodes[-1], own.owners) * own.chances
            columns = [Column(gather(rows, own.asked), own.asked_counts)]
            return self.slabs.send(slab, f"round-{number}", columns)
        columns, visits = [], np.zeros(len(nodes[-1]), np.float32)
        rows = np.zeros(len(links[-1].chances), np.float32)
        for depth in range(len(links) - 1, 0, -1):
            own, shorter = links[depth], links[depth - 1]
            above = np.zeros(max(len(shorter.parents), 1), np.float32)
            rows_above = np.zeros(len(shorter.chances), np.float32)
            _back_off(nodes[depth - 1], own.parents, own.weights, visits, above)
            ngrams = own.chances, own.owners, own.suffixes
            _emit(*ngrams, own.weights, shorter.chances, visits, rows, rows_above)
            if depth < self.slabs.order - 1:
                columns.insert(0, Column(gather(rows, own.asked), own.asked_counts))
            visits, rows = above, rows_above
        rows += (visits[0] + (slab == 0)) * links[0].chances  # the root ends every history
        self.slabs.send(slab, f"round-{number}", [self._by_word(self._restarted(rows)), *columns])

    def _restarted(self, words: Values) -> Values:
        """A new sentence starts wherever one ends."""
        words[self.bos], words[self.eos] = words[self.eos], 0
        return words

    def _heads(self) -> Index:
        """Return the lowest word whose one-word context each slab owns, and then the end."""
        bounds = self.slabs.bounds
        heads = np.append(bounds[:, 0] + (bounds[:, 1:2] >= 0).any(axis=1), self.slabs.words)
        return np.clip(heads, 0, self.slabs.words)

    def _by_word(self, words: Values) -> Column:
        return Column(words, np.diff(self._heads()))

    def _of_words(self, words: Values, links: Links, head: int) -> Values:
        frequencies = np.zeros(len(links.sent), np.float32)
        _add_words(words, len(words), links.sent, head, frequencies)
        frequencies[: len(links.borrowed)] = 0
        return frequencies

    def _received(self, slab: int, number: int, first: int, links: list[Links]) -> list[Values]:
        """Return the frequencies that a round gave to the nodes of the depths from `first`."""
        width = min(number + 1, self.slabs.order - 1) if self.is_steady else 1
        start, kinds = (first - 1) * self.is_steady, ["f4"] * len(links)
        columns = self.slabs.receive(slab, f"round-{number}", width, start, *kinds)
        found = [np.zeros(len(own.parents), np.float32) for own in links]
        for depth, (own, column, nodes) in enumerate(
            zip(links, columns, found, strict=True), first
        ):
            if depth == 1:
                _add_words(column.values, column.counts[0], own.sent, self._heads()[slab], nodes)
            else:
                _add(column.values, own.sent, nodes)
        return found


@kernel
def _add(shares: Values, nodes: Index, frequencies: Values) -> None:
    for at in range(len(nodes)):
        frequencies[nodes[at]] += shares[at]


@kernel
def _add_words(shares: Values, size: int, words: Index, head: int, frequencies: Values) -> None:
    """Add up the slabs' shares. Each has `size` values, for the words from `head` on."""
    for start in range(0, len(shares), max(size, 1)):
        for node in range(len(words)):
            if 0 <= words[node] - head < size:
                frequencies[node] += shares[start + words[node] - head]


@kernel
def _back_off(
    frequencies: Values, parents: Index, weights: Values, visits: Values, above: Values
) -> None:
    """Complete each node's visits: the frequency with which a query consults its successors.

    That is the frequency of the histories that end in it, less what its children do not pass on by
    backing off. `visits` holds that correction on entry, and `above` receives the parents'.
    """
    parent, stopped = np.uint32(0), 0.0
    for node in range(len(parents)):
        visits[node] += frequencies[node]
        stopped *= parents[node] == parent
        stopped += frequencies[node] - visits[node] * weights[node]
        parent = parents[node]
        above[parent] = -stopped


@kernel
def _emit(
    chances: Values,
    owners: Index,
    suffixes: Index,
    weights: Values,
    shorter: Values,
    visits: Values,
    rows: Values,
    above: Values,
) -> None:
    """Complete the n-grams' frequencies after one more word.

    On entry, `rows` holds what longer contexts give a word beyond backing off. `above` receives
    the same for the suffixes.
    """
    for row in range(len(chances)):
        node, suffix = owners[row], suffixes[row]
        rows[row] = frequency = rows[row] + visits[node] * chances[row]
        above[suffix] += frequency - visits[node] * weights[node] * shorter[suffix]
