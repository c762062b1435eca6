"""Reads an ARPA file into a model folder. It is streamed, so memory does not grow with it."""

import os
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from nextword.errors import UserError
from nextword.executor import Executor, ThreadExecutor, map_in_order
from nextword.jit.byte_ops import NEWLINE, Bytes, count_lines
from nextword.ngram.arpa import NATS_PER_LOG10
from nextword.ngram.arpa.missing_prefixes import add_missing_ngrams
from nextword.ngram.arpa.parsing import parse_lines
from nextword.ngram.arpa.sections import Sections
from nextword.ngram.tokenizer_file import choose_tokenizer, read_sides
from nextword.ngram.tree import flat_ngrams, layout
from nextword.ngram.tree.flat_ngrams import Listed, Spilled
from nextword.ngram.tree.model import NgramModel
from nextword.ngram.tree.sharding import Records
from nextword.progress import Progress, note
from nextword.safety.side_file import import_support, support_inputs
from nextword.storage.folder import Folder, PathLike, entry_of
from nextword.storage.lineage import BLOCK_BYTES, Origins, file_checksum, whole_file
from nextword.storage.manifest import Stored
from nextword.storage.output import Output
from nextword.storage.temporary import temporary
from nextword.text.codec import Codec
from nextword.text.reading.opening import open_decompressed
from nextword.text.tokenizers import Tokenizer
from nextword.text.vocabulary import Vocabulary
from nextword.text.vocabulary.spellings import Spellings
from nextword.text.vocabulary.word_table import WordTable

_ABSENT_UNKNOWN_LOG10 = -100.0  # as KenLM has it


def read_arpa(
    path: PathLike,
    out: PathLike | Folder,
    *,
    tokenizer: str | None = None,
    executor: Executor | None = None,
) -> Stored:
    """Build a model folder. The tokenizer is the one named, else the side file's, else whitespace.

    Word ids follow the order of the 1-grams.
    """
    name, file = os.fspath(path), Folder.at(path)
    if not file.info().is_file:
        cause = "is a folder, not an ARPA file" if file.exists() else "does not exist"
        raise UserError(f"{name} {cause}; check the path.")
    sides, executor = read_sides(file, tokenizer), executor or ThreadExecutor()
    with (
        open_decompressed(file.uri) as stream,
        closing(Sections(stream, name, executor.workers)) as sections,
    ):
        counts, source = sections.counts(), whole_file(file, None, "arpa")
        if file.is_local:
            source["checksum"] = _checksum(file, executor.workers)
        # For an object, its upload time spares a second download.
        identity = source["checksum"] or [file.uri, source["size"], file.info().mtime_ns]
        inputs: dict[str, object] = {"arpa": identity, **support_inputs(file)}
        settings = {"tokenizer": sides[0].tokenizer and sides[0].tokenizer.fingerprint}
        origins = Origins(files=[source])
        with Output(out, layout.KIND, settings, inputs, origins=origins) as output:
            if output.finished:
                return output.finished
            ngrams = min(sum(counts[1:]), file.info().size)  # the header may be wrong
            output.require_space(ngrams * (4 * len(counts) + 12))  # each is shuffled, then stored
            reader = _Reader(sections, counts, output, executor)
            chosen = choose_tokenizer(sides, reader.vocabulary.fingerprint, name)
            return reader.build(name, chosen or Tokenizer("whitespace"), is_stated=bool(chosen))


def _checksum(file: Folder, workers: int) -> str:
    def digest(start: int) -> str:
        return entry_of(file.read_buffer("")[start : start + BLOCK_BYTES])["xxh3"]

    starts = range(0, file.info().size, BLOCK_BYTES)
    return file_checksum(list(map_in_order(digest, starts, workers)))


