"""A probing file's shortcuts to the next word, against a lookup of every word."""

from itertools import pairwise

import numpy as np
import pytest

import nextword
from nextword.ngram.binary.probing_successors import Successors
from ngram_support import write_lines


@pytest.fixture
def lines():
    rng = np.random.default_rng(0)
    return [" ".join(f"w{at}" for at in rng.zipf(1.3, 8) % 300) for _ in range(1500)]


@pytest.fixture
def model(lines):
    nextword.build_ngram(write_lines("text.txt", lines), "lm.bin", order=3, workers=1)
    return nextword.load("lm.bin")


@pytest.mark.parametrize("bigrams", [0, 10**9], ids=["bitmap", "probes"])
def test_the_successors_are_the_words_that_follow_in_the_text(model, lines, bigrams):
    words = list(model.vocabulary)
    tokens = [["<s>", *line.split(), "</s>"] for line in lines]
    pairs = {pair for line in tokens for pair in pairwise(line)}
    successors = Successors(model.address, len(words), bigrams)

    found = {(word, words[at]) for row, word in enumerate(words) for at in successors.of(row)}

    assert found == pairs


@pytest.mark.parametrize("is_safe", [False, True])
def test_rows_rankings_and_draws_equal_those_of_a_lookup_of_every_word(model, lines, is_safe):
    model.suggest("w1", raw=True)  # so that the safe form could inherit what this has cached
    asked, words = model.safe if is_safe else model, model.vocabulary
    assert (asked is not model) == is_safe
    ids, uniforms = np.arange(len(words), dtype=np.uint32), np.linspace(0.013, 0.987, 25)
    for line in ["", "unseen", *lines[:40]]:
        state = asked.read(asked.start(), words.lookup(line.split()))
        row = asked.score_next(state, ids)
        row[words.bos_id] = -np.inf

        assert asked.next_logprobs([state])[0] == pytest.approx(row, abs=1e-5)
        sums = np.exp(row.astype(float)).cumsum()
        drawn = asked.draw([state] * len(uniforms), uniforms)
        assert drawn == np.searchsorted(sums, uniforms * sums[-1], "right").tolist()
        row[[words.unk_id, words.eos_id]] = -np.inf
        ranked = np.argsort(-row, kind="stable")[: np.isfinite(row).sum()]
        for k in (1, 10, 1000):
            assert asked.best_next(state, k)[0].tolist() == ranked[:k].tolist()
