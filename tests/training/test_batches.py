from collections import Counter
from itertools import islice

import numpy as np
import pytest

from neural_support import endless_batches
from nextword_training.loop import batches
from nextword_training.loop.batches import SentenceBatches, StreamBatches
from nextword_training.loop.streams import TokenStream

EOS = 0


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(batches, "_BLOCK_TOKENS", 100)
    monkeypatch.setattr(batches, "_LONGEST_SENTENCE", 32)


def text(size, eos_share=0.2):
    """Every word differs, so that a pair names its place."""
    ids = np.arange(1, size + 1, dtype=np.uint32)
    ids[np.random.default_rng(size).random(size) < eos_share] = EOS
    ids[-1] = EOS
    return ids


def take(kind, ids, first=0, epochs=1, **values):
    stream = TokenStream(np.array_split(ids, 3), np.arange(len(ids) + 1, dtype=np.uint32))
    extra = {"reset_share": 0.5, "shift": True} if kind is StreamBatches else {}
    settings = {"lanes": 5, "bptt_steps": 4, "seed": 3} | extra | values
    source = kind(stream=stream, eos_id=EOS, **settings)
    steps = epochs * source.steps_per_epoch - first
    return list(islice(endless_batches(source, first), steps))


both_kinds = pytest.mark.parametrize("kind", [StreamBatches, SentenceBatches])


@both_kinds
@pytest.mark.parametrize(
    ("size", "eos_share"), [(2, 0), (20, 0.2), (433, 0.2), (433, 0.01), (500, 0)]
)
def test_an_epoch_predicts_every_token_once_from_the_token_before(kind, size, eos_share):
    ids, seen = text(size, eos_share), Counter()
    for inputs, targets, _, divisors in take(kind, ids):
        real = divisors > 0
        assert set(divisors[real]) == {real.sum()}
        seen.update(zip(inputs[real], targets[real], strict=True))
    assert seen == Counter(zip(np.roll(ids, 1), ids, strict=True))


@both_kinds
def test_ranks_share_out_one_batch_and_a_resume_finds_the_same_ones(kind):
    whole = take(kind, text(433), epochs=2)
    halves = [take(kind, text(433), first=7, epochs=2, rank=rank, ranks=2) for rank in (0, 1)]
    for expected, *parts in zip(whole[7:], *halves, strict=True):
        joined = np.concatenate(parts, axis=2)
        np.testing.assert_array_equal(joined[..., : expected.shape[2]], expected)
        assert not joined[3, :, expected.shape[2] :].any()


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_a_share_of_sentence_starts_is_reset_and_lanes_run_on(share):
    steps = take(StreamBatches, text(5000), reset_share=share, bptt_steps=7)
    inputs, targets, keep, _ = np.concatenate(steps, axis=1)
    assert steps[0].shape == (4, 7, 5)
    np.testing.assert_array_equal(inputs[1:], targets[:-1])
    assert not keep[0].any()
    assert keep[1:][inputs[1:] != EOS].all()
    assert 1 - keep[1:][inputs[1:] == EOS].mean() == pytest.approx(share, abs=0.05)


def test_sentence_batches_hold_whole_sentences_of_like_length(monkeypatch):
    monkeypatch.setattr(batches, "_BLOCK_TOKENS", 10_000)
    monkeypatch.setattr(batches, "_LONGEST_SENTENCE", 256)
    steps = take(SentenceBatches, text(5000, 0.1), bptt_steps=20)
    for inputs, _, keep, divisors in steps:
        assert (inputs[0][divisors[0] > 0] == EOS).all()
        assert not keep[0].any()
    assert sum(step[0].size for step in steps) < 1.2 * 5000


@pytest.mark.parametrize("shift", [True, False])
def test_only_shifted_windows_differ_between_epochs(shift):
    first, second = np.split(np.stack(take(StreamBatches, text(433), epochs=2, shift=shift)), 2)
    assert np.array_equal(first[:, 0], second[:, 0]) != shift