class _Reader:
    """Reads every section into the output's scratch folder."""

    def __init__(
        self, sections: Sections, counts: list[int], output: Output, executor: Executor
    ) -> None:
        self._sections, self._counts = sections, counts
        self._output, self._executor = output, executor
        self._order, self._miscounts = len(counts), list[str]()
        self._progress = Progress("read ARPA", sum(counts), "n-grams")
        with self._progress:
            self.vocabulary, self._unigrams = self._read_unigrams()
            self._spilled = [flat_ngrams.spill(output, "1", self._order, self._unigrams)]
            for order in range(2, len(counts) + 1):
                self._spilled += self._read_ngrams(order)
            sections.finish()

    def build(self, name: str, tokenizer: Tokenizer, *, is_stated: bool) -> Stored:
        output, words, unigrams = self._output, self.vocabulary, self._unigrams.logprobs.copy()
        info = {"bos_logprob": float(unigrams[words.bos_id]), "tokenizer_is_assumed": not is_stated}
        unigrams[words.bos_id] = -np.inf
        for cause in self._miscounts:
            note(f"In {name} {cause}. The file is whole, so its entries are read as they are.")
        bounds, shards = flat_ngrams.assemble(output, self._order, self._spilled, self._executor)
        if repeats := sum(self._counts[1:]) - sum(sum(shard["ngrams"]) for shard in shards):
            note(f"{name} repeats {repeats:,} of its n-grams; the last line of each counts.")
        shards = add_missing_ngrams(output, unigrams, bounds, shards, self._executor)
        codec = Codec(tokenizer, words)
        codec_files, info = codec.save(output.data), info | layout.described(codec)
        codec_files |= import_support(Folder.at(name), words, self._counts, output.data)
        return layout.commit_model(
            output, codec_files, unigrams, bounds, shards, layout.Traits(), info
        )

    def _blocks(self, order: int) -> Iterator[Bytes]:
        heading = f"\\{order}-grams:"
        if not self._sections.take_heading(heading) and self._counts[order - 1]:
            raise self._sections.missing(heading)
        return self._sections.blocks()

    def _advance(self, lines: int, ngrams: int, fault: str) -> None:
        self._sections.line += lines
        self._progress.advance(ngrams)
        if fault:
            raise self._sections.fault(fault)

    def _check_count(self, order: int, found: int) -> None:
        wanted = self._counts[order - 1]
        if found < wanted and self._sections.is_at_end():
            raise self._sections.missing(f"the last of its {wanted:,} {order}-grams")
        if found == wanted:
            return
        cause = f"the {order}-grams end after {found:,} entries, but the header counts {wanted:,}"
        # Recipes add and remove lines without mending the header, but never so many.
        if not wanted / 2 < found < 2 * wanted:
            raise self._sections.fault(cause, "fetch the file again, or correct its header")
        self._counts[order - 1] = found
        self._miscounts.append(cause)

    def _read_unigrams(self) -> tuple[Vocabulary, Listed]:
        table, blocks = WordTable(), []
        for text in self._blocks(1):
            parsed = parse_lines(text, 1, Vocabulary.from_words([]).table)
            self._add_words(table, text, parsed.records)
            self._advance(parsed.lines, len(parsed.logprobs), parsed.fault)
            blocks.append((parsed.logprobs, parsed.backoffs))
        self._check_count(1, table.size)
        words = Vocabulary.from_words(Spellings.in_table(table))
        for marker in (words.bos_id, words.eos_id):
            if marker >= table.size:
                cause = f"the 1-grams lack {words[marker]}"
                raise self._sections.fault(cause, "give a model of whole sentences")
        values = np.zeros((2, len(words)), np.float32)
        values[:, : table.size] = np.hstack(blocks)
        if words.unk_id >= table.size:
            values[0, words.unk_id] = _ABSENT_UNKNOWN_LOG10 * NATS_PER_LOG10
            note("The ARPA file has no unknown word; it gets a log10 probability of -100.")
        return words, Listed(np.arange(len(words), dtype=np.int32)[None], *values)

    def _add_words(self, table: WordTable, text: Bytes, spans: Records) -> None:
        """Add the words that lie between the starts and ends in `spans`."""
        known, size = table.size, spans.shape[1]
        words = Spellings(spans.T.ravel().astype(np.int64), text).take(2 * np.arange(size))
        is_repeated = table.add_words(*words) != known + np.arange(size)
        try:
            np.insert(words.text, words.offsets[1:], NEWLINE).tobytes().decode()
        except UnicodeDecodeError as error:
            row = error.object.count(b"\n", 0, error.start)
            fault = ("the word is not UTF-8", "convert the file, with iconv for example")
        else:
            if not is_repeated.any():
                return
            row = int(np.argmax(is_repeated))
            fault = (f"the word {words.spelling(row).decode()!r} is listed twice", "keep one")
        self._sections.line += count_lines(text[: spans[0, row]])
        raise self._sections.fault(*fault)

    def _read_ngrams(self, order: int) -> list[Spilled]:
        words, blocks, files = self.vocabulary.table, enumerate(self._blocks(order)), []

        def spill(block: tuple[int, Bytes]) -> tuple[Spilled, int, str]:
            records, logprobs, backoffs, lines, fault = parse_lines(block[1], order, words)
            name, ngrams = f"{order}-{block[0]}", Listed(records, logprobs, backoffs)
            return flat_ngrams.spill(self._output, name, self._order, ngrams), lines, fault

        for file, lines, fault in map_in_order(spill, blocks, self._executor.workers):
            self._advance(lines, file.ngrams, fault)
            files.append(file)
        self._check_count(order, sum(file.ngrams for file in files))
        return files


def load_arpa(
    path: PathLike, tokenizer: str | None = None, executor: Executor | None = None
) -> NgramModel:
    """Read an ARPA file into a temporary folder that lasts as long as the model."""
    return NgramModel(
        temporary(lambda folder: read_arpa(path, folder, tokenizer=tokenizer, executor=executor))
    )
