"""Turns a file of spelled-out counts into records, so that it can be counted like any source.

Counting adds a record's weight to its n-gram and to every suffix. For counts of whole sentences,
the longest n-grams and those that start a sentence thus give all the rest, and only they become
records. If the counts were cut off, or lack the markers, every line becomes a record, and a second
record of negative weight cancels what it adds to its suffix, which has a line of its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from nextword.errors import UserError, listed
from nextword.jit import helper, kernel
from nextword.jit.byte_ops import mix
from nextword.ngram.counting.count_files import CountFile
from nextword.ngram.counting.count_parsing import BOS_ID, EOS_ID, Lengths, parsed_rows
from nextword.ngram.counting.count_tables import Counts, Pick
from nextword.ngram.counting.sources import MOST_TOKENS, Source
from nextword.ngram.counting.tasks import RecordSet, Weighted
from nextword.ngram.settings import MAX_ORDER
from nextword.ngram.tree.layout import NO_WORD
from nextword.progress import note
from nextword.storage.folder import Folder
from nextword.text.codec import Codec
from nextword.text.compatibility import respelled
from nextword.text.vocabulary import BOS, EOS, Vocabulary
from nextword.text.vocabulary.spellings import Spellings
from nextword.text.vocabulary.word_table import Ids, Offsets, WordTable


def _read_part(
    folder: Folder, name: str, order: int, listed_orders: list[int] | None, pick: Pick
) -> Weighted:
    """Read parsed lines as records. `listed_orders` is None for the counts of whole sentences."""
    rows = folder.read_arrays(name)
    ids, lengths, totals = rows["ids"].view(np.int32), rows["lengths"], rows["counts"]
    ends = np.cumsum(lengths, dtype=np.int64)
    starts = ends - lengths
    is_used = (ids[ends - 1] != BOS_ID) & (totals > 0)
    if listed_orders is None:
        is_used &= (lengths == order) | (lengths < order) & (ids[starts] == BOS_ID)
    starts, ends, weights = starts[is_used], ends[is_used], totals[is_used]
    if listed_orders is not None:
        spans = _incomplete_spans(starts, ends, weights, listed_orders, order)
        starts, ends, weights = map(np.concatenate, zip(*spans, strict=True))
    picked = pick(len(weights))
    starts, ends, weights = starts[picked], ends[picked], weights[picked]
    places = ends - np.arange(1, order + 1)[:, None]
    records = np.where(places >= starts, ids[np.maximum(places, 0)], np.int32(NO_WORD))
    is_ngram = records[0] != BOS_ID
    return records.compress(is_ngram, axis=1), weights[is_ngram]


def _incomplete_spans(
    starts: Offsets, ends: Offsets, totals: Counts, listed: list[int], wanted: int
) -> Iterator[tuple[Offsets, Offsets, Counts]]:
    """Yield spans of words and their weights. Prefixes come with weight 0, as ARPA needs them."""
    highest = min(order for order in (*listed, MAX_ORDER) if order >= wanted)
    yield starts[:0], ends[:0], totals[:0]
    for lower, order in pairwise((0, *listed)):
        if order <= highest:
            first, end, total = (array[ends - starts == order] for array in (starts, ends, totals))
            yield first, end, total
            if lower:
                yield end - lower, end, -total
            for length in range(1, order):
                yield first, first + length, 0 * total


@dataclass
class _Listing:
    """What one or more files hold, once their lines are parsed into a scratch folder."""

    files: list[int]  # their numbers
    parts: dict[str, int]  # the lines of each scratch file
    tokens: NDArray[np.float64]  # the total count at each order
    balance: NDArray[np.uint64]  # see `_add_balance`

    @property
    def orders(self) -> tuple[int, ...]:
        return tuple(np.flatnonzero(self.tokens).tolist())


def parse_files(task: tuple[Sequence[CountFile], Folder]) -> list[dict[str, Any]]:
    """Parse files into a scratch folder, and describe a source for each.

    All the files that hold one order each make one source.
    """
    (files, scratch), table = task, WordTable()
    table.add_words(*Spellings.of([files[0].unknown_word, BOS, EOS]))
    listings = [_parsed(file, table, scratch, number) for number, file in enumerate(files)]
    if by_order := [each for each in listings if len(each.orders) == 1]:
        together = _Listing(
            [each.files[0] for each in by_order],
            {name: size for each in by_order for name, size in each.parts.items()},
            np.sum([each.tokens for each in by_order], axis=0),
            np.sum([each.balance for each in by_order], axis=0),
        )
        listings = [*(each for each in listings if len(each.orders) > 1), together]
    spellings, described = Spellings.in_table(table), []
    for listing in listings:
        its_files = [files[number] for number in listing.files]
        if listing.tokens.max() >= MOST_TOKENS:
            name = listed([file.uri for file in its_files])
            raise UserError(f"{name} holds counts that add up to over 1e18; check the file.")
        counts = _word_counts(listing, spellings.size, scratch)
        scratch.write_arrays(f"words-{listing.files[0]}", {**spellings._asdict(), "counts": counts})
        highest = max(listing.orders[-1], its_files[0].order or 0)
        is_complete = not listing.balance[:, 1:highest].any()
        described.append(
            {"numbers": listing.files, "parts": listing.parts, "order": highest}
            | {"listed_orders": None if is_complete else listing.orders}
        )
    return described


def _word_counts(listing: _Listing, words: int, scratch: Folder) -> Counts:
    """Return each word's count, as the lowest order gives it."""
    counts = np.zeros(words, np.int64)
    for rows in map(scratch.read_arrays, listing.parts):
        if (is_lowest := rows["lengths"] == listing.orders[0]).any():
            last = rows["ids"][np.cumsum(rows["lengths"], dtype=np.int64)[is_lowest] - 1]
            np.add.at(counts, last, rows["counts"][is_lowest] * (last != BOS_ID))
    return counts


