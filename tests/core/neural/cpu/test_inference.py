import numpy as np
import pytest
import torch

from nextword.neural.cpu import inference
from nextword.neural.devices import has_onednn
from nextword.neural.model import NeuralModel
from nextword.neural.prefix_tree import prefix_tree
from small_models import RECURRENT_SHAPES, sentences

pytestmark = pytest.mark.skipif(not has_onednn(torch.zeros(1)), reason="needs oneDNN on x86")


def packed_and_plain(zoo, **shape):
    packed = inference.PackedModel.open(zoo("neural", **shape).stored, "cpu")
    assert packed._packed  # or both would run the same code
    return packed, NeuralModel.open(packed.stored, "cpu")


@pytest.mark.parametrize("shape", RECURRENT_SHAPES)
@pytest.mark.parametrize("context", ["", "the students"])
def test_a_tree_of_prefixes_gives_the_scores_of_the_plain_network(zoo, monkeypatch, shape, context):
    monkeypatch.setattr(inference, "_ROWS", 32)
    monkeypatch.setattr(inference, "_TREE_VALUES", 16 * 1500)
    model, plain = packed_and_plain(zoo, **shape)
    lines = ["", *sentences(300), "bags", "", " ".join(sentences(250, seed=1)), *sentences(9), ""]

    for eos in (True, False):
        ids, offsets, _, _ = model.codec.encode(lines, eos)
        expected = plain.score_tokens(ids, offsets, plain.state_after(context))
        actual = model.score_tokens(ids, offsets, model.state_after(context))
        assert actual == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("shape", RECURRENT_SHAPES)
def test_single_steps_follow_the_plain_network(zoo, shape):
    rows = []
    for each in packed_and_plain(zoo, **shape):
        states = [each.start()] * 19
        for ids in np.random.default_rng(0).integers(2, 20, (4, 19), np.uint32):
            states = each.advance(states, ids)
        rows.append(each.next_logprobs(states))

    np.testing.assert_allclose(*rows, atol=1e-4)


@pytest.mark.parametrize("shift", [-300, 300])
def test_logits_far_from_zero_neither_overflow_nor_vanish(zoo, shift):
    (model, plain), lines = packed_and_plain(zoo), sentences(20)
    model.network.output.bias += shift

    assert model.score(lines) == pytest.approx(plain.score(lines), abs=1e-3)


def test_a_prefix_that_sentences_share_is_read_once():
    ids, offsets = np.array([5, 6, 7, 2, 5, 6, 8, 2, 9]), np.array([0, 4, 8, 8, 9])

    levels, nodes = prefix_tree(ids, offsets)

    assert [words.tolist() for _, words in levels] == [[5], [6], [7, 8]]
    assert nodes.tolist() == [0, 1, 2, 3, 0, 1, 2, 4, 0]
