import csv
import json
import math
import random
import re
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from sentencepiece import SentencePieceProcessor

import nextword
from filter_support import documents, json_lines, parts, rows_of, run
from nextword import UserError
from nextword.executor import ThreadExecutor
from nextword.query.ccnet import NORMALIZERS
from nextword.text.tokenizers.segmenters.sentence_piece import train_subwords
from nextword_pipelines.filter import SelectSettings, select
from nextword_pipelines.ngram import build_ngram
from nextword_pipelines.prepare import PrepareSettings
from small_models import sentences
from text_support import write

DIFFERENCE, BUCKETS = "cross_entropy_difference", ["head", "middle", "tail"]


def model_of(lines, out, **settings):
    text, reading = write(f"{out}.txt", lines), PrepareSettings(**settings)
    return build_ngram(text, out, None, reading, executor=ThreadExecutor(1))


@pytest.mark.parametrize("shares_vocabulary", [True, False])
def test_two_models_rank_lines_by_the_difference_of_their_cross_entropies(
    zoo, small_chunks, shares_vocabulary
):
    model, lines = zoo("ngram"), "\n".join(documents(200)).split("\n")
    general = model_of(lines[1::2], "general", like=model if shares_vocabulary else None)
    write("pool.txt", [*lines[:7], "", " \u3000", *lines[7:]])
    tokens = np.array([line.tokens for line in model.explain(lines)])
    expected = (general.score(lines) - model.score(lines)) / tokens / math.log(2)

    rows = rows_of(run(model, "pool.txt", against=general, lines=True, workers=2))

    assert [row["text"] for row in rows] == lines
    assert {Path(row["source"]).name for row in rows} == {"pool.txt"}
    found = np.array([row[DIFFERENCE] for row in rows])
    assert found == pytest.approx(expected, abs=1e-4)
    assert np.percentile(found, 20) < 0 < np.percentile(found, 80)
    low, high = np.percentile(found, [20, 80], method="inverted_cdf")
    band = run(model, "pool.txt", against=general, lines=True, percentiles=(20, 80))
    assert rows_of(band) == [row for row in rows if low < row[DIFFERENCE] <= high]
    for budget in (300, int(tokens.sum()) - 1, 10**9):
        kept = rows_of(run(model, "pool.txt", against=general, lines=True, budget=budget))
        assert kept == [row for row in rows if tokens[found <= row[DIFFERENCE]].sum() <= budget]


def test_a_long_file_has_the_figures_and_the_text_of_one_document(zoo, request):
    write("long.txt", ['a "quoted"\tline', *sentences(400)])
    (whole,) = rows_of(run(zoo("ngram"), "long.txt", "whole"))
    request.getfixturevalue("small_chunks")

    (in_pieces,) = rows_of(run(zoo("ngram"), "long.txt", workers=2))

    assert in_pieces == pytest.approx(whole) and whole["text"] == Path("long.txt").read_text()


def test_line_ends_and_marks_within_a_json_string_change_no_figure(zoo):
    texts = ["the boys\nthe books", "the boys\r\nthe books\r", "\ufeffthe boys\n\ufeffthe books\n"]

    rows = [rows_of(run(zoo("ngram"), json_lines([text])))[0] for text in texts]

    assert len({(row["tokens"], row["bits_per_byte"]) for row in rows}) == 1


def test_evaluation_text_may_have_another_field_than_the_corpus(zoo):
    write("a.jsonl", ['{"body": "the boys opened their books"}', '{"body": "the bakers"}'])
    write("test.jsonl", ['{"text": "The boys opened their books."}'])

    kept = rows_of(run(zoo("ngram"), "a.jsonl", text_field="body", exclude="test.jsonl"))

    assert [row["body"] for row in kept] == ["the bakers"]


