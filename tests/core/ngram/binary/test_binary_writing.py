"""KenLM's module must score our files as we score the models behind them."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import nextword
from arpa_oracle import TINY, Arpa, assert_scores_as, built
from kenlm_files import FILES, LINES, assert_scores_as_kenlm
from nextword import UserError
from nextword.ngram.binary import hash_table
from nextword.ngram.binary.header import Header
from nextword.ngram.tree import flat_ngrams
from ngram_oracle import random_lines
from ngram_support import write_lines

TEXT = [*random_lines(0)[:60], *random_lines(9, lines=60, words=45), "", "w0 <unk> w1"]


@pytest.mark.parametrize(
    "settings",
    [
        {"order": 2},
        {"order": 4, "min_counts": (1, 1, 2), "vocab_size": 30, "shard_tokens": 60},
        {"order": 6, "smoothing": "katz", "shard_tokens": 500},
    ],
)
def test_kenlm_scores_both_forms_as_we_do(cli, settings, monkeypatch):
    model, arpa = built("m", **settings)
    monkeypatch.setattr(flat_ngrams, "SHARD_RECORDS", 512)
    monkeypatch.setattr(hash_table, "LEAST_REGION_BITS", 7)

    cli("convert", "m", "m.bin")
    cli("convert", "m", "m.klm", "--quantize")

    assert_scores_as(nextword.load("m.bin"), arpa, TEXT)
    assert_scores_as_kenlm(model, "m.bin", TEXT)
    assert_scores_as_kenlm(model, "m.klm", TEXT, tolerance=0.02)
    assert_scores_as_kenlm(nextword.load("m.klm"), "m.klm", TEXT)


def test_the_probing_file_has_the_entries_and_flags_of_kenlm_s_own(cli):
    cli("convert", FILES / "whole.arpa", "lm.bin")

    def entries(file):
        content, counts = Path(file).read_bytes(), [19, 100, 179, 181]
        start = 144 + 8 + 28 * 12 + 20 * 8  # the header, the vocabulary and the 1-grams
        for count, floats in zip(counts[1:], (2, 2, 1), strict=True):
            kind = np.dtype([("key", "<u8"), ("values", "<f4", (floats,))])
            yield np.sort(np.frombuffer(content, kind, count * 3 // 2, start), order="key")
            start += count * 3 // 2 * kind.itemsize
        yield np.array([(0, [len(content)])], kind)

    for ours, theirs in zip(entries("lm.bin"), entries(FILES / "probing.bin"), strict=True):
        assert (ours["key"] == theirs["key"]).all()
        assert (np.signbit(ours["values"]) == np.signbit(theirs["values"])).all()
        np.testing.assert_allclose(ours["values"], theirs["values"], atol=1e-6)


def test_the_length_of_a_large_table_is_rounded_as_kenlm_rounds_it():
    assert Header(0, [1, 1]).slots(2**24 + 1) == 3 * 2**23


def test_the_probing_file_depends_on_neither_the_shards_nor_the_threads(cli, monkeypatch):
    built("one", order=4)
    built("many", order=4, shard_tokens=100)
    monkeypatch.setattr(hash_table, "LEAST_REGION_BITS", 7)

    cli("convert", "one", "one.bin", "--workers", 1)
    cli("convert", "many", "many.bin", "--workers", 3)

    assert Path("one.bin").read_bytes() == Path("many.bin").read_bytes()


@pytest.mark.parametrize("quantize", [False, True])
def test_an_imported_model_with_gaps_or_another_unknown_word_is_written_whole(quantize):
    Path("vosk.arpa").write_text(TINY.replace("<unk>", "[unk]").replace("-0.3\n", "-inf\n"))

    for source, lines in ((FILES / "gaps.arpa", LINES), ("vosk.arpa", ["a b a", "b c a b"])):
        nextword.convert(source, "lm.binary", quantize=quantize)
        assert_scores_as_kenlm(nextword.load(source), "lm.binary", lines)


def test_every_command_that_makes_an_n_gram_model_writes_a_binary_with_its_tokenizer(cli):
    text = write_lines("text.txt", [line.upper() + "!" for line in TEXT[:120]])
    model = nextword.build_ngram(text, "api.bin", order=3, lowercase=True)

    cli("ngram", text, "--order", 3, "--lowercase", "--out", "trie.bin", "--quantize")
    cli("ngram", text, "--order", 3, "--lowercase", "--out", "small", "--quantize")
    cli("mix", "trie.bin", "small", "--weights", ".5,.5", "--out", "mixed.klm")
    nextword.prune(model, "pruned.bin", threshold=0)
    cli("convert", "api.bin", "copy.binary")

    for name in ("api.bin", "trie.bin", "small", "mixed.klm", "pruned.bin", "copy.binary"):
        assert nextword.load(name).score("W0 w1!") == pytest.approx(model.score("w0 w1 !"), 0.01)
    assert Path("trie.bin").stat().st_size < Path("api.bin").stat().st_size / 2
    assert nextword.load("small").stored.manifest.kind == "ngram-quantized"
    assert not list(Path().glob(".*"))


def test_a_binary_can_replace_its_own_source(cli):
    shutil.copy(FILES / "trie.bin", "lm.bin")

    cli("convert", "lm.bin", "lm.bin")
    cli("convert", "lm.bin", "lm.bin")

    assert_scores_as(nextword.load("lm.bin"), Arpa(FILES / "whole.arpa"), LINES)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"order": 1}, "no model of order 1"), ({"smoothing": "mle"}, "no exact ARPA form")],
)
def test_a_model_that_kenlm_cannot_hold_is_refused_before_it_is_built(settings, cause):
    with pytest.raises(UserError, match=cause):
        nextword.build_ngram("absent.txt", "lm.bin", **settings)
    assert not list(Path().iterdir())
