"""The datasets that a model trains on, as its words, its streams of tokens and its batches."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from nextword.errors import UserError
from nextword.safety.from_text import MOST_TOKENS, support_of_text
from nextword.settings import PathLike
from nextword.storage.dataset import Dataset
from nextword.storage.decontaminate import LeftOut, SentenceFinder, without
from nextword.storage.folder import FileEntry, Folder
from nextword.storage.lineage import Origins
from nextword.storage.on_demand import OnDemand
from nextword.storage.weights import Runs
from nextword.text.codec import Codec
from nextword_training.loop.batches import Batches, SentenceBatches, StreamBatches
from nextword_training.loop.streams import (
    MixedStream,
    Stream,
    TokenStream,
    mixed_tokens,
)
from nextword_training.loop.weighted_streams import BlockStream, WeightedStream, epoch_tokens
from nextword_training.recipes.settings import Recipe
from nextword_training.settings import TrainSettings
from nextword_training.vocabulary import Counted, ModelWords, model_words

Datasets = PathLike | Sequence[PathLike]

# By whether a dataset is local: up to this many tokens, it is searched for left-out text at once.
_SEARCHED_TOKENS = {False: 2**18, True: 2**22}


def open_datasets(given: Datasets) -> list[Dataset]:
    places = [given] if isinstance(given, str | os.PathLike) else list(given)
    if not places:
        raise UserError("Give at least one dataset to train on.")
    return [Dataset.open(place) for place in places]


@dataclass
class Corpus:
    """Reads no shard until its tokens are asked for.

    `weights` are the datasets' shares of the tokens that are read; by default, their sizes.
    The sentences `left_out` are skipped wherever the training text has them.
    """

    datasets: Sequence[Dataset]
    weights: Sequence[float]
    settings: TrainSettings
    inherited: Codec | None = None
    left_out: LeftOut = LeftOut()

    def __post_init__(self) -> None:
        self._sizes = [
            epoch_tokens(sum(each.shard_tokens("train")), each.tokens("train"))
            for each in self.datasets
        ]
        weights = list(self.weights) or [each.tokens("train") for each in self.datasets]
        if len(weights) != len(self.datasets) or not all(0 < w < math.inf for w in weights):
            raise UserError(
                f"--weights {','.join(map(str, weights))} does not fit {len(self.datasets)} "
                "dataset(s); give one weight above 0 for each."
            )
        self.shares = [round(weight / sum(weights), 12) or 1e-12 for weight in weights]
        self.lineages: list[dict[str, Any]] = [
            {**each.lineage, **self.left_out.facts} for each in self.datasets
        ]

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """A copy for another process opens its own files."""
        return Corpus, tuple(getattr(self, field.name) for field in fields(self))

    @property
    def inputs(self) -> dict[str, Any]:
        """What tells this corpus from another, wherever its datasets are."""
        first, *others = (lineage["fingerprint"] for lineage in self.lineages)
        more = {"other datasets": others, "weights": self.shares} if others else {}
        return {"dataset": first} | more

    @property
    def facts(self) -> dict[str, Any]:
        """What a model's manifest records of its text."""
        shared = [a | {"share": b} for a, b in zip(self.lineages, self.shares, strict=True)]
        return {"dataset": self.lineages[0]} | ({"datasets": shared} if shared[1:] else {})

    @property
    def epoch_tokens(self) -> int:
        return sum(mixed_tokens(self._sizes, self.shares))

    def has(self, split: str) -> bool:
        return any(dataset.tokens(split) for dataset in self.datasets)

    @cached_property
    def _opened(self) -> list[OnDemand]:
        return [OnDemand(each, int(self.settings.cache_gb * 1e9)) for each in self.datasets]

    def check(self) -> None:
        """Refuse a dataset that has been altered where it was read."""
        for opened in self._opened:
            opened.check()

    def _is_searched(self, dataset: Dataset) -> bool:
        """Whether the dataset is searched for left-out sentences before training begins."""
        most = _SEARCHED_TOKENS[dataset.stored.root.is_local]
        return self.left_out.is_searched_first or sum(dataset.shard_tokens("train")) <= most

    @cached_property
    def _counted(self) -> list[Counted]:
        texts, read = [], mixed_tokens(self._sizes, self.shares)
        for opened, tokens in zip(self._opened, read, strict=True):
            dataset = kept = opened.dataset
            if self.left_out and self._is_searched(dataset):
                kept = without(dataset, self.left_out)
            texts.append(Counted(dataset, kept, tokens / dataset.tokens("train")))
        return texts if texts[1:] else [texts[0]._replace(factor=1.0)]

    @property
    def sentences_left_out(self) -> int | None:
        """None if a dataset is too large to be searched before training."""
        if self.left_out and not all(map(self._is_searched, self.datasets)):
            return None
        return sum(t.dataset.sentences("train") - t.kept.sentences("train") for t in self._counted)

    @cached_property
    def words(self) -> ModelWords:
        return model_words(self._counted, self.settings, self.inherited)

    def support(self, epochs: float, origins: Origins, data: Folder) -> dict[str, FileEntry]:
        """Write what a model of this text must withhold from its suggestions."""
        texts = []
        for (dataset, kept, _), ids in zip(self._counted, self.words.model_ids, strict=True):
            is_reread = epochs >= 1 and sum(dataset.shard_tokens("train")) <= MOST_TOKENS
            if self.left_out and is_reread and not self._is_searched(dataset):
                kept = without(dataset, self.left_out)
            texts.append((kept, ids))
        parent = next(iter(origins.folders.get("parent", ())), None)
        return support_of_text(texts, self.words.codec, epochs, parent, data)

    def stream(self, split: str) -> Stream:
        """The held-out splits are mixed in the same shares, from the datasets that have them."""
        having = [at for at, dataset in enumerate(self.datasets) if dataset.tokens(split)]
        streams = [self._stream(at, split) for at in having]
        return (
            MixedStream(streams, [self.shares[at] for at in having]) if having[1:] else streams[0]
        )

    def _stream(self, at: int, split: str) -> Stream:
        opened, ids, is_train = self._opened[at], self.words.model_ids[at], split == "train"
        lines = self.left_out.lines if is_train else []
        left_out = SentenceFinder.of(opened.dataset, lines) if lines else None
        stored = TokenStream(opened.shards(split), ids, left_out, is_remote=not opened.is_local)
        if not (is_train and opened.dataset.is_weighted):
            return stored
        if opened.blocks:
            return BlockStream(stored, opened.blocks, self._sizes[at])
        runs = Runs(*map(np.concatenate, zip(*opened.dataset.runs(), strict=True)))
        return WeightedStream(stored.read(0, len(stored)), runs, self._sizes[at])

    def batches(self, recipe: Recipe, rank: int, ranks: int) -> Batches:
        shared: dict[str, Any] = {
            "stream": self.stream("train"),
            "eos_id": self.words.codec.vocabulary.eos_id,
            "lanes": recipe.lanes,
            "bptt_steps": recipe.bptt_steps,
            "seed": self.settings.seed,
            "rank": rank,
            "ranks": ranks,
        }
        if recipe.batching == "sentence":
            return SentenceBatches(**shared)
        return StreamBatches(**shared, reset_share=recipe.reset_share, shift=recipe.shift_windows)
