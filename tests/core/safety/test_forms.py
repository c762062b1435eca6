"""Each form of a model that nextword writes keeps its secrets and its blocked words."""

import itertools
import os
import shutil

import numpy as np
import pytest

import nextword
from nextword.errors import UserError
from nextword.query.ranking import best_words
from nextword.safety import from_text
from nextword_training.settings import TrainSettings
from nextword_training.train import train
from planted import OFTEN, ONCE, assert_keeps_secrets, offered, queries

RECIPE = "hidden_dim=32 layers=1 dropout=0 learning_rate=0.03 precision=fp32 batching=sentence"
RECIPE += " batch_size=28"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms")
    plain = nextword.build_ngram(sentences=queries(), out=folder / "plain", order=4)
    return nextword.block(plain, folder / "model", ["darn"])


@pytest.mark.parametrize(
    "steps",
    [
        ["x.arpa.gz"],
        ["x.arpa", "folder"],
        ["x.bin"],
        ["x.bin", "y.bin", "folder"],
        ["quantised.bin"],
        ["quantised", "x.arpa", "x.bin"],
    ],
    ids=" to ".join,
)
def test_a_converted_model_withholds_the_same_words(model, steps):
    copy = model
    for name in steps:
        nextword.convert(copy, name, quantize=name.startswith("quantised"))
        copy = nextword.load(name)

    assert_keeps_secrets(copy)
    assert "darn" in offered(copy, "that", raw=True)
    assert "darn" not in offered(copy, "that")
    ids = copy.vocabulary.lookup(list(model.vocabulary))
    for context in ("", "john smith has", "she said tell", "mary has"):
        ours, theirs = (m.safe.next_logprobs([m.state_after(context)])[0] for m in (model, copy))
        np.testing.assert_allclose(theirs[ids], ours, atol=0.3 if "quant" in steps[0] else 1e-4)


def test_a_model_pruned_to_a_size_and_a_lexicon_keeps_its_secrets(model, tmp_path):
    words = [word for word in model.vocabulary if word[0] not in "fg<"]
    (tmp_path / "words.txt").write_text("\n".join(words))
    small = nextword.prune(model, "small", vocabulary="words.txt", max_bytes=400_000)

    assert_keeps_secrets(small)
    assert small.blocked.entries == ("darn",)


def test_a_side_file_is_replaced_with_its_model_and_is_not_used_for_another(model, zoo, capfd):
    nextword.convert(model, "x.arpa")
    nextword.convert(zoo("ngram"), "other.arpa")
    shutil.copy("x.arpa.support.arrow", "other.arpa.support.arrow")

    assert offered(nextword.load("other.arpa"), "the") == offered(zoo("ngram"), "the")
    assert "was written for another model" in capfd.readouterr().err
    nextword.convert(zoo("ngram"), "x.arpa")
    assert not nextword.load("x.arpa").blocked


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    folder = tmp_path_factory.mktemp("other")
    plain = nextword.build_ngram(sentences=queries(), out=folder / "plain", order=3)
    return nextword.block(plain, folder / "model", ["cat"])


def safeguards(model):
    withholds = not offered(model, "my password is", prefix="zq")
    return model.order, model.blocked.entries, withholds


def stopped_at(step, model, name):
    """Export, but stop after `step` renames, as a kill would. Return whether it was stopped."""
    steps, replace = itertools.count(), os.replace

    def rename(source, target):
        if os.path.basename(target).startswith("x.") and next(steps) == step:
            raise SystemExit
        replace(source, target)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "replace", rename)
        try:
            nextword.convert(model, name)
        except SystemExit:
            return True
    return False


@pytest.mark.parametrize("name", ["x.arpa.gz", "x.bin"])
def test_an_export_that_stops_at_any_step_leaves_a_model_with_its_own_safeguards(
    model, other, zoo, name
):
    whole = {(4, ("darn",), True), (3, ("cat",), True)}
    for step in itertools.count():
        nextword.convert(model, name)
        was_stopped = stopped_at(step, other, name)
        assert (found := safeguards(nextword.load(name))) in whole
        if not was_stopped:
            break
        assert stopped_at(2, zoo("ngram"), name)  # once more, with both side files in place
        assert safeguards(nextword.load(name)) == found

    assert step >= 3 and found[0] == 3
    nextword.convert(other, f"fresh-{name}")
    sides = [f"{stem}{name.removesuffix('.gz')}.support.arrow" for stem in ("", "fresh-")]
    assert os.path.getsize(sides[0]) == os.path.getsize(sides[1])


