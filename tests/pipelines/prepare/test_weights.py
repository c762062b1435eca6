"""Weighted rows and sources, against the same text written out in full."""

import json
import random
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import nextword
from neural_support import endless_batches
from nextword.errors import UserError
from nextword.executor import ThreadExecutor
from nextword.ngram.settings import CountSettings, NgramSettings
from nextword.storage import on_demand, weight_blocks
from nextword.storage.dataset import SPLITS
from nextword.storage.decontaminate import LeftOut
from nextword_pipelines.count import count
from nextword_pipelines.ngram import build_ngram
from nextword_pipelines.prepare import PrepareSettings, prepare
from nextword_training.corpus import Corpus
from nextword_training.loop.batches import SentenceBatches, StreamBatches
from nextword_training.loop.streams import SKIPPED
from nextword_training.settings import TrainSettings
from ngram_oracle import Oracle, count_ngrams, random_lines
from ngram_support import assert_agrees
from registry_support import copy_empty_store
from text_support import write

TWO_THREADS = ThreadExecutor(2)
RNG = random.Random(0)
ROWS = [(line, RNG.choice([0, 1, 1, 2, 7, 40])) for line in random_lines(3) if line.strip()]
REPEATED = [line for line, weight in ROWS for _ in range(weight)]


def table(rows=ROWS, name="log.jsonl"):
    return write(name, [json.dumps({"text": text, "Count": weight}) for text, weight in rows])


def run(source, out="data", **options):
    defaults = {"tokenizer": "whitespace", "hold_out": "none", "weight_field": "count"}
    return prepare(source, out, PrepareSettings(**defaults | options), executor=TWO_THREADS)


def model_of(sources, out="model", **options):
    settings = NgramSettings(order=3, shard_tokens=300), PrepareSettings(**options)
    return build_ngram(sources, out, *settings, executor=TWO_THREADS)


def assert_models(model, lines):
    assert_agrees(model, Oracle(count_ngrams(lines, 3), 3), random_lines(4, 20, 45))


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet", "first", "last"])
def test_a_weighted_row_counts_as_if_it_were_repeated(name):
    table(name="a.jsonl"), write("a.csv", ["text,count", *(f"{t},{w}.0" for t, w in ROWS)])
    texts, weights = zip(*ROWS, strict=True)
    parquet.write_table(pa.table({"text": texts, "count": weights}), "a.parquet", row_group_size=50)
    write("first", [f"{w:7} {t}" for t, w in ROWS]), write("last", [f"{t}\t{w}" for t, w in ROWS])

    dataset = run(name, weight_field="count" if "." in name else name, chunk_bytes=900)

    full = run(write("full.txt", REPEATED), "full", weight_field=None)
    assert dataset.codec == full.codec
    assert dataset.word_counts.tolist() == full.word_counts.tolist()
    assert (dataset.tokens("train"), dataset.sentences("train")) == (
        full.tokens("train"),
        len(REPEATED),
    )
    assert_models(model_of(dataset), REPEATED)


@pytest.mark.parametrize("keep", [False, True])
def test_weights_follow_lines_that_are_split_emptied_or_excluded(keep):
    rows = [
        ("A b. C d.\n\nE", 3),
        ("", 2),
        ("\u3000", 4),
        (None, 5),
        ("no", 6),
        ("[x]", 7),
        ("F", 8),
    ]
    options = {"tokenizer": "word", "split_sentences": True, "keep_empty_lines": keep}
    options |= {"remove": r"\[x\]", "exclude": write("x.txt", ["no"])}
    full = table([(text, 1) for text, weight in rows for _ in range(weight)], "full.jsonl")

    weighted, repeated = (
        run(table(rows), **options),
        run(full, "full", **options, weight_field="none"),
    )

    assert weighted.codec == repeated.codec
    assert weighted.word_counts.tolist() == repeated.word_counts.tolist()


def test_space_follows_the_rows_and_not_the_weights():
    dataset = run(table([("a b", 10**14), ("a c", 10**12)]), hold_out="auto")

    assert sum(map(dataset.sentences, SPLITS)) == 10**14 + 10**12
    assert dataset.stored.size_bytes < 1 << 20
    assert Counter(dataset.held_out_lines("test"))["a c"] / dataset.sentences(
        "test"
    ) == pytest.approx(0.01, 0.05)
    assert model_of(dataset).suggest("a", 1)[0][1] == pytest.approx(0.99, abs=1e-3)


def test_held_out_copies_leave_the_rest_to_train_however_the_rows_are_packed():
    dataset = run(table(), hold_out="auto", chunk_bytes=900)
    held = dataset.held_out_lines("valid") + dataset.held_out_lines("test")

    assert len(held) == pytest.approx(0.06 * len(REPEATED), rel=0.1)
    assert_models(model_of(dataset), list((Counter(REPEATED) - Counter(held)).elements()))
    assert run(table(), "whole", hold_out="auto").held_out_lines("test") == dataset.held_out_lines(
        "test"
    )


def test_given_held_out_rows_are_repeated():
    dataset = run(table(), test=table([("a", 2), ("b", 0), ("c", 1)], "t.jsonl"))

    assert dataset.held_out_lines("test") == ["a", "a", "c"]