def _parsed(file: CountFile, table: WordTable, scratch: Folder, number: int) -> _Listing:
    found = _Listing([number], {}, np.zeros(MAX_ORDER + 1), np.zeros((2, MAX_ORDER + 1), np.uint64))
    for ids, lengths, totals in parsed_rows(file, table):
        _add_balance(ids, lengths, totals, found.balance)
        name = f"{number}-{len(found.parts)}"
        scratch.write_arrays(name, {"ids": ids, "lengths": lengths, "counts": totals})
        found.parts[name] = len(totals)
        last = ids[np.cumsum(lengths, dtype=np.int64) - 1]
        found.tokens += np.bincount(lengths, totals * (last != BOS_ID), len(found.tokens))
    if not found.orders:
        raise UserError(f"{file.uri} holds no counts; check the file.")
    return found


def parsed_source(
    files: Sequence[CountFile],
    scratch: Folder,
    numbers: list[int],
    parts: dict[str, int],
    order: int,
    listed_orders: list[int] | None,
) -> Source:
    """Return the source that `parse_files` has described by the last four arguments."""
    file, name = files[numbers[0]], listed([files[number].uri for number in numbers])
    words = scratch.read_arrays(f"words-{numbers[0]}")
    spellings, word_counts = Spellings(words["offsets"], words["text"]), words["counts"].copy()
    if not (file.order or file.is_parquet):
        note(
            f"{name} was read as n-gram counts; for counted sentences give --weight-field, and "
            "for a corpus --format text."
        )
    if listed_orders is not None:
        note(
            f"{name} does not hold every n-gram of whole sentences: it was cut off by count, "
            "cut short or made without markers. Its counts are taken as they stand."
        )
    if file.tokenizer.rules > 1 and not file.order:  # our own files are normalised already
        vocabulary, word_counts, ids = respelled(file.tokenizer, spellings, word_counts)
    else:
        vocabulary, word_counts = Vocabulary.from_counts(spellings, word_counts)
        ids = vocabulary.lookup(spellings)
    return Source(
        name,
        Codec(file.tokenizer, vocabulary),
        word_counts,
        lambda wanted, _: [
            RecordSet(size, partial(_read_part, scratch, part, wanted, listed_orders))
            for part, size in parts.items()
        ],
        order=order,
        limit=file.vocabulary_limit,
        is_complete=listed_orders is None,
        part_ids=ids,
    )


@helper
def _digest(ids: Ids, start: int, end: int) -> np.uint64:
    state = uint64(1)
    for at in range(start, end):
        state = mix(mix(state, uint64(ids[at])), uint64(at - start))
    return state | uint64(1)


@kernel
def _add_balance(ids: Ids, lengths: Lengths, totals: Counts, balance: NDArray[np.uint64]) -> None:
    """Add to checksums, by order, that end at 0 if the counts are those of whole sentences.

    In such counts, an n-gram's count equals the total of the n-grams that extend it to the left
    (row 0), and to the right (row 1). The differences are summed, each times its n-gram's hash.
    """
    start = 0
    for row in range(len(lengths)):
        order, total = int64(lengths[row]), uint64(totals[row])
        end = start + order
        own = total * _digest(ids, start, end)
        if ids[start] != BOS_ID:
            balance[0, order] += own
        if ids[end - 1] != BOS_ID and ids[end - 1] != EOS_ID:
            balance[1, order] += own
        if order > 1:
            balance[0, order - 1] -= total * _digest(ids, start + 1, end)
            if ids[end - 2] != BOS_ID:
                balance[1, order - 1] -= total * _digest(ids, start, end - 1)
        start = end
