import bz2
import gzip
import lzma
import math
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import nextword
from arpa_oracle import TINY, Arpa, assert_scores_as, built
from nextword.ngram import slabs
from nextword.ngram.arpa import formatting
from nextword.ngram.arpa.formatting import LineFormatter
from nextword.ngram.toolkit import convert
from nextword.text.vocabulary import Vocabulary
from ngram_oracle import random_lines
from ngram_support import make_dataset, make_model

UNSEEN = random_lines(9, lines=60, words=45)


@pytest.mark.parametrize("smoothing", ["kneser-ney", "witten-bell", "katz"])
@pytest.mark.parametrize(("order", "min_counts"), [(1, (1,)), (3, (1,)), (8, (1, 1, 2))])
def test_an_export_is_strict_and_scores_as_its_model(smoothing, order, min_counts):
    model, arpa = built("m", order=order, smoothing=smoothing, min_counts=min_counts)

    assert_scores_as(model, arpa, UNSEEN)
    assert_scores_as(nextword.load("m.arpa"), arpa, UNSEEN)


def test_kenlm_loads_an_export_plain_or_gzipped_and_scores_as_we_do():
    kenlm = pytest.importorskip("kenlm")
    model, _ = built("m", order=5, shard_tokens=200)
    convert(model, "m.lm.gz")

    for name in ("m.arpa", "m.lm.gz"):
        theirs = list(map(kenlm.Model(name).score, UNSEEN))
        np.testing.assert_allclose(model.score(UNSEEN) / math.log(10), theirs, atol=1e-4)


def test_an_export_has_the_values_that_lmplz_writes_for_a_small_text():
    _, arpa = built("m", ["a b a", "b a"], order=2)

    expected = {"<unk>": -0.90309, "</s>": -0.6478175, "a": -0.48811665, "b a": -0.1788141}
    for words, value in (expected | {"<s>": 0}).items():
        assert arpa.logprobs[tuple(words.split())] == pytest.approx(value, abs=1e-6)
    assert arpa.backoffs["<s>",] == pytest.approx(-0.30103, abs=1e-6)


def test_an_export_has_the_values_that_lmplz_writes_where_it_estimates_its_discounts():
    # From `lmplz -o 4` of KenLM 0.3.0: n-grams, discounts, mean log10 probability, mean back-off.
    by_order = [
        (1714, [0.485227, 1.27587, 2.05443], -3.5033478, -0.1261736),
        (7907, [0.81012, 1.20484, 1.47122], -1.9075833, -0.0462336),
        (11067, [0.914148, 1.16584, 1.1717], -1.0822324, -0.0220407),
        (10753, [0.953991, 1.12647, 1.24265], -0.8226618, 0.0000000),
    ]
    model, arpa = built("m", random_lines(1, lines=3000, words=2500), order=4)

    assert model.facts["fallback_orders"] == []
    for order, (size, discounts, logprob, backoff) in enumerate(by_order, 1):
        grams = [gram for gram in arpa.logprobs if len(gram) == order]
        assert len(grams) == size
        assert model.facts["discounts"][order - 1] == pytest.approx(discounts, abs=1e-5)
        assert np.mean([arpa.logprobs[g] for g in grams]) == pytest.approx(logprob, abs=1e-6)
        assert np.mean([arpa.backoffs[g] for g in grams]) == pytest.approx(backoff, abs=1e-6)
    scores = model.score(random_lines(2, lines=6, words=2600)) / math.log(10)
    assert scores == pytest.approx(
        [-17.62717, -4.85337, -15.41682, -14.14034, -7.7306, -18.99122], abs=1e-4
    )


def test_the_text_depends_on_neither_shards_nor_blocks():
    built("whole", order=4)
    split, _ = built("split", order=4, shard_tokens=40)

    assert split.bounds[:, 1].max() >= 0  # some context is split
    assert Path("split.arpa").read_bytes() == Path("whole.arpa").read_bytes()


def test_an_order_with_no_ngrams_is_left_out():
    _, arpa = built("m", ["a", "b", "a"], order=6)

    assert arpa.order == 3


@pytest.mark.parametrize(
    ("ending", "unpack"),
    [
        ("gz", gzip.decompress),
        ("bz2", bz2.decompress),
        ("xz", lzma.decompress),
        ("zst", lambda data: pa.CompressedInputStream(pa.BufferReader(data), "zstd").read()),
    ],
)
def test_the_ending_chooses_the_compression(ending, unpack):
    model, arpa = built("m")
    convert(model, f"packed.arpa.{ending}")

    assert unpack(Path(f"packed.arpa.{ending}").read_bytes()) == Path("m.arpa").read_bytes()
    assert_scores_as(nextword.load(f"packed.arpa.{ending}"), arpa, UNSEEN)


def test_the_tokenizer_travels_beside_the_file(capfd):
    lines = ["Hello, world.", "Hello again!"]
    model = make_model(make_dataset(lines, "text", tokenizer="word", lowercase=True), order=2)
    convert(model, "m.arpa.gz")
    Path("m.arpa").write_bytes(gzip.decompress(Path("m.arpa.gz").read_bytes()))
    shutil.copy("m.arpa", "alone.arpa")

    np.testing.assert_allclose(nextword.load("m.arpa").score(lines), model.score(lines), atol=1e-5)
    assert nextword.load("alone.arpa").codec.tokenizer.name == "whitespace"
    assert nextword.load("m.arpa", "char").codec.tokenizer.name == "char"
    assert not capfd.readouterr().err
    Path("m.arpa").write_text(TINY)
    nextword.load("m.arpa")
    assert "m.arpa.tokenizer.json was written for other words" in capfd.readouterr().err


