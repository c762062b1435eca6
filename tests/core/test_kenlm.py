"""Every call is compared with the real `kenlm` module on the same file."""

import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from arpa_oracle import TINY, built
from manual import ROOT
from nextword import kenlm
from nextword.ngram.toolkit import convert
from ngram_oracle import random_lines
from ngram_support import make_dataset, make_model

LINES = [
    *random_lines(0)[:40],
    *random_lines(9, lines=40, words=45),
    *["", " w0\tw1\x0b w2\r\n", "w0\u00a0w1", "w0 <unk> é", "<s> w0 w1 </s>", "w0 </s> w1 <s> w0"],
]


@pytest.fixture
def real():
    return pytest.importorskip("kenlm")


@pytest.fixture(params=["arpa", "folder", "quantised", "probing"])
def both(request, real):
    built("m", order=4, shard_tokens=60, min_counts=(1, 1, 1, 2))
    if request.param == "quantised":
        convert("m", "small", quantize=True)
        convert("small", "small.arpa")
        return kenlm.Model("small"), real.Model("small.arpa")
    if request.param == "probing":
        convert("m", "m.bin")
        return kenlm.Model("m.bin"), real.Model("m.arpa")
    return kenlm.Model("m.arpa" if request.param == "arpa" else Path("m")), real.Model("m.arpa")


def walk(module, model, line, start):
    state = module.State()
    getattr(model, start)(state)
    for word in [*map(bytes.decode, line.encode().split()), "</s>"]:
        after, twin = module.State(), module.State()
        full = model.BaseFullScore(state, word, after)
        assert model.BaseScore(state, word, twin) == full.log_prob
        assert twin == after
        yield (full.log_prob, full.ngram_length, full.oov), (state := after)


def test_sentences_score_alike(both):
    ours, theirs = both
    for line in LINES:
        for ends in [{}, {"bos": False}, {"eos": False}, {"bos": 0, "eos": 0}]:
            assert ours.score(line, **ends) == pytest.approx(theirs.score(line, **ends), abs=1e-4)
            pairs = ours.full_scores(line, **ends), theirs.full_scores(line, **ends)
            for found, expected in zip(*pairs, strict=True):
                assert found == pytest.approx(expected, abs=1e-5)
        assert ours.perplexity(line.encode()) == pytest.approx(theirs.perplexity(line), rel=1e-4)


@pytest.mark.parametrize("start", ["BeginSentenceWrite", "NullContextWrite"])
def test_words_score_alike_and_the_same_histories_merge(both, real, start):
    ours, theirs = both
    states = set()
    for line in LINES:
        steps = walk(kenlm, ours, line, start), walk(real, theirs, line, start)
        for (found, state), (expected, their_state) in zip(*steps, strict=True):
            assert found == pytest.approx(expected, abs=1e-5)
            states.add((state, their_state))

    assert len(states) == len({own for own, _ in states}) == len({other for _, other in states})


def test_the_rest_of_the_module_behaves_alike(real):
    Path("m.arpa").write_text(TINY)
    config = kenlm.Config()
    config.load_method, config.show_progress = kenlm.LoadMethod.LAZY, False
    ours, theirs = kenlm.LanguageModel(b"m.arpa", config), real.Model("m.arpa")

    assert {name for name in dir(real) if name[0].isupper()} <= set(dir(kenlm))
    assert {name for name in dir(theirs) if name[0] != "_"} <= set(dir(ours))
    assert (ours.order, ours.path, repr(ours)) == (theirs.order, theirs.path, repr(theirs))
    for word in ["a", b"a", "z", "", "<unk>", "<s>", "</s>"]:
        assert (word in ours) == (word in theirs)
    assert ours.score("<s> a", bos=False) == pytest.approx(theirs.score("<s> a", bos=False))
    assert pickle.loads(pickle.dumps(ours)).score("a b") == ours.score("a b")
    with pytest.raises(TypeError):
        ours.score(None)
    with pytest.raises(OSError, match="does not exist"):
        kenlm.Model("absent.arpa")


def test_a_copied_state_is_independent():
    Path("m.arpa").write_text(TINY)
    model, state = kenlm.Model("m.arpa"), kenlm.State()
    model.BeginSentenceWrite(state)
    kept = copy.copy(state)

    model.BaseScore(state, "a", state)

    assert state != kept
    assert model.BaseScore(kept, "a", kenlm.State()) == pytest.approx(-0.25)
    assert model.BaseScore(state, "b", kenlm.State()) == pytest.approx(-0.1)


@pytest.mark.parametrize(
    ("order", "smoothing"),
    [(1, "katz"), (8, "kneser-ney"), (3, "stupid-backoff"), (3, "add-delta")],
)
def test_models_that_kenlm_cannot_load_score_as_they_do_natively(order, smoothing):
    native = make_model(make_dataset(random_lines(0), "text"), order=order, smoothing=smoothing)
    model = kenlm.Model("model")

    for line in LINES[:80]:
        expected = pytest.approx(native.score(line) / 2.302585093, abs=1e-4)
        assert model.score(line) == expected
        assert sum(scores[0] for scores in model.full_scores(line)) == expected


def test_a_quantised_model_works_in_a_process_that_has_compiled_nothing_else(tmp_path):
    """Numba gives a kernel the flags of the first one that calls it, unless it sets its own."""
    model = ROOT / "tests/formats/v1/quantized"
    script = f"from nextword import kenlm; print(kenlm.Model('{model}').score('a'))"
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert float(subprocess.check_output([sys.executable, "-c", script], env=env)) < 0
