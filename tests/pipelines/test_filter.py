import csv
import gzip
import json
import math
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from filter_support import documents, json_lines, parts, rows_of, run
from nextword import UserError
from nextword.evaluation import evaluate
from small_models import for_each_family, sentences

ADDED = ["perplexity", "bits_per_byte", "tokens", "unknown_rate"]


@for_each_family
def test_each_document_gets_the_figures_that_eval_gives_it(zoo, family):
    model, texts = zoo(family), documents(8)

    rows = rows_of(run(model, json_lines([*texts, " \n"])))

    for row, text in zip(rows, texts, strict=False):
        figures = evaluate(model, text.split("\n"))
        expected = [figures.perplexity, figures.bits_per_byte, figures.tokens]
        assert [row[key] for key in ADDED] == pytest.approx(
            [*expected, figures.oovs / figures.tokens], rel=1e-4
        )
    assert [rows[8][key] for key in ADDED] == [None, None, 0, None]


@pytest.mark.parametrize("by", ["bits_per_byte", "perplexity"])
def test_percentile_bands_over_many_shards_are_exact_and_do_not_overlap(zoo, small_chunks, by):
    model, source = zoo("ngram"), json_lines(documents(333))
    figures = [row[by] for row in rows_of(run(model, source))]
    ends = [-1, *np.percentile(figures, [30, 60, 100], method="inverted_cdf")]

    for index, band in enumerate([(0, 30), (30, 60), (60, 100)]):
        stored = run(model, source, workers=2, by=by, percentiles=band)

        expected = [at for at, x in enumerate(figures) if ends[index] < x <= ends[index + 1]]
        assert [row["id"] for row in rows_of(stored)] == expected
        histogram = stored.manifest.info["histogram"]
        assert sum(histogram["kept"]) == len(expected) == 333 - sum(histogram["dropped"])
        assert len(parts(stored)) > 5


def test_saved_cutoffs_apply_the_same_band_to_other_text(zoo):
    model = zoo("ngram")
    first = run(model, json_lines(documents(50)), "first", percentiles=(20, 70))
    band, other = first.manifest.info["cutoffs"], json_lines(documents(40, seed=1), "other.jsonl")
    expected = [
        row
        for row in rows_of(run(model, other))
        if band["min"] <= row["bits_per_byte"] <= band["max"]
    ]

    assert 0 < len(expected) < 40
    assert rows_of(run(model, other, cutoffs="first")) == expected
    assert rows_of(run(model, other, cutoffs=first.data.path("cutoffs.json"))) == expected
    assert rows_of(run(model, other, min=band["min"], max=band["max"])) == expected
    with pytest.raises(UserError, match="another model"):
        run(zoo("neural"), other, cutoffs="first")
    with pytest.raises(UserError, match="holds no cut-offs"):
        run(model, other, cutoffs=other)


@pytest.mark.parametrize("vocab_size", [None, 6])
def test_gibberish_and_foreign_text_rank_worst_also_under_a_small_vocabulary(zoo, vocab_size):
    bad = ["xqz vvkj pqwz rrtb jjjk", "Die Schüler öffneten ihre Bücher.", "学生们打开了课本。"]
    bad += ["\x01\x02\x1b" * 50 + "k", "xq" + "\u00ad" * 99, "zq" + "\u3000" * 99 + "k"]
    bad += ["<unk> " * 30, "<unk>", "<unk><unk>\n<unk> <unk>"]
    source = json_lines([*bad, *sentences(21, seed=9)])

    stored = run(zoo("ngram", vocab_size=vocab_size), source, percentiles=(70, 100))

    assert [row["text"] for row in rows_of(stored)] == bad


def test_a_file_that_is_named_twice_is_filtered_once(zoo):
    assert len(rows_of(run(zoo("ngram"), [json_lines(["the boys"]), "*.jsonl"]))) == 1


def test_documents_with_zero_probability_rank_last(zoo):
    model = zoo("ngram", smoothing="mle", order=1)
    source = json_lines(["zebra", "the books", "qx", "their eyes"])

    assert [row["id"] for row in rows_of(run(model, source, percentiles=(0, 75)))] == [1, 3]
    worst = rows_of(run(model, source, percentiles=(50, 100)))
    assert [(row["id"], row["perplexity"]) for row in worst] == [(0, None), (2, None)]


