from collections import Counter

import numpy as np
import pytest

from nextword.ngram.counting.count_tables import count_records, weighted_records
from nextword.ngram.counting.folding import fold_repeats
from nextword.ngram.tree.assembly import levels_from_records
from nextword.ngram.tree.layout import NO_WORD
from nextword.ngram.tree.levels import context_records, ngram_records


def random_records(seed, order, size, words):
    rng = np.random.default_rng(seed)
    records = rng.choice(words, size=(order, size)).astype(np.int32)
    records[np.arange(order)[:, None] >= rng.integers(1, order + 2, size)] = NO_WORD
    return records


def as_tuples(records):
    return [tuple(word for word in row if word != NO_WORD) for row in records.T.tolist()]


def listed_counts(levels):
    listed = [*zip(as_tuples(levels[0].successors[None]), levels[0].counts, strict=True)]
    for depth in range(1, len(levels)):
        ngrams = as_tuples(ngram_records(levels[1:], depth))
        listed += zip(ngrams, levels[depth].counts, strict=True)
    return listed


def plain_counts(records, weights):
    expected = Counter()
    for record, weight in zip(as_tuples(records), weights, strict=True):
        for length in range(1, len(record) + 1):
            expected[record[:length]] += int(weight)
    return sorted(expected.items(), key=lambda item: (len(item[0]), item[0][1:], item[0][0]))


@pytest.mark.parametrize("order", [1, 2, 5])
@pytest.mark.parametrize("size", [0, 1, 700])
def test_counts_are_a_counters_in_the_stated_order(order, size):
    records = random_records(order, order, size, 4)

    assert listed_counts(count_records(records)) == plain_counts(records, [1] * size)


def test_ids_too_wide_for_one_sort_key_are_sorted_in_blocks():
    size = 200_000  # 18 bits of position and 31 of word leave 15 for 100,000 nodes
    words = np.append(np.random.default_rng(0).integers(2**31 - 1, size=500), 2**31 - 1)
    records = random_records(0, 4, size, words)
    levels = count_records(records)

    assert len(levels[2].words) > 2**16
    assert listed_counts(levels) == plain_counts(records, [1] * size)


def test_folded_records_give_the_same_counts_beyond_32_bits():
    records = random_records(1, 4, 500, 3)
    weights = np.random.default_rng(1).integers(1, 2**40, 500)
    folded, sums = weighted_records(count_records(records, weights))

    assert folded.shape[1] == len(set(as_tuples(records)))
    assert listed_counts(count_records(folded, sums)) == plain_counts(records, weights)


@pytest.mark.parametrize("words", [1, 5, np.array([0, 7, 2**16, 2**30 + 1, 2**31 - 1])])
def test_a_models_levels_hold_just_the_values_given_and_the_last_duplicate(words):
    records = random_records(2, 4, 300, words)  # the widest ids take three passes to sort
    records[0, ::3] = NO_WORD  # back-offs
    records = records.compress(records[1] != NO_WORD, axis=1)
    values = -np.arange(1, records.shape[1] + 1, dtype=np.float32)
    levels, found = levels_from_records(records, values), {}
    for depth, level in enumerate(levels, 1):
        found |= zip(map(tuple, ngram_records(levels, depth).T), level.logprobs, strict=True)
        for context, backoff in zip(context_records(levels, depth).T, level.backoffs, strict=True):
            found |= {(NO_WORD, *context): backoff} if backoff else {}

    keys = [(row[0], *filter(NO_WORD.__ne__, row[1:])) for row in records.T.tolist()]
    assert found == dict(zip(keys, values, strict=True))


@pytest.mark.parametrize(("words", "is_folded"), [(6, True), (10**6, False)])
def test_repeats_are_added_up_only_where_they_are_many_and_no_count_changes(words, is_folded):
    records = random_records(3, 5, 80_000, words)
    folded, weights = fold_repeats(records)

    assert (folded.shape[1] < 20_000) == is_folded == (weights is not None)
    assert listed_counts(count_records(folded, weights)) == listed_counts(count_records(records))
