"""An exact n-gram model, queried in its memory-mapped files."""

import dataclasses

from nextword.ngram.model import HistoryModel
from nextword.ngram.tree import batch_scoring, next_words
from nextword.ngram.tree.layout import ROOT_FILE, Level, Traits, read_shard
from nextword.ngram.tree.mapped import MappedTree
from nextword.ngram.tree.sharding import MAX_SHARDS
from nextword.storage.facts import TreeFacts
from nextword.storage.folder import damaged
from nextword.storage.manifest import MANIFEST, Stored


class NgramModel(HistoryModel):
    _next_words, _batch_scoring = next_words, batch_scoring

    def __init__(self, stored: Stored) -> None:
        super().__init__(stored)
        self.shards = stored.facts(TreeFacts)["shards"]
        if not 0 <= self.shards <= MAX_SHARDS:
            raise damaged(stored.root / MANIFEST)
        self.traits = Traits(
            **{f.name: stored.manifest.info[f.name] for f in dataclasses.fields(Traits)}
        )
        self.tree = MappedTree(stored.data, self.order, self.shards, self.traits)
        self.address, self.addresses = self.tree.address, (self.tree.address, None)
        self.unigrams, self._peaks = self.tree.unigrams, self.tree.peaks
        self.bounds = self.tree.bounds
        self.is_distribution = self.traits.is_distribution
        self.has_arpa_form = self.traits.has_arpa_form
        if len(self.unigrams) != len(self.vocabulary):
            raise damaged(stored.data / ROOT_FILE)

    def levels(self, shard: int) -> list[Level]:
        return read_shard(self.stored.data, shard)
