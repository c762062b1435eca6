"""From parts to token streams, reading the text once.

Each part is tokenised with ids of its own. Their word counts are added up into the vocabulary,
and each part's ids are then translated.
"""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextword.arrays.escapes import pack, unpack
from nextword.arrays.hashes import is_among
from nextword.arrays.indexing import occurrences, translate
from nextword.executor import Executor
from nextword.jit.byte_ops import Bytes, frozen, view
from nextword.storage.dataset import SPLITS, write_column
from nextword.storage.weights import Runs
from nextword.text.reading.decoding import ReadCounts
from nextword.text.rows import Rows
from nextword.text.sentence_hashes import hash_sentences
from nextword.text.vocabulary import EOS, MARKERS, Vocabulary, marker_table
from nextword.text.vocabulary.spellings import Spellings
from nextword_pipelines.prepare.parts import Job, Part, divide, divide_weighted
from nextword_pipelines.prepare.weighted import sentence_runs
from nextword_pipelines.prepare.word_counts import read_words, write_words

_HELD_OUT = "held-out.arrow"
_SAMPLE_BYTES = 8 << 20
_MOST_SAMPLED_PARTS = 256


def _looks_tokenised(text: Bytes) -> bool:
    head = text[:50_000].tobytes()
    apart, attached = len(re.findall(rb" [,.]\s", head)), len(re.findall(rb"[a-z][,.]\s", head))
    return apart > 4 + 4 * attached or head.count(b" <unk> ") > 4


def tokenise(job: Job, has_held_out: bool, part: Part) -> dict[str, Any]:
    tally, table = ReadCounts(), marker_table()
    text, repeated = part.read(job, tally)
    texts, arrays, excluded = {part.split: text}, dict[str, NDArray[Any]](), 0
    weights, runs, keep_empty = None, None, job.settings.keep_empty_lines
    if part.draws is not None:
        texts, weights, excluded = divide_weighted(job, part, text)
    elif part.split == "train" and (part.blocks or job.has_exclusions):
        masks, excluded = divide(job, part, text, rows := Rows.of(text))
        texts = {split: rows.select(text, mask) for split, mask in masks.items()}
    files, tokens, counts = dict[str, Any](), {}, np.zeros(0, np.int64)
    for split, selected in texts.items():
        if split == "train" and weights is not None:
            ids = table.add_text(job.tokenizer.separate(selected), keep_empty_lines=True)
            ids, runs = sentence_runs(ids, weights * part.weight, keep_empty)
        else:
            ids = table.add_text(job.tokenizer.separate(selected), keep_empty)
        if not len(ids):
            continue
        tokens[split] = len(ids)
        if has_held_out:
            keys, eos = frozen(table.arrays()[1]), MARKERS.index(EOS)
            hashes, ends = hash_sentences(frozen(ids), keys, eos, np.zeros(1, np.uint64))
            lengths = np.diff(ends, prepend=0)
            arrays[f"{split}_hashes"] = hashes[lengths > 1]
            if split != "train":
                arrays[f"{split}_tokens"] = lengths[lengths > 1]
        # Words are numbered as they first come, so few tokens need over 16 bits.
        arrays[split], arrays[f"{split}_escaped"] = pack(ids, np.uint16, np.uint32)
        if split == "train":
            if runs:
                counts = np.zeros(table.size, np.int64)
                np.add.at(counts, ids, runs.by_token())
            else:
                counts = occurrences(ids, table.size).astype(np.int64) * part.weight
                runs = Runs(np.array([len(ids)]), np.array([part.weight]))
            if job.is_weighted:
                files |= runs.write(job.data, f"train-{part.index:06d}.arrow")
        else:
            name = f"{split}-{part.index:06d}.txt"
            files[name] = job.data.write_bytes(name, selected.tobytes())
    counts = np.pad(counts, (0, table.size - len(counts)))
    write_words(job.scratch, part.index, Spellings.in_table(table), counts)
    job.scratch.write_arrays(f"ids/{part.index}.arrow", arrays)
    return {
        "tokens": tokens,
        "files": files,
        "tally": tally.counts() | {"repeated_lines": repeated, "excluded_lines": excluded},
        "looks_tokenised": part.index == 0 and _looks_tokenised(text),
    }


