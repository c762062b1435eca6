"""Writes ARPA text in parts, by tasks that each read only one slab. Joined, they are the file."""

import re
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nextword.executor import Executor
from nextword.ngram.arpa.formatting import END, LineFormatter, heading, preamble
from nextword.ngram.exported_file import SideFiles, create_model_file
from nextword.ngram.slabs import Slabs, links
from nextword.ngram.slabs.packets import Column
from nextword.ngram.tree.layout import Values
from nextword.ngram.tree.levels import ngram_records, owners_of
from nextword.ngram.tree.sharding import Records
from nextword.ngram.tree.unopened import UnopenedModel
from nextword.safety.side_file import support_arrays
from nextword.storage.compression import compressor
from nextword.storage.folder import Folder, damaged
from nextword.storage.manifest import Stored
from nextword.storage.output import Output
from nextword.text.codec import Codec
from nextword.text.vocabulary import Vocabulary

PHASES = 5
NUMBER = "*"  # in a file's name, stands for the number of each part


def is_pattern(file: Folder) -> bool:
    return NUMBER in file.uri.rpartition("/")[2]


def side_files(stored: Stored, codec: Codec, counts: list[int]) -> SideFiles:
    words = codec.vocabulary
    return SideFiles(codec.tokenizer, words.fingerprint, support_arrays(stored, words, counts))


def write_parts(model: UnopenedModel, file: Folder, work: Folder, executor: Executor) -> Stored:
    """Leave in `work` only a manifest, with the numbers of n-grams by order and of bytes.

    Unless the file's name has a place for their numbers, one more task joins the parts.
    """
    parent, _, name = file.uri.rpartition("/")
    with Output(work, "arpa", {}, {"exported": model.stored.content_fingerprint}) as output:
        scratch, is_joined = output.scratch, not is_pattern(file)
        slabs = Slabs.of(model, model.order, scratch)
        found = slabs.map("find back-offs", partial(_send_backoffs, slabs), executor)
        counts = [slabs.words, *filter(None, map(sum, zip(*found, strict=True)))]
        if is_joined:
            parts = _Parts(slabs, len(counts), scratch, f"part-{NUMBER}-{name}")
        else:
            parts = _Parts(slabs, len(counts), Folder(parent), name)
            if not scratch.exists("begun"):
                parts.delete_earlier()
                scratch.write_bytes("begun", b"")
        size = sum(slabs.map("write n-grams", parts.write_slab, executor))
        size += sum(executor.map("write words", parts.write_start, [counts], scratch))
        if is_joined:
            size += parts.write_text(parts.last, END)
            file.require_file_size(size)
            executor.map("join parts", partial(parts.join, counts), [file.uri], scratch)
        else:
            whole = Folder(parent) / name.replace(NUMBER, "all")
            with side_files(model.stored, model.codec, counts).replacing(whole):
                size += parts.write_text(parts.last, END)  # without which the text is refused
        slabs.clear(executor)
        return output.commit({}, {"ngrams": counts, "size": size})


def _send_backoffs(slabs: Slabs, slab: int) -> list[int]:
    """Send each back-off to the slab that lists its n-gram. Return the numbers of n-grams."""
    part, columns = slabs.read(slab, verifies=True), list[Column]()
    first = part.levels[0]
    for level, asked in zip(
        part.levels[1:], links.requests(slabs, part, by_backoff=True), strict=True
    ):
        columns += [
            Column(asked.hashes, asked.counts),
            Column(level.backoffs[asked.nodes], asked.counts),
        ]
    if columns:
        slabs.send(slab, "back-offs", columns)
    words = [first.words, first.backoffs]
    slabs.send(slab, "words", [Column(values, np.array([len(values)])) for values in words])
    return [len(level.successors) - part.borrowed(at) for at, level in enumerate(part.levels, 1)]


@dataclass(frozen=True)
class _Parts:
    """Part 0 has the header and the 1-grams. Each higher order then has a part for each slab."""

    slabs: Slabs
    top: int  # the highest order that has n-grams
    folder: Folder
    pattern: str

    @property
    def last(self) -> int:
        return (self.top - 1) * len(self.slabs) + 1

    def name(self, part: int) -> str:
        return self.pattern.replace(NUMBER, f"{part:05}")

    def delete_earlier(self) -> None:
        """An earlier export may have had more parts. Its last, which ends the text, goes first."""
        is_part = re.compile(re.escape(self.pattern).replace(re.escape(NUMBER), r"\d{5}")).fullmatch
        for name in filter(is_part, reversed(self.folder.names())):
            self.folder.delete(name)

    def write_text(self, part: int, text: bytes) -> int:
        return self.folder.write_bytes(self.name(part), compressor(self.pattern)(text))["size"]

    def write_start(self, counts: list[int]) -> int:
        model = UnopenedModel(self.slabs.stored)
        logprobs, backoffs = model.unigrams.copy(), np.zeros_like(model.unigrams)
        logprobs[model.vocabulary.bos_id] = model.facts.get("bos_logprob", 0)
        if self.top > 1:
            words, weights = self.slabs.receive(0, "words", 2, 0, "u4", "f4")
            backoffs[words.values] = weights.values
        records = np.arange(len(logprobs), dtype=np.int32)[None]
        start = preamble(counts) + heading(1)
        return self._write(
            0, start, LineFormatter(model.vocabulary, 1), records, logprobs, backoffs
        )

    def write_slab(self, slab: int) -> int:
        slabs, size = self.slabs, 0
        if self.top == 1:
            return size
        part, words = replace(slabs, order=self.top).read(slab), Vocabulary.load(slabs.stored.data)
        if len(words) != slabs.words:
            raise damaged(slabs.stored.data)
        formatter = LineFormatter(words, self.top)
        for depth, (_, hashes) in enumerate(links.node_hashes(part.levels), 1):
            level, own = part.levels[depth - 1], slice(part.borrowed(depth), None)
            backoffs = np.zeros(len(level.successors), np.float32)
            if depth < self.top - 1:
                width, first = 2 * (slabs.order - 2), 2 * (depth - 1)
                wanted, weights = slabs.receive(slab, "back-offs", width, first, "u8", "f4")
                owners = owners_of(level.first_successor)
                rows = links.matching_rows(slabs, level.successors, owners, hashes, wanted.values)
                backoffs[rows] = weights.values
            number, start = (depth - 1) * len(slabs) + slab + 1, b"" if slab else heading(depth + 1)
            records = ngram_records(part.levels, depth, own)
            size += self._write(
                number, start, formatter, records, level.logprobs[own], backoffs[own]
            )
        return size

    def _write(
        self,
        part: int,
        start: bytes,
        formatter: LineFormatter,
        records: Records,
        logprobs: Values,
        backoffs: Values,
    ) -> int:
        compress, is_top = compressor(self.pattern), len(records) == self.top
        with self.folder.create(self.name(part)) as stream:
            stream.write(compress(start))
            for block in formatter.blocks(records, logprobs, None if is_top else backoffs):
                stream.write(compress(block))
                formatter.reuse(block)
            return stream.tell()

    def join(self, counts: list[int], uri: str) -> None:
        sides = side_files(self.slabs.stored, Codec.load(self.slabs.stored.data), counts)
        with create_model_file(Folder(uri), sides) as stream:
            for part in range(self.last + 1):
                stream.write(self.folder.read_buffer(self.name(part)))