def test_documents_that_overlap_evaluation_text_are_dropped_and_counted(cli, zoo):
    words = [
        "Émile",
        "said",
        "that",
        "the",
        "quick",
        "brown",
        "fox",
        "didn't",
        "jump",
        "over",
        "12",
        "lazy",
        "dogs",
        "on",
        "Monday",
    ]
    han = "".join(map(chr, range(0x5B00, 0x5B19)))
    write("a.txt", [" ".join(words), "Yes.", "a short test line"])
    write("b.txt", [han])
    leaks = [
        f"before {' '.join(words[:9])} after",  # "didn't" is two words
        unicodedata.normalize("NFD", " ,\n".join(words[:9]).upper()),
        "the boys\nA short, test line.\nthe books",
        f"他说{han[3:23]}好",
    ]
    clean = [" ".join(words[:8]), " ".join(words[8:]), "Yes.", "not a short test line", han[:19]]
    flags = ["--exclude", "a.txt", "--exclude", "b.txt", "--out", "out"]

    outcome = cli("filter", zoo.path("ngram"), json_lines([*leaks, *clean]), *flags)

    (part,) = Path(outcome.out.strip()).iterdir()
    assert [json.loads(line)["text"] for line in part.read_text().splitlines()] == clean
    assert "overlap with evaluation text: 4." in outcome.err
    half = run(zoo("ngram"), "corpus.jsonl", exclude=["a.txt", "b.txt"], percentiles=(0, 40))
    assert half.manifest.info["kept"] == 2


RAW = " Ça COÛTE 1,250.75 €\r\nou ١٢\u066b٥ ²—«İΣ»…\x85 ３．４\tÅ한\u0301 \u0301"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ccnet", 'ca coute 0,000.00 €ou 00\u066b0 ² - "iς"... 0. 0a한 '),
        ("datatrove", 'ca coute 0.0 €ou 0 ² - "iς"... 0. 0a한'),
    ],
)
def test_the_normalisers_spell_text_as_their_tools_do(name, expected):
    assert NORMALIZERS[name](RAW) == unicodedata.normalize("NFD", expected)


@pytest.fixture(scope="module")
def ccnet_files(tmp_path_factory):
    """For each language, a SentencePiece model and a binary model of its pieces, as CCNet has."""
    folder = tmp_path_factory.mktemp("ccnet")
    for name, lines in {"en": sentences(300), "ne": [s[::-1] for s in sentences(300)]}.items():
        (folder / f"{name}.sp.model").write_bytes(pieces := train_subwords("unigram", lines, 60))
        split = SentencePieceProcessor(model_proto=pieces).encode_as_pieces
        text = [" ".join(split(line)) for line in [*lines, "the 学 0"]]
        model = model_of(text, str(folder / name), tokenizer="whitespace")
        nextword.convert(model, folder / f"{name}.arpa.bin")
        (folder / f"{name}.arpa.bin.tokenizer.json").unlink()
    return folder


@pytest.fixture
def languages(ccnet_files):
    Path("lm").symlink_to(ccnet_files)


@pytest.mark.parametrize("tool", NORMALIZERS)
def test_a_whole_document_gets_the_perplexity_of_sentencepiece_and_kenlm(languages, tool):
    oracle = pytest.importorskip("kenlm").Model("lm/en.arpa.bin")
    split = SentencePieceProcessor("lm/en.sp.model").encode_as_pieces
    texts = [*documents(9), RAW, "the 学 <s> 7 <unk>", " ".join(documents(2000))]
    if tool == "data-juicer":  # these pieces, unlike CCNet's, would keep control characters
        texts = [re.sub(r"\s", " ", text) for text in texts]

    rows = rows_of(run("lm/en.arpa.bin", json_lines(texts), normalize=tool))

    for row, text in zip(rows, texts, strict=True):
        pieces = split(NORMALIZERS[tool](text))
        expected = round(10 ** (-oracle.score(" ".join(pieces)) / (len(pieces) + 1)), 1)
        assert row["perplexity"] == pytest.approx(expected, rel=1e-6, abs=0)


