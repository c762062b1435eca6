import re
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import nextword
from arpa_oracle import Arpa, assert_scores_as, built
from nextword.executor import ThreadExecutor
from nextword.ngram import slabs
from nextword.ngram.prune_settings import PruneSettings
from nextword.ngram.pruning.frequencies import Frequencies
from nextword.ngram.pruning.saved_slabs import find_prefixes, read_links
from nextword.ngram.quantized.model import QuantizedModel
from nextword.ngram.toolkit import prune
from nextword.ngram.tree.levels import context_records
from nextword.ngram.tree.unopened import UnopenedModel
from nextword.storage.folder import Folder
from ngram_oracle import random_lines
from ngram_support import make_dataset, make_model

SMALL = random_lines(0, lines=150, words=15)


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    """A model of small shards then has many slabs of two or three, which split heavy contexts."""
    monkeypatch.setattr(slabs, "SLAB_BYTES", 12_000)


def pruned(source, **settings):
    prune(source, "pruned.arpa", PruneSettings(**settings))
    return Arpa("pruned.arpa")


@pytest.mark.parametrize("smoothing", ["kneser-ney", "katz"])
@pytest.mark.parametrize("shard_tokens", [1 << 19, 30])
def test_a_threshold_keeps_what_stolckes_criterion_keeps(smoothing, shard_tokens):
    model, whole = built("m", SMALL, order=4, smoothing=smoothing, shard_tokens=shard_tokens)
    rises = {gram: whole.rise_without(gram) for gram in whole.logprobs if len(gram) > 1}

    for threshold in (1e-4, 1e-3):
        result = pruned(model, threshold=threshold)

        useful = [gram for gram, rise in rises.items() if rise >= threshold]
        needed = {g[start:end] for g in useful for end in range(len(g) + 1) for start in range(end)}
        assert 20 < len(needed) < 0.8 * len(rises)
        assert result.logprobs.keys() == needed | {(word,) for word in whole.words}
        assert result.logprobs.items() <= whole.logprobs.items()
        result.assert_sums_to_one()


@pytest.mark.parametrize("ranking", ["stolcke", "steady"])
def test_a_target_size_is_met_exactly_and_smaller_models_nest(ranking):
    model, whole = built("m", SMALL + [f"x{n} y{n} z" for n in range(9)], order=4, shard_tokens=99)
    larger = whole

    for size in (10**9, 900, 555, 101, 97, len(whole.words) + 1, len(whole.words)):
        result = pruned(model, max_ngrams=size, ranking=ranking)

        assert len(result.logprobs) == min(size, len(whole.logprobs))
        assert result.logprobs.keys() <= larger.logprobs.keys()
        result.assert_sums_to_one()
        larger = result
    assert result.order == 1


