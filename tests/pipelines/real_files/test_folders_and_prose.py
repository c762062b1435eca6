"""Folders with stray files, wrapped prose, and the lists that go with a corpus."""

import gzip
import json
import random
import textwrap
from pathlib import Path

import pytest

import nextword
from nextword.errors import UserError
from nextword.nbest import rescore_lists
from nextword.text.reading import all_lines
from nextword.text.settings import ReadSettings
from nextword_pipelines.prepare import PrepareSettings, prepare
from real_files import (
    ONE_THREAD,
    TEXTS,
    assert_same,
    clean_model,
    each,
    model_of,
)
from text_support import write


def test_a_pronouncing_dictionary_gives_its_words():
    entries = [";;; a comment", "DOOR  D AO1 R", "THE  DH AH0", "THE(1)  DH IY0", "A\t1.0\tAH0"]
    words = write("lexicon.txt", [*entries, "A\t0.4\tEY1", "DEAR  D IY0 R"])
    settings = PrepareSettings(vocabulary=words, lowercase=True)
    dataset = prepare(write("a.txt", TEXTS), "data", settings, executor=ONE_THREAD)

    assert list(dataset.codec.vocabulary) == ["door", "the", "a", "dear", "<unk>", "<s>", "</s>"]


def test_only_a_saved_data_set_loses_its_state_json(capsys):
    for name in "city", "state":
        write(f"c/{name}.json", [json.dumps({"text": name})])
    assert all_lines("c") == ["city", "state"]

    write("c/dataset_info.json", ["{}"])
    assert all_lines("c") == ["city"]
    assert "state.json" in capsys.readouterr().err


@pytest.mark.parametrize("odd", ["test.txt", "dev.notes.txt"])
def test_one_essay_with_the_name_of_a_split_is_trained_on(odd):
    for name in "a.txt", "b.txt", odd:
        write(f"c/{name}", ["an essay"])

    assert prepare("c", "data", executor=ONE_THREAD).sentences("train") == 3


def test_the_jobs_agree_on_what_a_folder_holds(cli):
    for split, lines in ("train", TEXTS), ("valid", ["only valid"]), ("test", ["only test"]):
        write(f"c/ptb.{split}.txt", lines)
    expected = clean_model(TEXTS)
    nextword.convert(expected, "c/lm.arpa.gz")
    nextword.convert(nextword.count(nextword.prepare("c", "data"), "counts"), "c/old.txt")
    whitespace = ["--tokenizer", "whitespace"]

    for words in (
        ["prepare", "c", "--out", "data", *whitespace],
        ["ngram", "c", "--out", "model", *whitespace],
        ["filter", "clean", "c", "--out", "kept"],
    ):
        said = cli(*words).err
        assert all(name in said for name in ("lm.arpa.gz", "old.txt", "ptb.valid", "ptb.test"))
    for model in nextword.load("model"), model_of("data", "a"), model_of("kept", "b"):
        assert_same(model, expected)
    assert "only" in model_of(["c/ptb.train.txt", "c/ptb.test.txt"]).vocabulary


@pytest.mark.parametrize("name", ["lm.arpa.gz", "lm.bin"])
def test_no_side_file_of_an_exported_model_is_read_as_corpus(name):
    write("c/a.txt", TEXTS)
    nextword.convert(nextword.block(clean_model(TEXTS), "blocked", ["door"]), f"c/{name}")

    assert list(Path("c").glob("*.support.arrow"))
    assert all_lines("c") == all_lines("c/a.txt")


def paragraphs(count):
    rng = random.Random(1)
    ends = [".", ".", "!", ", said Mr. Darcy.", " so well-known."]
    return [
        " ".join(f"{text.capitalize()}{rng.choice(ends)}" for text in rng.choices(TEXTS, k=12))
        for _ in range(count)
    ]


@pytest.mark.parametrize("name", ["a.txt", "a.gz", "a.jsonl", "indented.txt"])
@pytest.mark.parametrize("width", [50, 70, 100])
def test_wrapped_prose_is_joined_under_split_sentences(name, width, monkeypatch):
    monkeypatch.setattr("nextword.text.reading.ranges._READ_BYTES", 3000)
    whole = ["CHAPTER I", *paragraphs(60)]
    indent = "  " * (name == "indented.txt")
    text = "\r\n\r\n".join(textwrap.fill(p, width, initial_indent=indent) for p in whole) + "\n"
    content = (json.dumps({"text": text}) if name == "a.jsonl" else text).encode()
    Path(name).write_bytes(gzip.compress(content) if name == "a.gz" else content)

    expected = model_of(write("whole.txt", whole), "whole", split_sentences=True)
    assert_same(model_of(name, split_sentences=True, chunk_bytes=5000), expected)


@pytest.mark.parametrize("form", ["{}", "{}.", "Now {}!"])
def test_lines_that_are_not_wrapped_are_not_joined(form):
    lines = each(form, [f"{text} and so on and so forth"[:40].strip() for text in TEXTS])

    lines[::15] = [f"{line.rstrip('.!')}?" for line in lines[::15]]

    assert all_lines(write("a.txt", lines), ReadSettings(split_sentences=True)) == lines


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("x.jsonl", '{"body": "a secret"}'),
        ("x.jsonl", '{"text": "a secret"}'),
        ("x.txt", "a secret"),
    ],
)
def test_the_lines_to_exclude_are_read_by_the_same_field(name, line):
    rows = [json.dumps({"title": "so it goes", "body": text}) for text in ("a secret", "a b")]
    model = model_of(write("a.jsonl", rows), text_field="body", exclude=write(name, [line]))

    assert "secret" not in model.vocabulary


@pytest.mark.parametrize("gap", ["\t", " "])
def test_an_nbest_line_may_have_several_scores(gap):
    rows = [["u1", "-10.5", "-3.2", "we left"], ["u1", "-11", "-1.5", "3 left"], ["u2", "-1", "-2"]]
    lists = rescore_lists(clean_model(TEXTS), [gap.join(row) for row in rows], weight=0)

    assert [(h.text, h.total) for h in lists["u1"]] == [("3 left", -12.5), ("we left", -13.7)]
    assert [(h.text, h.total) for h in lists["u2"]] == [("", -3)]
    assert rescore_lists("clean", ["u1 -1 3.5 percent"])["u1"][0].text == "3.5 percent"
    for odd, cause in (["u3", "-1", "-inf", "so"], "Line 4"), (["u3", "-1", "so"], "Line 4"):
        with pytest.raises(UserError, match=cause):
            rescore_lists("clean", [gap.join(row) for row in [*rows, odd]])
    with pytest.raises(UserError, match="rank"):
        rescore_lists("clean", ["u1\t1\t-10.5\tso", "u1\t2\t-11\tno"])
