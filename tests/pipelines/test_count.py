import random
from pathlib import Path

import pytest

from nextword import UserError
from nextword.ngram.count_export import write_counts
from nextword.ngram.counting import routes
from nextword.ngram.counting.count_tables import CountTables
from nextword.ngram.settings import NgramSettings
from nextword_pipelines.ngram import build_ngram
from nextword_pipelines.runner import BeamExecutor
from ngram_oracle import Oracle, count_ngrams, random_lines
from ngram_support import assert_agrees, make_counts, make_dataset, make_model, write_lines

YESTERDAY = random_lines(1, 200, 30)
TODAY = [line.replace("w1", "new") for line in random_lines(2, 150, 60)]
BOTH = YESTERDAY + TODAY
TEXT = BOTH[::10] + random_lines(3, 20, 70)


def test_neither_the_workers_nor_the_order_of_lines_change_the_model():
    dataset, settings = make_dataset(BOTH, "data"), NgramSettings(shard_tokens=100)
    one, three = (build_ngram(dataset, f"m{n}", settings, executor=BeamExecutor(n)) for n in (1, 3))
    shuffled = make_dataset(random.Random(0).sample(BOTH, len(BOTH)), "shuffled")

    assert one.shards > 10
    assert one.stored.content_fingerprint == three.stored.content_fingerprint
    assert make_model(shuffled).score(TEXT).tolist() == one.score(TEXT).tolist()


def test_a_line_that_spans_files_and_tasks_keeps_its_history():
    lines = [" ".join(BOTH), "w0"]
    dataset = make_dataset(lines, "data", chunk_bytes=256)

    assert len(dataset.shard_names("train")) > 5
    assert_agrees(make_model(dataset, shard_tokens=70), Oracle(count_ngrams(lines, 5), 5), TEXT)


def test_a_context_too_heavy_for_any_cut_is_folded():
    lines = ["a a a a a a"] * 900 + YESTERDAY[:20]
    tables = make_counts(make_dataset(lines, "data"), "counts", order=3, shard_tokens=30)

    assert max(tables.shard_sizes) > 5 * 30
    assert_agrees(make_model(tables), Oracle(count_ngrams(lines, 3), 3), ["a a a", *TEXT])


@pytest.mark.parametrize("today", ["today", "today-counts", "today.parquet", "today.counts"])
def test_yesterdays_counts_and_todays_give_exactly_the_model_of_both(today):
    yesterday = make_counts(make_dataset(YESTERDAY, "yesterday"), "counts", shard_tokens=50)
    tables = make_counts(make_dataset(TODAY, "today"), "today-counts", order=4, shard_tokens=200)
    write_counts(tables, "today.parquet")
    write_counts(tables, "today.counts")
    whole = make_model(make_dataset(BOTH, "both"), "whole", order=4)

    merged = make_model([yesterday, today], order=4)
    assert merged.stored.content_fingerprint == whole.stored.content_fingerprint


@pytest.mark.parametrize("cap", [{"vocab_size": 12}, {"vocab_min_count": 9}])
def test_a_cap_counts_rare_words_as_unknown_at_either_stage_and_with_pruning(cap):
    dataset = make_dataset(BOTH, "data")
    early = make_model(make_counts(dataset, "capped", order=3, **cap), "early", min_counts=(1, 2))
    late = make_model(make_counts(dataset, "counts", order=3), "late", min_counts=(1, 2), **cap)
    seen = count_ngrams(BOTH, 1)
    ranked = sorted({word for (word,) in seen} - {"</s>"}, key=lambda word: (-seen[word,], word))
    kept = ranked[:9] if "vocab_size" in cap else [word for word in ranked if seen[word,] >= 9]
    lines = [" ".join(word if word in kept else "<unk>" for word in line.split()) for line in BOTH]

    for model in early, late:
        assert_agrees(model, Oracle(count_ngrams(lines, 3), 3, min_counts=(1, 2)), TEXT)


def test_counts_that_cannot_merge_exactly_are_refused():
    dataset, words = make_dataset(TODAY, "data"), write_lines("words.txt", ["w0", "w2"])
    tables = make_counts(dataset, "counts", order=3)
    write_counts(make_counts(dataset, "capped", vocab_size=9), "capped.counts")
    make_counts(make_dataset(TODAY, "letters", tokenizer="char"), "by-letter")
    make_counts(make_dataset(TODAY, "listed", vocabulary=words), "by-list")
    causes = {
        "capped": "capped vocabulary",
        "capped.counts": "capped vocabulary",
        "by-list": "supplied vocabulary",
        "by-letter": "different tokenizers",
    }

    for other, cause in causes.items():
        with pytest.raises(UserError, match=cause):
            make_model([tables, other])
    with pytest.raises(UserError, match="up to order 3"):
        make_model(tables, order=4)
    assert not Path("model").exists()
    assert list(make_model(["by-list", "listed"]).vocabulary)[:2] == ["w0", "w2"]


def test_merged_vocabularies_keep_their_spelling_of_the_unknown_word():
    for word in "ab":
        make_dataset([word], word, vocabulary=write_lines("words.txt", ["[unk]", word]))

    words = make_model(["a", "b"]).vocabulary

    assert (list(words), words.unk_id) == (["[unk]", "<s>", "</s>", "a", "b"], 0)


def test_damaged_counts_are_refused_or_give_a_model_but_never_crash():
    make_counts(make_dataset(YESTERDAY, "data"), "counts", order=3, shard_tokens=300)
    files, rng, refused = sorted(Path("counts").glob("*/[sb]*.arrow")), random.Random(0), 0
    for attempt in range(80):
        whole = (file := rng.choice(files)).read_bytes()
        content = bytearray(whole)
        for _ in range(rng.choice([1, 5])):
            content[rng.randrange(len(content))] = rng.choice([0, 127, 255])
        file.write_bytes(content)
        try:
            make_model([CountTables.open("counts")] * (1 + attempt % 2), f"model{attempt}").score(
                TEXT
            )
        except UserError:
            refused += 1
        if content != whole:
            with pytest.raises(UserError, match=f"{file.name} has changed"):
                make_model("counts")
        file.write_bytes(whole)
    assert refused > 10


@pytest.mark.parametrize("most_direct_reads", [routes.MOST_DIRECT_READS, 0])
def test_the_route_of_the_shuffle_does_not_change_the_counts(monkeypatch, most_direct_reads):
    monkeypatch.setattr(routes, "MOST_DIRECT_READS", most_direct_reads)
    tables = make_counts(make_dataset(BOTH, "data"), "counts", order=3, shard_tokens=12)

    assert len(tables.shard_sizes) > 96  # so that some tasks count several shards
    assert_agrees(make_model(tables), Oracle(count_ngrams(BOTH, 3), 3), TEXT)


def test_a_hundred_billion_words_are_shuffled_in_under_a_million_reads():
    regrouped, counting = routes.plan_routes(30_000, [100_000_000] * 1024)
    assert sum(len(route.files) for route in [*dict(regrouped).values(), *counting]) < 1_000_000
    assert [shard for route in counting for shard in route.shards] == [*range(1024)]