@pytest.mark.parametrize("weights", [(1, 3, 2, 4), (0.25, 0.75, 0.5, 1)])
def test_sources_of_every_kind_can_be_weighted(weights):
    texts = [[line for line in random_lines(seed) if line.strip()] for seed in range(4)]
    datasets = [run(write(f"{at}.txt", texts[at]), f"d{at}", weight_field=None) for at in range(4)]
    tables = count(datasets[2], "c", CountSettings(order=3), executor=TWO_THREADS)
    expected = texts[0] + texts[1] * 3 + texts[2] * 2 + texts[3] * 4
    options = {"tokenizer": "whitespace", "source_weights": weights}

    assert_models(model_of(["0.txt", datasets[1], tables, "3.txt"], **options), expected)
    together = run([f"{at}.txt" for at in range(4)], weight_field=None, chunk_bytes=900, **options)
    assert_models(model_of(together), expected)
    assert_models(model_of(nextword.count(datasets, "all", source_weights=weights)), expected)


def test_the_weights_of_rows_and_of_sources_multiply_and_plain_text_counts_once():
    sources = [table(), write("book.txt", REPEATED[:9])]

    dataset = run(sources, source_weights=(2, 1))

    assert_models(model_of(dataset), REPEATED * 2 + REPEATED[:9])


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([("a", 1), ("b", 0.5)], {}, "line 2: the weight in 'Count', '0.5', is not plainly"),
        ([("a", "9.000")], {}, "line 1"),
        ([("a", -1)], {}, "line 1"),
        ([("a", None)], {}, "line 1"),
        ([("a", 0)], {}, "empty"),
        ([("a " * 99, 10**15 - 1)], {}, "divide the weights"),
        ([("a", 1)], {"weight_field": "cuont"}, "no column 'cuont'"),
        ([("a", 1)], {"format": "text"}, "No file has a column 'count'"),
        ([("a", 1)], {"dedupe": True}, "undo the weights"),
        ([("a", 1)], {"source_weights": (1, 2)}, "give 1, one for each"),
    ],
)
def test_a_bad_weight_is_named(rows, options, message):
    with pytest.raises(UserError, match=message):
        run(table(rows), **options)
    assert not Path("data").exists()


def test_a_spreadsheets_row_of_totals_is_refused():
    with pytest.raises(UserError, match="line 4: this row is the total"):
        run(write("a.csv", ["text,count", "a b,2", "a c,3", "Total,5"]))
    assert run(write("a.csv", ["text,count", "a b,2", "a c,3", "total,1"])).sentences("train") == 6


def weighted_stream(dataset):
    return Corpus([dataset], (), TrainSettings(), dataset.codec).stream("train")


@pytest.mark.parametrize("kind", [StreamBatches, SentenceBatches])
@pytest.mark.parametrize("scale", [1, 10**9])
def test_an_epoch_predicts_each_word_in_proportion_to_its_weight(kind, scale):
    dataset = run(table([(text, weight * scale) for text, weight in ROWS]), chunk_bytes=900)
    more = {"reset_share": 0, "shift": True} if kind is StreamBatches else {}
    batches = kind(
        stream=weighted_stream(dataset), eos_id=2, lanes=16, bptt_steps=32, seed=0, **more
    )

    def steps(first, count):
        return list(islice(endless_batches(batches, first), count))

    epoch = steps(0, size := batches.steps_per_epoch)
    targets = np.concatenate([step[1][step[3] > 0] for step in epoch])
    seen, counts = np.bincount(targets, minlength=len(dataset.word_counts)), dataset.word_counts
    if scale == 1:
        assert seen.tolist() == counts.tolist()
    assert seen / seen.sum() == pytest.approx(counts / counts.sum(), abs=1e-3)
    assert np.array_equal(steps(size + 3, 1)[0], steps(0, size + 4)[-1])


@pytest.mark.parametrize("is_indexed", [True, False])
def test_a_large_dataset_is_drawn_from_by_weight_and_read_only_in_part(is_indexed, monkeypatch):
    monkeypatch.setattr(weight_blocks, "_LEAST_BLOCK_TOKENS", 128)
    monkeypatch.setattr(weight_blocks, "_UNINDEXED_TOKENS", 0 if is_indexed else 10**9)
    rows = [(f"a{at // 100} b{at % 7}", 10**6 // (at + 1)) for at in range(600)] + [("c", 10**6)]
    book = write("book.txt", ["d e e"] * 300)  # one long run
    dataset = run([table(rows), book], source_weights=(1, 2000), chunk_bytes=5000)
    monkeypatch.setattr(weight_blocks, "_UNINDEXED_TOKENS", 0)
    corpus = Corpus([dataset], (), TrainSettings(), dataset.codec, LeftOut([["c"]]))
    stream, reads = corpus.stream("train").of_epoch(0, 0), []

    ids = stream.read(0, len(stream))

    counts = dataset.word_counts.copy()
    counts[[dataset.codec.vocabulary.index("c"), 2]] -= 10**6
    seen = np.bincount(ids[ids != SKIPPED], minlength=len(counts))
    assert seen / seen.sum() == pytest.approx(counts / counts.sum(), rel=0.05, abs=5e-4)
    assert (weight_blocks.BLOCKS_FILE in dataset.stored.manifest.files) == is_indexed
    read = on_demand._LocalFiles.read
    monkeypatch.setattr(on_demand._LocalFiles, "read", lambda *a: reads.append(a) or read(*a))
    assert np.array_equal(stream.read(-50, 100), np.roll(ids, 50)[:100])
    assert sum(stop - start for *_, start, stop in reads) < 4000


def test_a_network_learns_the_weights(tmp_path_factory):
    copy_empty_store(tmp_path_factory)
    dataset = run(table([("a b", 9 * 10**8), ("a c", 10**8)]))

    model = nextword.train(dataset, "lstm", max_steps=150, hidden_dim=16, learning_rate=0.02)

    assert dict(model.suggest("a", 2)) == pytest.approx({"b": 0.9, "c": 0.1}, abs=0.05)
