"""`decode`, and the tuning and error rates of `score --nbest`."""

import json
import random
import re
from pathlib import Path

import numpy as np
import pytest

from ctc_oracle import LETTERS, heard
from small_models import sentences
from text_support import write

SCRIPTS = {"a": "the st[ou]dents", "more/b": "these [bm]a[kc]ers closed"}


@pytest.fixture
def decode(cli, zoo):
    Path("logits/more").mkdir(parents=True)
    for name, script in SCRIPTS.items():
        np.save(f"logits/{name}.npy", heard(script))
    Path("vocab.json").write_text(json.dumps(LETTERS))
    model = zoo.path("ngram", lowercase=True)
    return lambda *words, **how: cli("decode", model, "--labels", "vocab.json", *words, **how)


def test_decode_prints_texts_lists_and_frames(decode, cli, zoo):
    np.savez("all.npz", **{name: heard(script) for name, script in SCRIPTS.items()})
    write("contacts.txt", ["Ann Macers", "Bo"])
    Path("lists.tsv").write_text(decode("logits", "--nbest", 3).out)
    best = "a\tthe students\nmore/b\tthese bakers closed\n"

    assert decode("logits").out == decode("all.npz").out == best
    assert "these macers" in decode("logits", "--hotwords", "contacts.txt").out
    write("remarks.txt", ["# Macers", "Bo  # not Macers"])
    assert decode("logits", "--hotwords", "remarks.txt").out == best
    (row,) = decode("logits/a.npy", "--json").json
    assert row["words"][1] == {"text": "students", "start": 12, "end": 35}
    rescored = cli("score", zoo.path("ngram", lowercase=True), "lists.tsv", "--nbest").out
    assert re.sub(r"\t-[\d.]+", "", rescored) == best


def test_a_list_whose_ids_are_all_different_is_pointed_out(cli, zoo):
    write("lists.txt", ["a-1 -3.5 the boys", "a-2 -3.6 the books"])

    assert "share an id" in cli("score", zoo.path("ngram"), "lists.txt", "--nbest").err


def test_decode_reports_error_rates_and_warns_of_tuning_on_the_test(decode):
    write("text", ["a The students.", "more/b These makers closed."])

    (rates,) = decode("logits", "--references", "text", "--json").json
    tuned = decode("logits", "--references", "text", "--tune", "logits", "text")

    assert [rates[name]["wer"] for name in ("greedy", "decoded", "oracle")] == [0.4, 0.2, 0]
    assert re.search(r"word error rate +40.00% +20.00% +0.00%", tuned.out)
    assert "--weight=" in tuned.err and "were also tuned on" in tuned.err


@pytest.mark.parametrize("lines", ["{}", "{} {id}", "{}\t-{id}.5"])
def test_labels_may_be_a_text_file(decode, lines):
    names = ["<blk>", "|", *LETTERS[2:]]
    write("tokens.txt", [lines.format(name, id=at) for at, name in enumerate(names)])

    assert decode("logits/a.npy", "--labels", "tokens.txt").out == "a\tthe students\n"


def test_files_that_are_not_logits_are_refused_by_name(decode):
    np.save("objects.npy", np.array([{}], object))
    np.save("narrow.npy", np.zeros((4, 5)))
    Path("cut.npy").write_bytes(Path("logits/a.npy").read_bytes()[:300])
    Path("cut.npz").write_bytes(b"PK\3\4")

    for name in ("objects.npy", "narrow.npy", "cut.npy", "cut.npz", "vocab.json", "missing"):
        assert name.partition(".")[0] in decode(name, status=2).err


def lists(name, seed):
    """The first score is noise. The second finds a wrong verb, and the model a wrong noun."""
    rng, rows, references = random.Random(seed), [], []
    for at, text in enumerate(t for t in sentences(90, seed) if "students opened" in t):
        references.append(f"{name}{at} {text}")
        wrong = text.replace("students", "books"), text.replace("opened", "closed")
        for hypothesis, second in zip([*wrong, text], [-1, -1.02, -1.002], strict=True):
            rows.append(f"{name}{at}\t{-rng.uniform(0, 9):.3f}\t{second}\t{hypothesis}")
    write(f"{name}.tsv", rows), write(f"{name}.txt", references)


def test_a_weight_for_the_model_and_each_column_is_found_on_one_list_and_helps_another(cli, zoo):
    lists("dev", 1), lists("test", 2)
    score = [
        "score",
        zoo.path("ngram"),
        "test.tsv",
        "--nbest",
        "--references",
        "test.txt",
        "--json",
    ]

    (plain,) = cli(*score).json
    tuned = cli(*score, "--tune", "dev.tsv", "dev.txt")

    assert plain["recogniser"]["wer"] > plain["rescored"]["wer"] > plain["oracle"]["wer"] == 0
    assert tuned.json[0]["rescored"]["wer"] == 0
    assert cli(*score, *re.findall(r"--\S+", tuned.err)).json[0]["rescored"]["wer"] == 0
    assert "2 columns" in cli(*score, "--score-weights", "1", status=2).err
    assert "add --nbest" in cli(*score[:3], "--references", "test.txt", status=2).err