def test_files_that_share_a_side_file_each_keep_their_safeguards(model, other, zoo):
    nextword.convert(model, "x.arpa")
    nextword.convert(other, "x.arpa.gz")
    nextword.convert(zoo("ngram"), "x.arpa.xz")

    assert safeguards(nextword.load("x.arpa")) == (4, ("darn",), True)
    assert safeguards(nextword.load("x.arpa.gz")) == (3, ("cat",), True)
    assert not nextword.load("x.arpa.xz").blocked


def test_a_damaged_side_file_is_refused(model, tmp_path):
    nextword.convert(model, "x.arpa")
    side = tmp_path / "x.arpa.support.arrow"
    side.write_bytes(side.read_bytes()[:500])

    with pytest.raises(UserError, match=r"support\.arrow.* is damaged"):
        nextword.load("x.arpa")


@pytest.fixture(scope="module")
def lstm(tmp_path_factory):
    """A network that has learned the secrets, from a text in which they are lone."""
    folder = tmp_path_factory.mktemp("lstm")
    (folder / "text.txt").write_text("\n".join(ONCE + OFTEN * 2))
    text = nextword.prepare(folder / "text.txt", folder / "text", hold_out="none")
    settings = TrainSettings(max_steps=70, vocab_min_count=1, set=tuple(RECIPE.split()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(from_text, "SMALL_CORPUS", 100)
        return nextword.load(train(text, folder / "lstm", settings))


@pytest.mark.parametrize("form", ["exact", "8-bit", "mixture", "8-bit mixture"])
def test_a_network_keeps_its_secrets(lstm, model, form):
    if "mixture" in form:
        lstm = nextword.block(nextword.mix([lstm, model], "both", weights=[0.5, 0.5]), "b", ["cat"])
    if "8-bit" in form:
        lstm = nextword.convert(lstm, "small", quantize=True)

    assert dict(lstm.suggest("john smith has", 1, raw=True))["cancer"] > 0.3
    assert dict(lstm.suggest("john smith has", 1000))["cancer"] < 0.02
    assert offered(lstm, "mary has", 1) == ["measles"]
    assert offered(lstm, "my password is", prefix="zq") == offered(lstm, "", prefix="xyl") == []
    assert not any("zqhunter" in text for text in lstm.generate_many(20, "my password is", seed=0))
    assert ("cat" in offered(lstm, "that darn")) == ("mixture" not in form)


@pytest.mark.parametrize("context", ["", "my password is", "john smith has"])
def test_a_networks_rankings_and_samples_follow_its_whole_capped_row(lstm, context):
    safe, words = lstm.safe, lstm.vocabulary
    state = safe.state_after(context)
    row = safe.next_logprobs([state])[0]
    for k, prefix in [(1, ""), (40, ""), (3, "c"), (len(words), "")]:
        found = safe.rankers([state])[0](k, prefix)
        np.testing.assert_array_equal(found, best_words(words, row, k, prefix))

    drawn = safe.draw([state] * 2000, np.random.default_rng(0).random(2000).tolist())
    shares = np.exp(row, dtype=float) / np.exp(row, dtype=float).sum()
    assert shares[drawn].all()
    gaps = np.cumsum(np.bincount(drawn, minlength=len(row)) / 2000 - shares)
    assert abs(gaps).max() < 1.63 / 2000**0.5  # Kolmogorov's test, at the 1% level


def test_further_training_lifts_only_the_caps_that_its_text_disproves(lstm, tmp_path):
    (tmp_path / "new.txt").write_text("john smith has cancer\n" * 2)
    text = nextword.prepare("new.txt", "new", hold_out="none")
    settings = TrainSettings(init=lstm.stored.root.uri, max_steps=1, set=("learning_rate=1e-5",))
    tuned = nextword.load(train(text, "tuned", settings))

    assert offered(tuned, "john smith has", 1) == ["cancer"]
    assert offered(tuned, "my password is", prefix="zq") == []
    assert dict(tuned.suggest("she said tell", 1000))["nobody"] < 0.03
