import pickle
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pytest
from numba import njit

import nextword
from arpa_oracle import Arpa, assert_scores_as, built
from nextword.ngram import slabs
from nextword.ngram.quantized import build, packing, restoring
from nextword.ngram.quantized.codebook import encode, fit_codebook
from nextword.ngram.quantized.model import QuantizedModel
from nextword.ngram.toolkit import convert
from nextword.query.ranking import best_words
from nextword.storage.folder import Folder
from nextword.storage.manifest import open_stored
from ngram_oracle import random_lines

UNSEEN = random_lines(9, lines=80, words=45)


@pytest.mark.parametrize("order", [1, 2, 5])
@pytest.mark.parametrize("piece_ngrams", [1 << 21, 300])
def test_a_quantised_model_has_the_same_ngrams_with_nearby_values(order, piece_ngrams, monkeypatch):
    monkeypatch.setattr(build, "SHARD_NGRAMS", piece_ngrams)
    monkeypatch.setattr(restoring, "RUN_CONTEXTS", piece_ngrams // 4)
    monkeypatch.setattr(slabs, "SLAB_BYTES", piece_ngrams * 30)
    exact, arpa = built("m", order=order, shard_tokens=100)

    convert("m.arpa", "small", quantize=True)
    convert("small", "small.arpa")

    model, rounded = nextword.load("small"), Arpa("small.arpa")
    assert rounded.logprobs == pytest.approx(arpa.logprobs, abs=0.015)
    assert rounded.backoffs == pytest.approx(arpa.backoffs, abs=0.015)
    lines = UNSEEN + random_lines(0)
    assert_scores_as(model, rounded, lines)
    ids, offsets, _, _ = model.codec.encode(lines)
    assert (model.matched_orders(ids, offsets) == exact.matched_orders(ids, offsets)).all()
    assert (model.score_stream(ids, model.start())[0] == model.score_tokens(ids, offsets)).all()
    for line in lines[::20]:
        expected = rounded.distribution(("<s>", *line.split())) | {"<s>": 0}
        found = np.exp(model.next_logprobs([model.state_after(line)])[0])
        np.testing.assert_allclose(found, [expected[w] for w in model.vocabulary], rtol=1e-5)


def test_a_batch_scores_as_single_steps_do_after_any_history():
    convert(built("m", order=4)[0], "small", quantize=True)
    model = nextword.load("small")
    ids = model.codec.encode(random_lines(0)).ids[:1300]
    offsets = np.unique([0, *np.random.default_rng(0).integers(len(ids), size=200), len(ids)])
    start = model.state_after("w0 w1 w0 w2")

    expected = []
    for first, end in pairwise(offsets):
        state = start
        for at in range(first, end):
            expected.append(model.next_logprobs([state])[0, ids[at]])
            state = model.read(state, ids[at : at + 1])

    np.testing.assert_allclose(model.score_tokens(ids, offsets, start), expected, rtol=1e-6)


@pytest.mark.parametrize("order", [1, 4])
def test_the_best_words_are_the_top_of_the_whole_distribution(order):
    lines = random_lines(0, lines=1500, words=300)
    convert(built("m", lines, order=order)[0], "small", quantize=True)
    model = nextword.load("small")

    for line, (k, prefix) in product(lines[:40], [(1, ""), (7, ""), (7, "w2"), (999, "")]):
        state = model.state_after(" ".join(line.split()[:3]))
        expected = best_words(model.vocabulary, model.next_logprobs([state])[0], k, prefix)
        np.testing.assert_array_equal(model.best_next(state, k, prefix), expected)


def test_it_is_a_third_of_the_size_with_perplexity_within_half_a_percent():
    lines = random_lines(0, lines=5000, words=400)
    exact, _ = built("m", lines[:4500], order=4)

    size = convert(exact, "small", quantize=True).size_bytes

    model = pickle.loads(pickle.dumps(nextword.load("small")))
    tokens = len(model.codec.encode(lines[4500:]).ids)
    assert abs(model.score(lines[4500:]).sum() - exact.score(lines[4500:]).sum()) < 0.005 * tokens
    assert size < convert(exact, "copy").size_bytes / 3
    assert model.suggest("w0", k=1)[0][0] == exact.suggest("w0", k=1)[0][0]


def test_a_damaged_model_gives_numbers_or_a_message_and_never_a_stray_read():
    convert(built("m", order=4)[0], "small", quantize=True)
    (file,), rng = Path("small").glob("*/piece-*"), np.random.default_rng(0)
    folder, answered = Folder.at(file.parent), 0
    sound = folder.read_arrays(file.name)
    for _ in range(60):
        arrays = {key: array.copy() for key, array in sound.items()}
        for array in arrays.values():
            octets = array.view(np.uint8)
            octets[rng.integers(len(octets), size=9)] = rng.choice([255, 128, 37], size=9)
        folder.write_arrays(file.name, arrays)

        model = QuantizedModel(open_stored("small"))  # as if the damage came after the checksums
        answered += np.isfinite(model.score(UNSEEN)).all()
        assert max(model.draw([model.start()] * 3, [0.0, 0.5, 0.999])) < len(model.vocabulary)
        assert len(model.suggest("w0 w1 w0", k=3)) <= 3
        assert len(model.distribution("w0 w1 w0")) == len(model.vocabulary)
    assert answered == 60
    with pytest.raises(nextword.UserError, match="has changed since it was written"):
        convert("small", "small.arpa")


@njit
def unpack(descriptor, size):
    return [packing.packed_at(descriptor, index) for index in range(size)]


@pytest.mark.parametrize("size", [0, 1, 64, 2200])
def test_packed_columns_give_back_their_values_at_every_width(size):
    rng = np.random.default_rng(0)
    values = rng.integers(1 << np.minimum(np.arange(size) // 64, 32))
    column = packing.pack(values.astype(np.uint32))
    descriptor = np.array(packing.describe(column, size))

    assert unpack(descriptor.ctypes.data, size) == values.tolist()


def test_a_codebook_keeps_zero_and_outliers_and_beats_equal_bins():
    values = np.float32([0, -228, *-np.random.default_rng(0).gamma(3, 1.5, 50_000)])
    codebook = fit_codebook(values)

    rounded = codebook[encode(values, codebook)]

    assert rounded[:2].tolist() == [0, -228]
    bins = np.array_split(np.sort(values[2:]), 256)
    assert np.mean((rounded - values) ** 2) < np.mean([part.var() for part in bins]) / 4
