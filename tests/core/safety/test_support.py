import csv
import pickle
import random
from collections import Counter

import numpy as np
import pytest

import nextword
from nextword.jit import kernel
from nextword.ngram import listed
from nextword.safety import table
from nextword.safety.support import SMALL_CORPUS
from planted import OFTEN, assert_keeps_secrets, completed, offered, queries, support

LINES, ORDER = queries(), 4


def build(out, lines=LINES, **settings):
    return nextword.build_ngram(sentences=lines, out=out, **{"order": ORDER} | settings)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return build(tmp_path_factory.mktemp("planted") / "model", shard_tokens=1500)


def arpa_entries(model, path):
    nextword.convert(model, path)
    rows = [line.split("\t") for line in path.read_text().splitlines() if "\t" in line]
    return {tuple(row[1].split()): [float(row[0]), float([*row, 0][2])] for row in rows}


def without_lone(entries, counts, context, word):
    """Back off as ARPA does, past each n-gram that fewer than two lines hold."""
    if (*context, word) in entries and (counts[*context, word] != 1):
        return entries[*context, word][0] * np.log(10)
    if not context:
        return -np.inf
    backoff = entries.get(context, [0, 0])[1] * np.log(10)
    return backoff + without_lone(entries, counts, context[1:], word)


@pytest.mark.parametrize("form", ["exact", "pruned", "quantised", "pruned and quantised", "mixed"])
def test_the_safe_scores_are_those_of_backing_off_past_lone_ngrams(model, tmp_path, form):
    if "pruned" in form:
        model = nextword.prune(model, "pruned", max_ngrams=12_000)
    if "quantised" in form:
        model = nextword.convert(model, "quantised", quantize=True)
    if form == "mixed":
        bigrams = build("bigrams", order=2)
        model = nextword.mix([model, bigrams], "mixed", weights=[0.9, 0.1])
    entries, counts = arpa_entries(model, tmp_path / "model.arpa"), support(model, LINES, ORDER)
    words, rng = list(model.vocabulary), random.Random(0)
    contexts = [line.split()[: rng.randint(0, 5)] for line in rng.sample(LINES, 40)]
    for context in [*map(" ".join, contexts), "john smith has", "she said tell"]:
        recent = ("<s>", *model.codec.tokenizer.tokenize(context))[1 - ORDER :]
        expected = np.array([without_lone(entries, counts, recent, word) for word in words])
        expected[model.vocabulary.bos_id] = -np.inf
        state = model.state_after(context)
        row = model.safe.next_logprobs([state])[0]
        np.testing.assert_allclose(row, expected, atol=1e-4)
        ids, logprobs = model.safe.best_next(state, 25)
        np.testing.assert_array_equal(logprobs, np.sort(row[3:])[::-1][:25])
        np.testing.assert_array_equal(logprobs, row[ids])
    if "pruned" not in form:
        assert_keeps_secrets(model)


def test_samples_follow_the_safe_scores(model):
    state = model.state_after("john smith has")
    expected = np.exp(model.safe.next_logprobs([state])[0], dtype=float)
    drawn = model.safe.draw([state] * 4000, (np.arange(4000) + 0.5) / 4000)
    shares = np.bincount(drawn, minlength=len(expected)) / 4000
    np.testing.assert_allclose(shares, expected / expected.sum(), atol=1 / 3999)


def test_a_long_list_withholds_the_same_words_each_time(model, monkeypatch):
    states = [model.state_after(line.rpartition(" ")[0]) for line in LINES[:50]]
    expected = model.safe.next_logprobs(states)
    monkeypatch.setattr(listed, "_LEAST_REMEMBERED", 1)

    rows = nextword.load(model.stored).safe.next_logprobs(states * 2)

    np.testing.assert_array_equal(rows, np.tile(expected, (2, 1)))


