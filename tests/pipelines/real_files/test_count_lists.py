"""Lists of counts as people have them: by word, by year, by order and with a header."""

from pathlib import Path

import pytest

from nextword.errors import UserError
from nextword_pipelines.prepare import prepare
from ngram_oracle import count_ngrams
from real_files import ONE_THREAD, REPEATED, TEXTS, assert_same, clean_model, each, model_of
from text_support import write

COUNTS = count_ngrams(TEXTS, 3)
UNIGRAMS = {gram: count for gram, count in COUNTS.items() if len(gram) == 1 and gram != ("</s>",)}


def listing(form, counts=COUNTS):
    return [form.format(" ".join(gram), count) for gram, count in counts.items()]


@pytest.mark.parametrize(
    ("name", "header", "form"),
    [
        ("a.txt", [], "{} {}"),
        ("a.txt", [], "{1} {0}"),
        ("a.tsv", [], "{}\t{}"),
        ("a.txt", ["word count"], "{} {}"),
        ("a.csv", ["Our words,", "Word,Frequency"], "{},{}"),
        ("a.csv", ["ngram;freq"], "{};{}.0"),
    ],
)
def test_a_word_frequency_list_is_counts(name, header, form):
    expected = model_of(write("a.counts", listing("{}\t{}", UNIGRAMS)), "expected")
    assert_same(model_of(write(name, header + listing(form, UNIGRAMS))), expected)
    with pytest.raises(UserError, match=r"--weight-field|--text-field"):
        prepare(name, "data", executor=ONE_THREAD)


def test_counts_by_year_are_refused_and_then_added_up():
    rows = listing("{}\t1999\t{}\t1") + listing("{}\t2000\t0\t1")
    with pytest.raises(UserError, match=r"--weight-field 2 or 3 or 4.*--format counts"):
        model_of(write("books", rows))

    model = model_of("books", format="counts", text_field="1", weight_field="3")
    assert_same(model, model_of(write("a.counts", listing("{}\t{}")), "expected"))


@pytest.mark.parametrize("noise", ["{}\t{}", "{}\t{:.7f}", "{}\t{:e}"])
def test_count_files_by_order_make_one_model(noise):
    for order in 1, 2, 3:
        rough = {
            g: n + (-1e-6 if "." in noise else 0) for g, n in COUNTS.items() if len(g) == order
        }
        rows = [row.replace("<s>", "<S>").replace("</s>", "</S>") for row in listing(noise, rough)]
        write(f"web/{order}gms/part-0", rows[::2]), write(f"web/{order}gms/part-1", rows[1::2])
    expected = model_of(write("a.counts", listing("{}\t{}")), "expected")

    assert_same(model_of("web"), expected)
    assert_same(model_of(sorted(Path("web").glob("*/*"))), expected)


def test_counts_with_commas_and_no_header_take_the_format():
    expected = model_of(write("a.counts", listing("{}\t{}", UNIGRAMS)), "expected")
    write("web/f.txt", listing("{},{}", UNIGRAMS)), write("web/README", ["Our counts."])

    assert_same(model_of("web", format="counts"), expected)
    assert_same(model_of("web", format="counts", text_field="1", weight_field="2"), expected)


def test_a_header_with_other_columns_is_not_that_of_counts():
    write("a.csv", ["text,tokens,count", *each("{},3,{w}")])
    assert_same(model_of("a.csv", weight_field="count"), clean_model(REPEATED))
    with pytest.raises(UserError, match="--weight-field 'count'"):
        model_of("a.csv")
    assert "words" in model_of(write("a.txt", ["word count", "how to count words"])).vocabulary


def test_a_count_column_is_known_even_with_an_odd_cell():
    with pytest.raises(UserError, match="--weight-field 'count'"):
        model_of(write("a.csv", ["query,count", "weather today,9000", "weather vane,NULL"]))