def test_a_json_row_keeps_its_bytes(zoo):
    row = '{"n":1.10,"big":123456789012345678901234567890,"m":{"tokens":"\\u00e9"},"text":"é 5%s"'
    Path("corpus.jsonl.gz").write_bytes(gzip.compress(f"\ufeff{row}}} \r\n\r\n".encode()))

    (part,) = parts(run(zoo("ngram"), "corpus.jsonl.gz"))

    assert part.read_text().startswith(row)
    assert list(json.loads(part.read_text())) == ["n", "big", "m", "text", *ADDED]


def test_tables_and_plain_files_keep_their_fields_in_one_run(zoo):
    texts, folder = ['the bakers, "slowly"\nthe boys', "qx zzz", "the students opened"], Path("in")
    folder.mkdir()
    table = pa.table(
        {"text": texts, "tags": [[1], None, [2, 3]], "on": pa.array([1, 2, 3], "date32")}
    )
    parquet.write_table(table, folder / "a.parquet")
    with open(folder / "b.csv", "w", newline="") as file:
        csv.writer(file).writerows([["id", "text"], *zip(["007", "1.50", ""], texts, strict=True)])
    (folder / "c.txt").write_text(texts[0])

    as_table, as_csv, as_json = parts(run(zoo("ngram"), folder, max=7))

    kept = parquet.read_table(as_table)
    assert kept.drop_columns(ADDED) == table.take([0, 2])
    with open(as_csv, newline="") as file:
        cells = list(csv.DictReader(file))
    assert [(row["id"], row["text"]) for row in cells] == [("007", texts[0]), ("", texts[2])]
    assert [float(row["perplexity"]) for row in cells] == kept["perplexity"].to_pylist()
    row = json.loads(as_json.read_text())
    assert (Path(row["source"]).name, row["text"]) == ("c.txt", f"{texts[0]}\n")
    assert row["perplexity"] == kept["perplexity"][0].as_py()


def test_a_field_of_the_users_is_never_overwritten(zoo):
    Path("corpus.jsonl").write_text('{"text": "the boys", "tokens": ["the", "boys"]}\n')

    with pytest.raises(UserError, match=r"already has a field 'tokens'.*--field-prefix"):
        run(zoo("ngram"), "corpus.jsonl")
    (row,) = rows_of(run(zoo("ngram"), "corpus.jsonl", field_prefix="lm_"))

    assert (row["tokens"], row["lm_tokens"]) == (["the", "boys"], 3)


def test_a_changed_corpus_or_model_is_scored_again(zoo):
    first = rows_of(run(zoo("ngram"), json_lines(["the boys"])))
    second = rows_of(run(zoo("ngram"), json_lines(["the bags"])))
    third = rows_of(run(zoo("neural"), "corpus.jsonl"))

    assert len({rows[0]["perplexity"] for rows in (first, second, third)}) == 3


def test_the_command_gives_one_result_in_threads_and_through_a_runner_that_ships_its_tasks(
    cli, zoo
):
    words = ["filter", zoo.path("ngram"), json_lines(documents(30)), "--percentiles", "0,50"]

    here = cli(*words, "--out", "here")
    (shipped,) = cli(*words, "--out", "shipped", "--json", "--", "--runner=FnApiRunner").json

    folder = Path(here.out.strip())
    assert "Kept 15 of 30 documents" in here.err
    assert all(
        mark in here.err for mark in ("###", "...", f"at most {shipped['cutoffs']['max']:.6g}")
    )
    assert (folder.parent / "histogram.png").read_bytes().startswith(b"\x89PNG")
    assert [part.read_bytes() for part in folder.iterdir()] == [
        part.read_bytes() for part in Path(shipped["folder"]).iterdir()
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"min": 2, "max": 1}, "swap them"),
        ({"percentiles": (30,)}, "two rising values"),
        ({"percentiles": (0, math.inf)}, "two rising values"),
        ({"percentiles": (0, 30), "max": 3}, "one band"),
        ({}, "corpus is empty"),
    ],
)
def test_a_senseless_band_or_an_empty_corpus_is_refused(zoo, settings, message):
    with pytest.raises(UserError, match=message):
        run(zoo("ngram"), json_lines(["", " "]), **settings)
