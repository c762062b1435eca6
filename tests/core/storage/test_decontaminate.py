from collections import Counter

import numpy as np
import pytest

from nextword import UserError
from nextword.executor import ThreadExecutor
from nextword.ngram.settings import NgramSettings
from nextword.storage.decontaminate import LeftOut, occur_in_train, without
from nextword_pipelines.ngram import store_ngram
from registry_support import dataset_of, sentences
from text_support import write


@pytest.mark.parametrize("chunk_bytes", [None, 256])
def test_leaving_out_agrees_with_filtering_the_lines(tmp_path, chunk_bytes):
    long = " ".join(sentences(30, seed=1))  # spans several small shards
    train = [*sentences(40, seed=0), long, f"w9 {long}", "w1 w2", "w1 w2", "w1", "w1 w2 w3"]
    wanted = [train[0], long, "w1  w2", "w2", "never seen", train[-1]]
    dataset = dataset_of(tmp_path, train, ["w5"], chunk_bytes=chunk_bytes)
    expected = [*train[1:40], f"w9 {long}", "w1"]

    kept = without(dataset, LeftOut([wanted]))

    assert occur_in_train(dataset, wanted).tolist() == [True, True, True, False, False, True]
    ids = np.concatenate(kept.shards("train")).tolist()
    assert dataset.codec.decode(ids).split("\n") == expected
    counts = Counter(" </s> ".join([*expected, ""]).split())
    assert kept.word_counts.tolist() == [counts[word] for word in kept.codec.vocabulary]
    assert (kept.sentences("train"), kept.tokens("train")) == (41, counts.total())
    assert kept.held_out_lines("test") == ["w5"]


@pytest.mark.parametrize("is_weighted", [False, True])
def test_skipping_gives_the_files_of_a_model_of_the_clean_text(is_weighted, monkeypatch):
    monkeypatch.setattr("nextword.safety.from_counts.SMALL_CORPUS", 0)
    clean, pinned = [*sentences(60, 0), "rare w1 rare"], [*sentences(20, 1), "w2 rare w1 rare w1"]
    words = write("words.txt", ["rare", *(f"w{number}" for number in range(20))])
    options = {"vocabulary": words, "chunk_bytes": 500}

    def files(name, lines, left_out):
        if is_weighted:
            lines = [f"{line}\t{1 + len(line) % 3}" for line in lines]
            options["weight_field"] = "last"
        dataset = dataset_of(name, lines, lines[:1], **options)
        how = NgramSettings(order=3), None, ThreadExecutor(2), left_out
        return store_ngram(dataset, f"{name}/model", *how).manifest.files

    skipped = files("all", [pinned[-1], *clean[:30], *pinned, *clean[30:]], pinned)
    assert skipped == files("clean", clean, ()) and any("support" in name for name in skipped)


def test_leaving_out_nothing_changes_nothing_and_everything_is_refused(tmp_path):
    dataset = dataset_of(tmp_path, ["a b", "b c"], ["c"])
    assert without(dataset, LeftOut([["a b c", "b"]])) is dataset
    with pytest.raises(UserError, match="All the training text"):
        without(dataset, LeftOut([["a b"], ["b c"]]))