def test_steady_frequencies_are_those_of_the_models_long_run(monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_BYTES", 4000)
    model, arpa = built("m", random_lines(0, lines=60, words=6), shard_tokens=30)
    states = [
        ("<s>",),
        *product(sorted(arpa.words - {"</s>"}), sorted(arpa.words - {"<s>", "</s>"})),
    ]
    shares = dict.fromkeys(states, 1 / len(states))
    for _ in range(60):
        after = Counter()
        for state, share in shares.items():
            for word, chance in arpa.distribution(state).items():
                after[("<s>",) if word == "</s>" else (state[-1], word)] += share * chance
        shares = after
    words, executor = model.vocabulary, ThreadExecutor(1)
    parts = slabs.Slabs.of(UnopenedModel(model.stored), 3, Folder.at("scratch"))
    parts.map("find prefixes", lambda slab: find_prefixes(parts, slab), executor)
    frequencies = Frequencies(parts, True, words.bos_id, words.eos_id, extra_rounds=20)

    frequencies.compute(executor)

    found = {}
    for slab in range(len(parts)):
        (links,), contexts = read_links(parts, slab, 2, 2), context_records(parts.read(slab)[0], 2)
        values = frequencies.of_nodes(slab, 2, links, None)
        for (newer, older), value in zip(contexts.T, values, strict=True):
            found[words[older], words[newer]] = value
    assert parts.bounds[:, 1].max() >= 0  # some context is split
    assert found.keys() == {g for g in arpa.logprobs if len(g) == 2 and g[1] != "</s>"}
    assert found == pytest.approx({gram: shares[gram] for gram in found}, rel=1e-3)


def test_the_steady_ranking_makes_the_better_kneser_ney_model():
    # An added word is frequent, but follows only one other, so its unigram is small.
    lines = [re.sub(r"w(\d)\b", r"w\1 after\1", line) for line in random_lines(0, 4000, 300)]
    model, whole = built("m", lines[:3000])
    scores = {}
    for ranking in ("stolcke", "steady"):
        settings = PruneSettings(max_ngrams=len(whole.logprobs) // 5, ranking=ranking)
        prune(model, ranking, settings)
        scores[ranking] = nextword.load(ranking).score(lines[3000:]).sum()

    assert scores["steady"] > scores["stolcke"]


@pytest.mark.parametrize("order", [1, 2, 3, 9])
def test_cutting_drops_the_longer_ngrams_and_nothing_else(order):
    model, whole = built("m", SMALL, order=4, shard_tokens=30)

    prune(model, "cut", PruneSettings(order=order))
    result = pruned(model, order=order)

    assert result.logprobs == {g: value for g, value in whole.logprobs.items() if len(g) <= order}
    result.assert_sums_to_one()
    assert_scores_as(nextword.load("cut"), result, SMALL)


def test_cutting_and_pruning_together_equal_one_after_the_other():
    model, _ = built("m", SMALL, order=5, shard_tokens=30)
    prune(model, "cut", PruneSettings(order=3))

    for size in ({"threshold": 3e-4}, {"max_ngrams": 200}):
        assert pruned(model, order=3, **size).backoffs == pruned("cut", **size).backoffs


def test_hard_pruning_of_one_line_leaves_the_markers():
    model, _ = built("m", ["a b"])

    assert pruned(model, threshold=1).words == {"<unk>", "<s>", "</s>", "a", "b"}
    with pytest.raises(nextword.UserError, match="below the model's 5 unigrams"):
        pruned(model, max_ngrams=4)


def test_a_threshold_of_zero_changes_no_score():
    model, _ = built("m", ["a b a b b a a", "b", "a a a <unk>"] * 3, order=4)

    prune(model, "same", PruneSettings(threshold=0))

    lines = ["a z b a", "b b b b", "z z"]
    np.testing.assert_allclose(nextword.load("same").score(lines), model.score(lines), atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_a_lexicon_leaves_the_models_chances_given_that_the_word_is_in_it(seed, capsys):
    model, whole = built("m", SMALL, order=4, shard_tokens=30)
    listed = [f"w{n}" for n in np.random.default_rng(seed).permutation(15)[: 1 + 4 * seed]]
    Path("lexicon.txt").write_text("".join(f"{word}\tW AH N\n" for word in [*listed, "other"]))

    prune(model, "cut", PruneSettings(vocabulary="lexicon.txt"))
    result = pruned(model, vocabulary="lexicon.txt")

    words = {*listed, "<s>", "</s>", "<unk>"}
    assert "such as 'other'" in capsys.readouterr().err
    assert result.logprobs.keys() == {gram for gram in whole.logprobs if words.issuperset(gram)}
    for context in [(), *(gram for gram in result.logprobs if len(gram) < 4)]:
        chances = {word: whole.chance((*context, word)) for word in words - {"<s>"}}
        expected = {word: chance / sum(chances.values()) for word, chance in chances.items()}
        assert result.distribution(context) == pytest.approx(expected, rel=1e-4)
    assert_scores_as(nextword.load("cut"), result, SMALL, tolerance=1e-4)
    assert_scores_as(nextword.convert("cut", "small", quantize=True), result, SMALL, tolerance=0.1)
    smaller = pruned(model, vocabulary="lexicon.txt", max_ngrams=len(words) + 3)
    assert len(smaller.logprobs) == len(words) + 3
    smaller.assert_sums_to_one()


def test_a_lexicon_that_shares_no_word_is_refused():
    model, _ = built("m", ["a b"])
    Path("words.txt").write_text("A\nB\n")

    with pytest.raises(nextword.UserError, match="none of the words in words"):
        pruned(model, vocabulary="words.txt")


def bytes_on_disk(path):
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


@pytest.mark.parametrize(
    ("out", "quantize", "limit"),
    [("x", False, 100_000), ("x", True, 45_000), ("x.arpa", False, 60_000)],
)
def test_a_size_in_bytes_is_met_and_nearly_filled(out, quantize, limit, monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_BYTES", 1 << 20)
    model = make_model(make_dataset(random_lines(0, 3000, 200), "text"), order=4)

    small = nextword.prune(model, f"out/{out}", max_bytes=limit, quantize=quantize)

    assert 0.97 * limit < bytes_on_disk(Path("out")) <= limit
    assert isinstance(small, QuantizedModel) == quantize
    assert small.vocabulary == model.vocabulary


def test_words_give_way_when_they_alone_would_fill_the_bytes(capsys):
    model = make_model(make_dataset(random_lines(0, 1500, 3000), "text"), order=2)

    small = nextword.prune(model, "small", max_bytes=30_000)

    assert bytes_on_disk(Path("small")) <= 30_000
    assert f"only the {len(small.vocabulary):,} likeliest stay" in capsys.readouterr().err
    assert small.order == 2
    assert "w0" in small.vocabulary
    with pytest.raises(nextword.UserError, match="max_bytes=500 is too small"):
        nextword.prune(model, "tiny", max_bytes=500)
    assert not Path("tiny").exists()


def test_no_output_depends_on_the_number_of_workers():
    model, _ = built("m", SMALL, order=4, shard_tokens=30)

    def made(workers):
        small = nextword.prune(model, f"p{workers}", max_ngrams=500, workers=workers)
        mixed = nextword.mix([model, small], f"m{workers}", weights=[0.5, 0.5], workers=workers)
        compact = nextword.convert(mixed, f"q{workers}", quantize=True, workers=workers)
        nextword.convert(mixed, arpa := f"{workers}.arpa", workers=workers)
        read = nextword.convert(arpa, f"a{workers}", workers=workers)
        return Path(arpa).read_bytes(), [m.stored.manifest.files for m in (small, compact, read)]

    assert made(1) == made(3)
