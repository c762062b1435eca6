"""Finds given sentences in a dataset's training text, and writes a dataset without them."""

from collections.abc import Iterator, Sequence
from copy import deepcopy

import numpy as np
from numpy.typing import NDArray

from nextword.arrays.hashes import Hashes, is_among
from nextword.errors import UserError
from nextword.jit.byte_ops import frozen
from nextword.storage.dataset import KIND, WORD_COUNTS, Dataset, read_shard, write_column
from nextword.storage.folder import PathLike
from nextword.storage.lineage import Origins
from nextword.storage.manifest import fingerprint_of
from nextword.storage.output import Output
from nextword.storage.weights import Runs, weights_name
from nextword.text.sentence_hashes import hash_sentences

Spans = NDArray[np.int64]  # (N, 2): start and end in the training stream, rising


def occur_in_train(dataset: Dataset, lines: Sequence[str]) -> NDArray[np.bool_]:
    """For each line, whether a training sentence has exactly its tokens."""
    wanted = _hash_lines(dataset, lines)
    return is_among(wanted, np.sort(_search(dataset, wanted)[0]))


def leave_out(dataset: Dataset, lines: Sequence[str], out: PathLike) -> Dataset:
    """A copy in `out` whose training text lacks `lines`; `dataset` itself if it has none of them.

    The vocabulary and the held-out splits stay as they are, and the word counts fall.
    """
    spans = _search(dataset, _hash_lines(dataset, lines))[1]
    if len(spans) == 0:
        return dataset
    if (spans @ [-1, 1]).sum() == sum(dataset.shard_tokens("train")):
        raise UserError(
            f"All the training text of {dataset.stored.root} is held out; give more text."
        )
    source = dataset.stored.verify()
    origin = {"dataset": dataset.fingerprint, "left_out": fingerprint_of(list(lines))}
    inputs, origins = source.manifest.inputs | origin, Origins({"dataset": [source]})
    with Output(out, KIND, source.manifest.settings, inputs, origins=origins) as output:
        if output.finished:
            return Dataset(output.finished)
        rewritten = {
            WORD_COUNTS,
            *(names := dataset.shard_names("train")),
            *map(weights_name, names),
        }
        files = {
            name: output.data.write_bytes(name, source.data.read_bytes(name))
            for name in source.manifest.files
            if name not in rewritten
        }
        counts, sizes = dataset.word_counts.copy(), []
        for name, start, ids in _train_shards(dataset):
            edges = np.zeros(len(ids) + 1, np.int32)
            np.add.at(edges, np.clip(spans - start, 0, len(ids)), [1, -1])
            is_dropped = np.cumsum(edges[:-1]) > 0
            runs = dataset.is_weighted and Runs.read(source.data, name, len(ids))
            np.subtract.at(counts, ids[is_dropped], runs.by_token()[is_dropped] if runs else 1)
            if len(kept := ids[~is_dropped]):
                files[name] = write_column(output.data, name, "id", kept)
                files |= runs.select(~is_dropped).write(output.data, name) if runs else {}
                sizes.append(len(kept))
        files[WORD_COUNTS] = write_column(output.data, WORD_COUNTS, "count", counts)
        info = deepcopy(source.manifest.info)
        tokens, sentences = int(counts.sum()), int(counts[dataset.codec.vocabulary.eos_id])
        info["splits"]["train"].update(tokens=tokens, sentences=sentences, shard_tokens=sizes)
        return Dataset(output.commit(files, info, source.manifest.format_version))


def _hash_lines(dataset: Dataset, lines: Sequence[str]) -> Hashes:
    ids, words = frozen(dataset.codec.encode(lines).ids), dataset.codec.vocabulary
    return hash_sentences(ids, words.table[1], words.eos_id, np.zeros(1, np.uint64))[0]


def _train_shards(dataset: Dataset) -> Iterator[tuple[str, int, NDArray[np.uint32]]]:
    start = 0
    for name in dataset.shard_names("train"):
        ids = read_shard(dataset.stored.data, name, len(dataset.codec.vocabulary))
        yield name, start, ids
        start += len(ids)


def _search(dataset: Dataset, wanted: Hashes) -> tuple[Hashes, Spans]:
    """The training sentences whose hash is wanted. Holds one shard at a time."""
    found, spans = [np.empty(0, np.uint64)], [np.empty((0, 2), np.int64)]
    if len(wanted):
        wanted, words = np.sort(wanted), dataset.codec.vocabulary
        carry, last_end = np.zeros(1, np.uint64), 0
        for _, start, ids in _train_shards(dataset):
            hashes, ends = hash_sentences(ids, words.table[1], words.eos_id, carry)
            bounds = np.append(last_end, start + ends)
            rows = np.flatnonzero(is_among(hashes, wanted))
            found.append(hashes[rows])
            spans.append(np.stack([bounds[rows], bounds[rows + 1]], axis=1))
            last_end = bounds[-1]
    return np.concatenate(found), np.concatenate(spans)