def test_raw_queries_and_scores_are_exact(model):
    shares = model.distribution("the code is")
    assert shares.sum() == pytest.approx(1, abs=1e-4)
    best = model.vocabulary.id("xylo")
    assert model.suggest("the code is", 1, raw=True) == [("xylo", pytest.approx(shares[best]))]
    assert completed(model, "my password is zq", raw=True) == ["zqhunter"]
    assert model.generate("john smith", greedy=True, raw=True) == "john smith has cancer"
    assert "cancer" not in model.generate("john smith", greedy=True)


def test_a_pickled_safe_form_stays_safe(model):
    copy = pickle.loads(pickle.dumps(model.safe))
    assert offered(copy, "john smith has", raw=True) == offered(model, "john smith has")


@pytest.mark.parametrize("smoothing", ["witten-bell", "stupid-backoff", "add-delta"])
def test_other_smoothers_withhold_too(smoothing):
    other = build("model", smoothing=smoothing, order=3)
    assert "cancer" not in offered(other, "john smith has", 1)
    assert offered(other, "my password is", prefix="zq") == []
    assert other.safe.next_logprobs([other.start()])[0, other.vocabulary.id("xylo")] == -np.inf


def test_a_row_counts_as_often_as_its_weight_says(model, tmp_path):
    with (tmp_path / "log.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("query", "count"), *Counter(LINES).items()])
    weighted = nextword.build_ngram(
        "log.csv", "weighted", order=ORDER, text_field="query", weight_field="count"
    )
    assert_keeps_secrets(weighted)
    for line in OFTEN:
        assert weighted.suggest(line.rpartition(" ")[0]) == model.suggest(line.rpartition(" ")[0])


@pytest.mark.parametrize("through", ["text", "datasets", "counts"])
def test_the_weight_of_a_source_makes_no_sentence_common(tmp_path, through):
    sources = ["old.txt", "new.txt"]
    (tmp_path / "old.txt").write_text("\n".join(OFTEN * 2) + "\n")
    (tmp_path / "new.txt").write_text("\n".join(LINES) + "\n")
    if through != "text":
        sources = [nextword.prepare(name, name[:3], hold_out="none") for name in sources]
    if through == "counts":
        sources = [nextword.count(text, f"c{at}", order=ORDER) for at, text in enumerate(sources)]
    weighted = nextword.build_ngram(sources, "model", order=ORDER, source_weights=[1, 7])
    assert "cancer" not in offered(weighted, "john smith has", 10)
    assert "nobody" not in offered(weighted, "she said tell", 1)
    assert offered(weighted, "", prefix="xyl") == offered(weighted, "", prefix="zq") == []
    assert offered(weighted, "mary has", 1) == ["measles"]


def test_a_small_corpus_withholds_only_addresses_and_numbers():
    lines = ["my password is zqhunter", "my card is 4111111111111111"]
    tokens = SMALL_CORPUS - 10
    small = build("small", lines + ["a"] * (tokens // 2 - 1))
    assert offered(small, "my password is", 1) == ["zqhunter"]
    assert offered(small, "my card is", prefix="4") == []
    assert offered(build("large", lines + ["a"] * (tokens // 2)), "", prefix="zq") == []


@kernel
def look_up(address, hashes, found):
    for at in range(len(hashes)):
        found[at] = table.value_of(address, hashes[at])


@pytest.mark.parametrize(("size", "bits"), [(0, 20), (1, 1), (3000, 1), (3000, 14), (40_000, 20)])
def test_a_table_gives_back_each_value(size, bits):
    rng = np.random.default_rng(size)
    hashes = rng.integers(1 << 64, size=size, dtype=np.uint64) & table.HASH_BITS
    values = rng.integers(1 << min(bits, 16), size=size, dtype=np.uint64)
    slots, third, seed = table.build_table(np.sort(np.tile(hashes | values, 2)), bits)
    header = np.array([bits, 1, 0, 0, 0, slots.ctypes.data, third, seed])
    found = np.empty(size, np.uint64)
    look_up(header.ctypes.data, hashes, found)
    np.testing.assert_array_equal(found, values)
    assert slots.nbytes < 1.3 * size * bits / 8 + 120
