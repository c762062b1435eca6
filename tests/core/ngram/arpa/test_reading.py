import gc
import gzip
import random
import re
from pathlib import Path

import numpy as np
import pytest

import nextword
from arpa_oracle import TINY, Arpa, assert_scores_as, built, write_sections
from nextword.jit.byte_ops import view
from nextword.ngram.arpa import sections
from nextword.ngram.arpa.parsing import parse_lines
from nextword.ngram.arpa.reading import read_arpa
from nextword.ngram.toolkit import convert
from nextword.ngram.tree import flat_ngrams
from nextword.text.vocabulary import Vocabulary
from ngram_oracle import random_lines

LINES = ["a b", "b a b", "a z a", "", "b b a a b"]


def load(text):
    Path("m.arpa").write_bytes(text if isinstance(text, bytes) else text.encode())
    return nextword.load("m.arpa")


@pytest.fixture(params=[1 << 20, 7], ids=["one block", "many blocks"])
def any_blocks(request, monkeypatch):
    monkeypatch.setattr(sections, "BLOCK_BYTES", request.param)


VARIANTS = {
    "CRLF": TINY.replace("\n", "\r\n"),
    "byte-order mark": "\ufeff" + TINY,
    "preamble": "Made by hand, C:\\models\n\n# and a comment\n" + TINY,
    "a preamble that mentions iARPA": "Converted from iARPA\n" + TINY,
    "spaces": TINY.replace("\t", "  ").replace("\n", " \n "),
    "a long line": TINY.replace("-0.5\ta", "-0.5" + " " * 5000 + "a"),
    "tabs": TINY.replace(" ", "\t"),
    "no blank lines": TINY.replace("\n\n", "\n"),
    "more blank lines": TINY.replace("\n", "\n\n"),
    "comments": TINY.replace("\n\n", "\n# note\n"),
    "no final newline": TINY.strip(),
    "padded counts": TINY.replace("=", "=    ").replace("ngram ", "ngram  "),
    "no zero back-offs": TINY.replace("\t0\n", "\n"),
    "back-offs at the top": TINY.replace("<s> a b", "<s> a b\t0"),
    "an empty order": TINY.replace("3=2", "3=2\nngram 4=0").replace("\\end", "\\4-grams:\n\\end"),
    "numbers": TINY.replace("-0.25", "-2.5E-01").replace("-0.5", "-.5").replace("-99", "-inf"),
    "[unk]": TINY.replace("<unk>", "[unk]"),
    "<UNK>": TINY.replace("<unk>", "<UNK>"),
    "gzip by content": gzip.compress(TINY.encode()),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_other_tools_write_it_reads_as_the_clean_one(variant, any_blocks):
    Path("clean.arpa").write_text(TINY)

    assert_scores_as(load(VARIANTS[variant]), Arpa("clean.arpa"), LINES)


def test_a_missing_unknown_word_gets_what_kenlm_gives_it(capfd):
    model = load(TINY.replace("-1.5\t<unk>\t0\n", "").replace("1=5", "1=4"))

    assert model.score("z") / np.log(10) == pytest.approx(-0.5 - 100 - 0.75, abs=1e-4)
    assert "no unknown word" in capfd.readouterr().err


@pytest.mark.parametrize("miscount", ["1=5 1=6", "1=5 1=4", "2=4 2=5", "3=2 3=3"])
def test_a_whole_file_with_a_miscounted_header_is_read_with_a_note(miscount, capfd):
    Path("clean.arpa").write_text(TINY)

    assert_scores_as(load(TINY.replace(*miscount.split())), Arpa("clean.arpa"), LINES)
    assert re.fullmatch(r"In m.arpa .* but the header counts \d\. .*\n", capfd.readouterr().err)


@pytest.mark.parametrize("first_line", ["iARPA", "qARPA 3 256 256 256", "blmt 3  5  4  2"])
def test_irstlms_own_formats_are_refused_by_name(first_line):
    with pytest.raises(nextword.UserError, match=f"IRSTLM's {first_line[:4]}.*compile-lm"):
        load(f"{first_line}\n\n{TINY}")


def test_words_may_look_like_numbers_headings_and_comments():
    words = ["\\end\\", "\\2-grams:", "-0.5", "#", "a\x0bb", "学"]
    built("m", [" ".join(words).replace("\x0b", "\x01")] * 2)

    convert("m.arpa", "again.arpa")

    assert Arpa("again.arpa").logprobs.keys() == Arpa("m.arpa").logprobs.keys()


def test_a_repeated_ngram_is_reported_and_its_last_line_counts(capfd):
    model = load(TINY.replace("3=2", "3=3").replace("\n\n\\end", "\n-0.7\t<s> a b\n\n\\end"))

    assert model.score("b", context="a", eos=False) / np.log(10) == pytest.approx(-0.7)
    assert "repeats 1 of its n-grams" in capfd.readouterr().err


@pytest.mark.parametrize("shard_records", [1 << 19, 60])
def test_missing_contexts_and_suffixes_are_listed_and_change_no_score(shard_records, monkeypatch):
    monkeypatch.setattr(flat_ngrams, "SHARD_RECORDS", shard_records)
    monkeypatch.setattr(sections, "BLOCK_BYTES", 5000)
    _, whole = built("whole", order=5)
    rng = random.Random(0)
    grams = [gram for gram in whole.logprobs if len(gram) == 1 or rng.random() < 0.5]
    rng.shuffle(grams)
    write_sections("holes.arpa", {gram: whole.logprobs[gram] for gram in grams}, whole.backoffs)
    holes, lines = Arpa("holes.arpa", is_closed=False), random_lines(0)

    model = nextword.load("holes.arpa")
    convert(model, "closed.arpa")

    assert (model.bounds[:, 1].max() >= 0) == (shard_records == 60)  # some context is split
    parts = {g[start:end] for g in grams for end in range(len(g) + 1) for start in range(end)}
    assert Arpa("closed.arpa").logprobs.keys() == parts
    assert_scores_as(model, holes, lines)
    assert_scores_as(model, Arpa("closed.arpa"), lines)


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("ngram 2=4", "ngram 2=four", 3, "expected 'ngram 2=COUNT'"),
        ("-0.375", "x0.375", 15, "'x0.375', which is not a number"),
        ("-0.375", "nan", 15, "not a number"),
        ("-0.375", "0.375", 15, "above 0"),
        ("-0.3\n", "-0.3.1\n", 15, "no back-off weight"),
        ("-0.3\n", "inf\n", 15, "no back-off weight"),
        ("-0.3\n", "-0.3 7\n", 15, "goes on with '7'"),
        ("\tb a\t0", "\tb", 17, "fewer words"),
        ("\tb a\t0", "\tb q\t0", 17, "'q' is not among the 1-grams"),
        ("\tb\t", "\ta\t", 11, "'a' is listed twice"),
        ("\tb\t", "\t\udcff\t", 11, "not UTF-8"),
        ("ngram 2=4", "ngram 2=8", 19, "end after 4 entries, but the header counts 8"),
        ("ngram 2=4", "ngram 2=0", 19, "end after 4 entries, but the header counts 0"),
        ("\\3-grams:", "\\4-grams:", 19, "expected \\3-grams:, not '\\4-grams:'"),
        ("\\end\\\n", "", 23, "ends before \\end\\"),
        ("-0.2\ta b </s>\n\n\\end\\\n", "", 21, "cut short"),
        ("\\end\\\n", "\\end\\\n" + TINY, 24, "goes on after \\end\\"),
        ("\t</s>\t", "\tc\t", 13, "lack </s>"),
    ],
)
def test_a_damaged_file_gets_its_line_number(old, new, line, cause, any_blocks):
    Path("m.arpa").write_bytes(TINY.replace(old, new).encode(errors="surrogateescape"))

    with pytest.raises(nextword.UserError, match=f"m.arpa, line {line}: .*{re.escape(cause)}"):
        read_arpa("m.arpa", "out")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not an ARPA file"),
        (b"mmap lm http://kheafield.com/code format version 5\n\0" + bytes(1 << 21), "binary"),
        (TINY.encode("utf-16"), "UTF-8"),
        (gzip.compress(TINY.encode())[:-6], "cut short"),
        (b"\\data\\\nngram 1=1\n\\1-grams:\n-1 " + b"x" * (17 << 20), "line 4: .* longer than"),
        (b"\\data\\\n" + b"".join(b"ngram %d=1\n" % n for n in range(1, 40)), "above 32"),
    ],
    ids=range(6),
)
def test_what_is_not_an_arpa_file_is_refused_with_the_cause(content, cause):
    with pytest.raises(nextword.UserError, match=cause):
        load(content)


