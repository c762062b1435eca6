"""The commands that write a model from finished models: convert, mix and prune."""

import gzip
from pathlib import Path

import pytest

import nextword
from arpa_oracle import TINY, built
from nextword.mixture.model import MixtureModel
from ngram_oracle import random_lines
from ngram_support import make_counts, write_lines
from small_models import Zoo, sentences


def test_info_describes_an_arpa_file_and_not_its_temporary_copy(cli):
    built("generic")
    size = Path("shipped.lm").write_text(Path("generic.arpa").read_text().replace("<unk>", "[unk]"))

    (facts,) = cli("info", "shipped.lm", "--json").json
    text = cli("info", "shipped.lm", "--verify").out

    assert (facts["files"], facts["bytes"]) == (1, size)
    assert "[unk]" in text
    assert "has no checksum" in text


def test_every_form_of_a_model_evaluates_alike(cli):
    built("m", vocab_size=20)
    text = write_lines("test.txt", random_lines(5))
    cli("convert", "m.arpa", "folder")
    cli("convert", "folder", "copy")
    cli("convert", "copy", "small", "--quantize")
    cli("prune", "small", "--threshold", 0, "--out", "pruned")
    cli("mix", "small", "m.arpa", "--tune", text, "--out", "mixed")

    forms = ["m", "m.arpa", "folder", "copy", "small", "pruned", "mixed"]
    first, *others = cli("eval", *forms, "--text", text, "--json").json

    for result in others:
        assert result["perplexity"] == pytest.approx(first["perplexity"], rel=2e-3)
    for folder in forms[2:]:
        assert "20 with the markers" in cli("info", folder, "--verify").out


def test_a_runner_that_takes_whole_jobs_writes_the_same_model(cli):
    built("m")
    words = ["prune", "m.arpa", "--max-ngrams", 300, "--out"]

    cli(*words, "here/x.arpa")
    cli(*words, "there/x.arpa", "--", "--runner=BundleBasedDirectRunner")

    here, there = ({f.name: f.read_bytes() for f in Path(to).iterdir()} for to in ("here", "there"))
    assert here == there


def test_an_arpa_file_takes_the_tokenizer_that_is_named(cli):
    Path("m.arpa").write_text(TINY)

    cli("convert", "m.arpa", "model", "--tokenizer", "char")

    assert nextword.load("model").score("ab") == nextword.load("m.arpa").score("a b")


def test_an_arpa_file_of_any_name_is_a_model(cli):
    Path("m.arpa").write_text(TINY)
    Path("lm.txt").write_text(TINY)
    Path("srilm.o3g.kn.gz").write_bytes(gzip.compress(TINY.encode()))
    Path("kenlm.bin").write_bytes(b"mmap lm\0")

    cli("convert", "lm.txt", "folder", "--tokenizer", "char")
    forms = ["m.arpa", "srilm.o3g.kn.gz", "folder"]
    text = write_lines("text.txt", ["ab"])
    results = cli("eval", *forms, "--text", text, "--tokenizer", "char", "--json").json

    assert len({(result["tokens"], result["perplexity"]) for result in results}) == 1
    assert "KenLM binary file that is damaged" in cli("score", "kenlm.bin", text, status=2).err


def test_mix_and_convert_hand_other_families_on(cli, tmp_path):
    zoo, text = Zoo(tmp_path), write_lines("dev.txt", sentences(30, seed=3))
    ngram, neural = zoo.path("ngram"), zoo.path("neural")

    (result,) = cli("mix", ngram, neural, "--tune", text, "--out", "both", "--json").json
    cli("mix", ngram, ngram, "--weights", "0.5,0.5", "--exact", "--out", "exact")
    cli("convert", "both", "copy")
    cli("convert", neural, "m.onnx", "--form", "streaming")

    assert result["weights"][0] > 0.9
    assert all(isinstance(nextword.load(name), MixtureModel) for name in ("copy", "exact"))
    assert b"next_h0" in Path("m.onnx").read_bytes()
    for words in (["mix", ngram, neural, "--weights", ".5,.5", "--out"], ["convert", neural]):
        assert "is not an n-gram model" in cli(*words, "m.arpa", status=2).err


def test_convert_writes_counts_by_the_ending(cli):
    built("m", ["a b", "a b"])
    make_counts("m-text", "counts", order=2)

    cli("convert", "counts", "counts.txt")

    assert "a b\t2" in Path("counts.txt").read_text().splitlines()
    for out in ("counts.csv", "counts.arpa", "folder"):
        assert "end OUT in .txt or .parquet" in cli("convert", "counts", out, status=2).err
    assert "`nextword count`" in cli("convert", "counts.txt", "counts.parquet", status=2).err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("convert absent.arpa out", "does not exist"),
        ("convert m.arpa out.arpa --quantize", "is a folder"),
        ("convert m.arpa out.txt", "no counts"),
        ("convert m.arpa out.bin.gz", "cannot write"),
        ("convert m.arpa out --sos-id 1", "apply to ONNX"),
        ("convert m.arpa notes", "holds other files"),
        ("prune m.arpa --out out", "nothing to prune by"),
        ("prune m.arpa --out out --threshold 1e-8 --max-ngrams 9", "give one of them"),
        ("prune m.arpa --out out --threshold 8", "from 0 to 1"),
        ("prune m.arpa --out out --max-ngrams 2", "below the model's 5 unigrams"),
        ("prune m.arpa --out notes --order 2", "holds other files"),
        ("prune m.arpa --out lm.gz --order 2", "cannot write"),
        ("mix m.arpa m.arpa --out lm.fst --weights .5,.5 --exact", "cannot write"),
        ("mix m.arpa --out out --weights 1", "two models or more"),
        ("mix m.arpa m.arpa --out out --weights 0.5", "one weight for each"),
        ("mix m.arpa m.arpa --out out --weights 3,1", "add up to 1"),
        ("mix m.arpa m.arpa --out out --tune absent.txt", "does not exist"),
        ("mix m.arpa m.arpa --out out.arpa --weights .5,.5 --exact", "no ARPA form"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(cli, words, cause):
    Path("m.arpa").write_text(TINY)
    Path("notes").mkdir()
    Path("notes/keep.txt").write_text("mine")

    (message,) = cli(*words.split(), status=2).err.splitlines()

    assert cause in message
    assert sorted(map(str, Path().rglob("*"))) == ["m.arpa", "notes", "notes/keep.txt"]