def test_a_field_chooses_the_model_and_each_language_has_its_own_bands(languages):
    texts = documents(20)
    table = {"text": [*texts, *(t[::-1] for t in texts), "x", "y"]}
    table["language"] = ["en"] * 20 + ["ne"] * 20 + ["../en", None]
    write("a.jsonl", map(json.dumps, pa.table(table).to_pylist()))
    parquet.write_table(pa.table(table), "a.parquet")
    write("a.csv", ["text,language", f'"{texts[0]}",en', "x,"])
    how = {"model_field": "language", "normalize": "ccnet", "labels": "head:30%,middle:60%,tail"}

    stored = run("lm/{}.arpa.bin", "a.jsonl", "first", **how)

    rows = rows_of(stored)
    assert [(row["perplexity"], row["bucket"]) for row in rows[40:]] == [(None, None)] * 2
    for name, own in (("en", rows[:20]), ("ne", rows[20:40])):
        alone = run(f"lm/{name}.arpa.bin", json_lines(r["text"] for r in own), normalize="ccnet")
        assert [row["perplexity"] for row in rows_of(alone)] == [row["perplexity"] for row in own]
        found = [row["perplexity"] for row in own]
        ends = np.percentile(found, [30, 60], method="inverted_cdf")
        assert [row["bucket"] for row in own] == [BUCKETS[sum(x > ends)] for x in found]
    assert stored.manifest.info["unscored"] == 2
    again = how | {"labels": None, "cutoffs": "first"}
    as_csv, as_table = parts(run("lm/{}.arpa.bin", ["a.csv", "a.parquet"], **again))
    assert parquet.read_table(as_table)["bucket"].to_pylist() == [row["bucket"] for row in rows]
    with open(as_csv, newline="") as file:
        assert [row["bucket"] for row in csv.DictReader(file)] == [rows[0]["bucket"], ""]

    low, high = sorted({row["perplexity"] for row in rows[:20]})[2:5:2]
    expected = [
        BUCKETS[(row["perplexity"] >= low) + (row["perplexity"] >= high)] for row in rows[:20]
    ]
    Path("cutoff.csv").write_text(f'; "en"; ne\n30; {low}; 1\n;;\n60; {high}; 2\n', "utf-16")
    kept = rows_of(
        run("lm/{}.arpa.bin", "a.jsonl", cutoffs="cutoff.csv", percentiles=(0, 60), **how)
    )
    assert [row["bucket"] for row in kept] == [name for name in expected if name != "tail"]
    fixed = {"labels": f"head:{low},middle:{high},tail", "normalize": "ccnet"}
    labelled = run("lm/en.arpa.bin", json_lines(texts), **fixed)
    assert [row["bucket"] for row in rows_of(labelled)] == expected
    assert labelled.manifest.info["labels"] == {name: expected.count(name) for name in BUCKETS}


def test_selection_finds_the_in_domain_lines_and_its_models_repeat_it():
    rng, wanted = random.Random(0), sentences(100, seed=1)
    others = [
        " ".join(rng.sample(line.split(), len(line.split()))) + " zz" for line in sentences(900)
    ]
    pool = write("pool.txt", rng.sample([*wanted, *others], 1000))
    given = write("domain.txt", sentences(200, seed=2)), pool, "out"

    stored = select(*given, SelectSettings(lines=True), executor=ThreadExecutor(2))

    assert sorted(row["text"] for row in rows_of(stored)) == sorted(wanted)
    model, general = nextword.load("out/in-domain"), nextword.load("out/general")
    assert model.vocabulary == general.vocabulary
    assert 0.98 < general.facts["tokens"] / model.facts["tokens"] <= 1
    again = run(model, pool, "again", against=general, lines=True, cutoffs="out")
    assert rows_of(again) == rows_of(stored)
    with pytest.raises(UserError, match=r"too long.*--lines"):
        select(*given, executor=ThreadExecutor(1))


@pytest.mark.parametrize("field", [None, "text", "body"])
def test_the_in_domain_text_need_not_have_the_pools_format_or_column(field):
    lines = sentences(50, seed=2)
    pool = write("pool.dat", [json.dumps({"body": line}) for line in sentences(200)])
    rows = [json.dumps({field: line}) for line in lines]
    domain = write("domain.jsonl", rows) if field else write("domain.txt", lines)
    settings = SelectSettings(format="jsonl", text_field="body", tokenizer="whitespace")

    select(domain, pool, "out", settings, executor=ThreadExecutor(1))

    assert nextword.load("out/in-domain").facts["tokens"] == len(" ".join(lines).split()) + 50


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"labels": "head:5,tail:9"}, "rising ends"),
        ({"labels": "a:30%,b:340,c"}, "rising ends"),
        ({"labels": "a:9,b:5,c"}, "rising ends"),
        ({"budget": 5, "percentiles": (0, 5)}, "one band"),
        ({"by": DIFFERENCE}, "give --against"),
        ({"model_field": "language"}, "holds {}"),
        ({"cutoffs": "cutoff.csv"}, "say which to use"),
        ({"exclude": "missing.txt"}, "missing.txt"),
    ],
)
def test_senseless_choices_are_refused_before_anything_is_written(zoo, settings, message):
    with pytest.raises(UserError, match=message):
        run(zoo("ngram"), json_lines(["the boys"]), **settings)
    assert not Path("out").exists()