def gather_held_out(job: Job, holders: Sequence[tuple[Part, dict[str, int]]]) -> dict[str, Any]:
    """Store the hashes of the held-out sentences, in order, for `write_shards` to look for."""
    columns: dict[str, list[Any]] = {"hashes": [], "tokens": [], "split": []}
    for part, tokens in holders:
        for split in sorted(tokens.keys() - {"train"}):
            arrays = job.scratch.read_arrays(f"ids/{part.index}.arrow")
            columns["hashes"].append(arrays[f"{split}_hashes"].copy())
            columns["tokens"].append(arrays[f"{split}_tokens"].copy())
            columns["split"].append(np.full(len(columns["tokens"][-1]), SPLITS.index(split)))
    if not columns["hashes"]:
        return {}
    order = np.argsort(np.concatenate(columns["hashes"]), kind="stable")
    held_out = {key: np.concatenate(arrays)[order] for key, arrays in columns.items()}
    job.scratch.write_arrays(_HELD_OUT, {"hashes": held_out["hashes"]})
    return held_out


def write_shards(job: Job, has_held_out: bool, index: int) -> dict[str, Any]:
    vocabulary = Vocabulary.load(job.data)
    arrays = job.scratch.read_arrays(f"ids/{index}.arrow")
    new_ids = vocabulary.lookup(read_words(job.scratch, index)[0])
    shards = {}
    for split in SPLITS:
        if split in arrays:
            name = f"{split}-{index:06d}.arrow"
            ids = unpack(arrays[split], arrays[f"{split}_escaped"], np.uint32)
            translate(ids, new_ids)
            runs = split == "train" and job.is_weighted and Runs.read(job.data, name, len(ids))
            count = runs.count if runs else np.count_nonzero
            shards[split] = {
                "files": {name: write_column(job.data, name, "id", ids)},
                "size": len(ids),
                "tokens": runs.tokens if runs else len(ids),
                "sentences": int(count(ids == vocabulary.eos_id)),
                "unknown": int(count(ids == vocabulary.unk_id)),
            }
    if has_held_out and "train" in shards:
        held_out = job.scratch.read_arrays(_HELD_OUT)["hashes"]
        is_seen = is_among(held_out, np.sort(arrays["train_hashes"]))
        job.scratch.write_bytes(f"seen/{index}", np.packbits(is_seen).tobytes())
    return shards


def shares_in_train(job: Job, held_out: dict[str, Any], indices: Sequence[int]) -> dict[str, float]:
    """The share of each held-out split's tokens that are in sentences which train has too."""
    bits = np.zeros((len(held_out["hashes"]) + 7) // 8, np.uint8)
    for index in indices:
        bits |= view(job.scratch.read_buffer(f"seen/{index}"))
    is_seen = np.unpackbits(bits, count=len(held_out["hashes"]))
    seen, total = (
        np.bincount(held_out["split"], weights, len(SPLITS))
        for weights in (held_out["tokens"] * is_seen, held_out["tokens"])
    )
    return {split: seen[at] / total[at] for at, split in enumerate(SPLITS) if total[at]}


def _sample(job: Job, share: float, part: Part) -> None:
    text, _ = part.read(job, ReadCounts())
    rows = Rows.of(text)
    is_train = divide(job, part, text, rows)[0]["train"]
    is_drawn = is_train & ((rows.hashes & np.uint64(0xFFFFFF)) < share * (1 << 24))
    if not is_drawn.any():
        is_drawn = is_train & (np.cumsum(is_train) == 1)
    most = int(4 * share * len(text)) + (1 << 16)  # a line that is drawn may come many times
    job.scratch.write_bytes(f"sample/{part.index}", rows.select(text, is_drawn)[:most].tobytes())


def sample_lines(job: Job, parts: Sequence[Part], executor: Executor) -> list[str]:
    """A bounded, normalised sample of the training text."""
    parts = [part for part in parts if part.split == "train"]
    parts = parts[:: len(parts) // _MOST_SAMPLED_PARTS + 1]
    share = min(_SAMPLE_BYTES / max(sum(part.size for part in parts), 1), 1.0)
    executor.map("sample", partial(_sample, job, share), parts, job.scratch)
    text = b"\n".join(job.scratch.read_bytes(f"sample/{part.index}") for part in parts)
    return list(filter(None, job.tokenizer.normalize(text.decode(errors="ignore")).split("\n")))