def model_of(line, **settings):
    name = "-".join(map(str, settings.values()))
    return make_model(make_dataset([line], f"text-{name}", **settings), f"model-{name}", order=2)


def tokenizer_of(name):
    return str(nextword.load(name).codec.tokenizer)


@pytest.mark.parametrize("line", ["Hello, world", "the same words"])
def test_a_file_and_its_compressed_namesakes_each_keep_their_tokenizer(line, capfd):
    names = {"x.arpa": "word", "x.arpa.gz": "whitespace", "x.arpa.xz": "word,lowercase"}
    for name, tokenizer in [*names.items(), ("x.arpa.gz", "whitespace")]:
        convert(model_of(line, tokenizer=tokenizer), name)

    assert list(map(tokenizer_of, names)) == ["word", "whitespace", "word, lower case"]
    assert not capfd.readouterr().err


def test_a_file_keeps_its_tokenizer_when_it_is_unpacked_over_or_beside_another(capfd):
    Path("x.arpa").write_text(TINY)
    convert(model_of("Hello, world", tokenizer="word"), "x.arpa.gz")
    assert nextword.load("x.arpa").tokenizer_is_assumed

    Path("x.arpa").write_bytes(gzip.decompress(Path("x.arpa.gz").read_bytes()))
    convert(model_of("Hello, world", tokenizer="char"), "x.arpa.gz")

    assert [tokenizer_of("x.arpa"), tokenizer_of("x.arpa.gz")] == ["word", "char"]
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    "name", ["G.carpa", "lm.DMP", "en.scorer", "lm.blm", "lm.ilm.gz", "lm.kenlm", "lm.tar"]
)
def test_a_name_for_another_tools_file_is_refused(name, cli):
    model = model_of("a b", tokenizer="word")

    assert "cannot write a model as" in cli("convert", model.stored.root, name, status=2).err
    assert not Path(name).exists()


@pytest.mark.parametrize("smoothing", ["mle", "add-delta", "stupid-backoff"])
def test_a_model_without_an_arpa_form_is_refused(smoothing):
    model = make_model(make_dataset(random_lines(0), "text"), order=3, smoothing=smoothing)

    with pytest.raises(nextword.UserError, match=f"{smoothing} smoothing has no exact ARPA form"):
        convert(model, "m.arpa")
    assert not Path("m.arpa").exists()


def test_an_import_exports_what_it_read():
    Path("in.arpa").write_text(TINY.replace("<unk>", "[unk]"))
    convert("in.arpa", "out.arpa")

    read, written = Arpa("in.arpa"), Arpa("out.arpa")
    assert (written.logprobs, written.backoffs) == (read.logprobs, read.backoffs)


def test_numbers_keep_seven_digits_and_words_any_length():
    rng, size = np.random.default_rng(0), 150_000
    edges = [0, 1e-9, 0.99999996, 1, 9.9999993, 9.9999997, 10, 99, 99.999997, 100, 999_999]
    log10 = np.array([*edges, *10 ** rng.uniform(-8, 4, size - len(edges))])
    nats = (log10 * math.log(10)).astype(np.float32)
    words = Vocabulary.from_words("é" * length for length in range(1, 40))
    records = rng.integers(len(words), size=(2, size), dtype=np.int32)

    blocks = list(LineFormatter(words, 2).blocks(records, -nats, nats))

    assert len(blocks[0]) >= formatting._BLOCK_BYTES
    lines = b"".join(blocks).decode().splitlines()
    logprobs, grams, backoffs = zip(*(line.split("\t") for line in lines), strict=True)
    spelled = list(words)
    assert list(grams) == [f"{spelled[older]} {spelled[word]}" for word, older in records.T]
    for column, sign in ((logprobs, -1), (backoffs, 1)):
        np.testing.assert_allclose(np.float64(column), sign * log10, rtol=6e-7, atol=6e-8)


@pytest.mark.parametrize(("order", "ending"), [(1, ""), (2, ""), (5, ""), (4, ".gz")])
def test_numbered_parts_join_into_the_same_text(order, ending, monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_BYTES", 15_000)
    model, _ = built("m", random_lines(0, lines=150, words=15), order=order, shard_tokens=30)
    Path("parts").mkdir()
    Path(f"parts/lm-09999.arpa{ending}").write_text("of an earlier export")

    written = convert(model, f"parts/lm-*.arpa{ending}")

    text = b"".join(part.read_bytes() for part in sorted(Path("parts").glob(f"*.arpa{ending}")))
    assert (gzip.decompress(text) if ending else text) == Path("m.arpa").read_bytes()
    assert written.size_bytes == len(text)
    assert [path.name for path in Path("parts").glob("*.json")] == ["lm-all.arpa.tokenizer.json"]
    assert not list(Path("parts").glob(".*"))
