"""An exact n-gram model, queried in its memory-mapped files."""

import dataclasses
import threading
from typing import Any

from nextword.ngram.model import HistoryModel
from nextword.ngram.tree import batch_scoring, next_words
from nextword.ngram.tree.layout import ROOT_FILE, Level, Traits, read_shard
from nextword.ngram.tree.mapped import MappedTree
from nextword.ngram.tree.sharding import MAX_SHARDS
from nextword.storage.facts import NgramFacts, TreeFacts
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

    @staticmethod
    def of_job(stored: Stored) -> "NgramModel":
        """Return a model that a job has just written. A remote one is fetched at its first use."""
        if stored.root.is_local:
            return NgramModel(stored)
        model = object.__new__(_Unopened)
        model.stored, model.facts = stored, stored.facts(NgramFacts)
        return model

    def levels(self, shard: int) -> list[Level]:
        return read_shard(self.stored.data, shard)


_opening = threading.Lock()


class _Unopened(NgramModel):
    """Becomes an `NgramModel` when any attribute is read, but for the few that its manifest has."""

    def __getattribute__(self, name: str) -> Any:
        known = object.__getattribute__(self, "__dict__")
        if name not in ("stored", "facts", "__class__", "__fspath__"):
            with _opening:
                if type(self) is _Unopened:
                    known |= vars(NgramModel(known["stored"].on_disk()))
                    self.__class__ = NgramModel  # type: ignore[assignment]
        return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        return f"<{self.facts['order']}-gram model in {self.stored.root}>"
