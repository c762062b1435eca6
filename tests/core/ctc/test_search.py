"""With a beam that drops nothing, the decoder finds what an exhaustive search finds."""

import random

import numpy as np
import pytest

import nextword
from ctc_oracle import acoustic_scores, exhaustive, log_softmax
from manual import ROOT
from nextword.ctc import Decoder
from nextword.mixture.model import MixtureModel
from small_models import save_random_network

WORDS = ["a", "b", "ab", "ba", "aa", "abb"]
CHARACTERS, PIECES = ["a", "", "b", " "], ["▁a", "b", "▁ab", "a", "▁", "ba▁", ""]
WEIGHTS = {"weight": 0.8, "length_bonus": 0.4, "spelling_bits": 1.5}
UNPRUNED = {"beam": 100_000, "margin": 1000}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    rng, folder = random.Random(0), tmp_path_factory.mktemp("models")
    lines = [" ".join(rng.choices(WORDS, range(6, 0, -1), k=rng.randint(1, 5))) for _ in range(60)]

    def ngram(name, **settings):
        return nextword.build_ngram(sentences=lines, out=folder / name, workers=1, **settings)

    def lstm(like):
        save_random_network(like.codec, out := folder / f"lstm-{like.codec.tokenizer.name}")
        return nextword.load(out)

    trigram, letters = ngram("trigram", order=3), ngram("letters", order=4, tokenizer="char")
    found = {
        "trigram": trigram,
        "unigram": nextword.prune(trigram, folder / "unigram", order=1),
        "quantised": nextword.convert(trigram, folder / "quantised", quantize=True),
        "lstm": lstm(trigram),
        "letters": letters,
        "letter lstm": lstm(letters),
        "bpe": ngram("bpe", order=3, tokenizer="bpe", subwords=9),
    }
    return found | {
        "mixture": MixtureModel([trigram, found["lstm"]], [0.6, 0.4]),
        "n-gram mixture": MixtureModel([trigram, found["unigram"]], [0.6, 0.4]),
    }


def random_frames(labels, frames, seed):
    return log_softmax(np.random.default_rng(seed).normal(0, 1.5, (frames, len(labels))))


def spread_out(labels, seed, frames=40, doubtful=7):
    """Most frames are certain, so the input is long enough for hypotheses to be merged."""
    rng = np.random.default_rng(seed)
    logits = np.full((frames, len(labels)), -np.inf)
    logits[range(frames), rng.integers(len(labels), size=frames)] = 0
    for frame in rng.choice(frames, doubtful, replace=False):
        logits[frame, rng.choice(len(labels), 2, replace=False)] = rng.normal(size=2)
    return log_softmax(logits)


def assert_lists_all(found, expected):
    assert {t.text: t.total for t in found} == pytest.approx(expected, abs=2e-3)
    assert [t.total for t in found] == sorted((t.total for t in found), reverse=True)


KINDS = ["trigram", "unigram", "quantised", "lstm", "mixture", "n-gram mixture"]


@pytest.mark.parametrize("kind", [*KINDS, "letters", "letter lstm", "bpe"])
@pytest.mark.parametrize(("labels", "frames"), [(CHARACTERS, 5), (PIECES, 3)])
def test_every_text_gets_the_exhaustive_searchs_total(models, kind, labels, frames):
    decoder = Decoder(models[kind], labels, **WEIGHTS, **UNPRUNED)
    for logprobs in (random_frames(labels, frames, 0), spread_out(labels, 1, doubtful=5)):
        expected = exhaustive(models[kind], labels, logprobs, **WEIGHTS)

        assert_lists_all(decoder.nbest(logprobs, 100_000), expected)


@pytest.mark.parametrize("name", ["probing", "rest", "array"])
def test_kenlms_binary_files_give_the_totals_of_their_arpa_file(name):
    folder, labels = ROOT / "tests/formats/kenlm", ["▁w", "0", "1", "▁w3", ""]
    logprobs = random_frames(labels, 5, 0)
    expected = exhaustive(nextword.load(folder / "whole.arpa"), labels, logprobs, **WEIGHTS)
    decoder = Decoder(folder / f"{name}.bin", labels, **WEIGHTS, **UNPRUNED)

    assert_lists_all(decoder.nbest(logprobs, 100_000), expected)


@pytest.mark.parametrize("kind", ["trigram", "mixture"])
def test_the_default_pruning_keeps_the_best_text(models, kind):
    decoder, moved = Decoder(models[kind], CHARACTERS, **WEIGHTS), 0
    for seed in range(12):
        logprobs = spread_out(CHARACTERS, seed)
        expected = exhaustive(models[kind], CHARACTERS, logprobs, **WEIGHTS)

        assert expected[decoder.decode(logprobs)] == pytest.approx(max(expected.values()))
        moved += decoder.decode(logprobs) != decoder.greedy(logprobs)
    assert moved > 4


@pytest.mark.parametrize("kind", ["trigram", "lstm", "letters"])
@pytest.mark.parametrize(("labels", "frames"), [(CHARACTERS, 6), (PIECES, 4)])
def test_each_occurrence_of_a_hot_phrase_earns_its_bonus(models, kind, labels, frames):
    hot, logprobs = ["ab", "a b", "b", "a a", "a b a"], random_frames(labels, frames, 2)
    decoder = Decoder(models[kind], labels, **WEIGHTS, **UNPRUNED, hotword_bonus=2)
    expected = exhaustive(models[kind], labels, logprobs, **WEIGHTS, hot=hot, bonus=2)

    assert_lists_all(decoder.nbest(logprobs, 100_000, hotwords=hot), expected)


def test_a_transcripts_parts_are_those_of_the_recogniser_and_the_model(models):
    model, logprobs = models["trigram"], random_frames(CHARACTERS, 5, 3)
    acoustic = acoustic_scores(CHARACTERS, logprobs)

    for found in Decoder(model, CHARACTERS, **UNPRUNED).nbest(logprobs, 1000):
        unknown = [word for word in found.text.split() if word not in WORDS]
        assert found.acoustic == pytest.approx(acoustic[found.text], abs=1e-4)
        assert found.logprob == pytest.approx(model.score(found.text), abs=1e-4)
        assert found.unknown_bytes == sum(len(word) + 1 for word in unknown)
        assert [word.text for word in found.words] == found.text.split()
