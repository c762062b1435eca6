"""Writes a model as a KenLM binary file, with the tokenizer's side file."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nextword.arrays.memory import keep_freed_memory
from nextword.errors import UserError
from nextword.ngram.binary.export import Export, file_words
from nextword.ngram.binary.header import PROBING, QUANTISED_ARRAY_TRIE, Header
from nextword.ngram.binary.probing_model import ProbingModel
from nextword.ngram.binary.probing_writing import probing_sections
from nextword.ngram.binary.trie_writing import trie_sections
from nextword.ngram.exported_file import SideFiles, create_model_file
from nextword.ngram.tree.model import NgramModel
from nextword.progress import Progress, note
from nextword.safety.side_file import support_arrays
from nextword.storage.folder import Folder, PathLike
from nextword.storage.staging import begin_flush

_KENLM_MAX_ORDER = 6  # unless it is compiled with a higher one
_LEAST_BYTES = {PROBING: 18, QUANTISED_ARRAY_TRIE: 2}  # of an n-gram
_FLUSH_BITS = 25  # The disk starts on every 32 MiB, so that little is left to wait for at the end.


def check_order(order: int | None, out: PathLike) -> None:
    if order == 1:
        raise UserError(
            f"KenLM has no model of order 1, so {out} cannot be written; give the model 2-grams, "
            "or write it as ARPA or as a folder."
        )


def write_binary(model: NgramModel, out: PathLike, quantize: bool, workers: int) -> list[int]:
    """Write the probing form, or the quantised trie. Return the number of n-grams of each order."""
    file, export = Folder.at(out), Export(model, file_words(model.vocabulary), by_hash=quantize)
    check_order(len(export.counts), out)
    header = Header(QUANTISED_ARRAY_TRIE if quantize else PROBING, export.counts)
    file.require_space(least := _LEAST_BYTES[header.form] * sum(export.counts))
    file.require_file_size(least)
    support = support_arrays(model.stored, model.vocabulary, export.counts)
    sides = SideFiles(model.codec.tokenizer, export.words.fingerprint, support)
    with create_model_file(file, sides) as stream:
        for section in sections(export, header, workers):
            start = stream.tell()
            stream.write(section)
            if file.is_local and stream.tell() >> _FLUSH_BITS > start >> _FLUSH_BITS:
                begin_flush(stream.path)
    if len(export.counts) > _KENLM_MAX_ORDER:
        note(
            f"{out} is of order {len(export.counts)}. KenLM loads it only if it was compiled with "
            f"a KENLM_MAX_ORDER that high; the default is {_KENLM_MAX_ORDER}."
        )
    return export.counts


def copy_binary(model: ProbingModel, out: PathLike) -> list[int]:
    """Write a probing file again as it is, with its tokenizer."""
    file, words = Folder.at(out), model.tables.words
    file.require_space(len(model.file.content))
    support = support_arrays(model.safety_folder, model.vocabulary, model.ngrams)
    sides = SideFiles(model.codec.tokenizer, words.fingerprint, support)
    with create_model_file(file, sides) as stream:
        stream.write(model.file.content)
    return model.ngrams


def sections(export: Export, header: Header, workers: int) -> Iterator[Any]:
    """Yield the whole file, as buffers."""
    keep_freed_memory()
    yield header.to_bytes()
    tables = probing_sections if header.is_probing else trie_sections
    with Progress("write binary", sum(header.counts), "n-grams") as progress:
        for section, ngrams in tables(export, header, workers):
            yield section
            progress.advance(ngrams)
    if spellings := export.words.spellings:
        yield np.insert(spellings.text, spellings.offsets[1:], 0)
