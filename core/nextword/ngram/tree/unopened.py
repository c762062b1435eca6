"""An exact model whose manifest and root are read, while its shards stay where they are."""

import re
from dataclasses import fields
from functools import cached_property
from typing import Self

import numpy as np

from nextword.ngram.settings import MAX_ORDER
from nextword.ngram.tree import layout
from nextword.ngram.tree.layout import ROOT_FILE, Traits, shard_name
from nextword.ngram.tree.mapped import MappedFile
from nextword.storage.facts import TreeFacts
from nextword.storage.folder import damaged
from nextword.storage.manifest import MANIFEST, Stored
from nextword.text.codec import Codec
from nextword.text.vocabulary import Vocabulary

_BULK = re.compile(r"\w+-\d{5}\.")  # the files that are numbered, as shards are


class UnopenedModel:
    """It cannot be queried. The tasks that read its shards must verify them."""

    def __init__(self, stored: Stored) -> None:
        self.stored, self.facts = stored, stored.facts(TreeFacts)
        self.order, self.shards = self.facts["order"], self.facts["shards"]
        info, files = stored.manifest.info, stored.manifest.files
        self.traits = Traits(**{field.name: info[field.name] for field in fields(Traits)})
        if not (
            1 <= self.order == len(self.facts["ngrams"]) <= MAX_ORDER
            and (self.order > 1) == (self.shards > 0)
            and all(shard_name(shard) in files for shard in range(self.shards))
        ):
            raise damaged(stored.root / MANIFEST)
        layout.verify_files(stored, [name for name in files if not _BULK.match(name)])
        root, rows = MappedFile(stored.data, ROOT_FILE), max(self.shards, 1)
        self.unigrams = root.array("logprobs", np.float32)
        self.bounds = root.array("bounds", np.int32, least=1, width=rows).reshape(rows, -1)

    def __reduce__(self) -> tuple[type[Self], tuple[Stored]]:
        return type(self), (self.stored,)

    @cached_property
    def codec(self) -> Codec:
        codec = Codec.load(self.stored.data)
        if len(codec.vocabulary) != len(self.unigrams):
            raise damaged(self.stored.data / ROOT_FILE)
        return codec

    @property
    def vocabulary(self) -> Vocabulary:
        return self.codec.vocabulary