def test_a_changed_file_is_read_again_and_a_damaged_one_leaves_the_earlier_model():
    Path("m.arpa").write_text(TINY)
    read_arpa("m.arpa", "out")
    Path("m.arpa").write_text(TINY.replace("-0.1\t", "-0.9\t"))
    read_arpa("m.arpa", "out")
    changed = Arpa("m.arpa")
    Path("m.arpa").write_text(TINY[:-30])

    with pytest.raises(nextword.UserError):
        read_arpa("m.arpa", "out")
    assert_scores_as(nextword.load("out"), changed, LINES)


def test_the_folder_behind_a_loaded_file_goes_with_the_model():
    model = load(TINY)
    folder = Path(model.stored.root.uri)
    assert folder.exists()

    del model
    gc.collect()

    assert not folder.exists()


def test_a_field_is_read_as_python_reads_it_or_else_refused():
    rng, words = random.Random(0), Vocabulary.from_words([]).table
    fields = ["".join(rng.choices("0011259..-+eE", k=rng.randint(1, 12))) for _ in range(8000)]
    fields += [f"{rng.uniform(-9, 9):.{rng.randint(0, 12)}f}" for _ in range(2000)]
    for field in fields:
        try:
            value = float(field)
        except ValueError:
            value = np.nan
        parsed = parse_lines(view(f"-1 word {field}\n".encode()), 1, words)

        assert bool(parsed.fault) == (not value <= 1e4), field
        if not parsed.fault:
            expected = np.log(10) * (-99 if value < -1e4 else value)
            assert parsed.backoffs[0] == pytest.approx(expected, rel=1e-6, abs=1e-30), field


def test_a_mangled_file_either_loads_and_exports_or_gets_a_message():
    rng, loaded = random.Random(0), 0
    pieces = [*re.findall(rb"\S+|\s", TINY.encode()), b"\0", b"\xff", b"\r", b"1e999", b"9" * 30]
    for _ in range(400):
        text = TINY.encode()
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(text))
            text = (
                text[:at] + rng.choice([b"", *pieces]) + text[at + rng.choice([0, 0, 1, 3, 20]) :]
            )
        try:
            model = load(text)
        except nextword.UserError as error:
            assert re.match(r"m\.arpa(, line \d+:| is not an ARPA file)", str(error)), text
        else:
            loaded += 1
            convert(model, "again.arpa")
            again = nextword.load("again.arpa").score(LINES)
            np.testing.assert_allclose(again, model.score(LINES), rtol=1e-5, err_msg=str(text))
    assert 20 < loaded < 200
