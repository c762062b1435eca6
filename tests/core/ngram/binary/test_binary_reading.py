"""Files that KenLM wrote, against the ARPA file behind them and against the `kenlm` module."""

import gzip
import math
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import nextword
from arpa_oracle import Arpa, assert_scores_as
from kenlm_files import FILES, FORMS, LINES, assert_scores_as_kenlm
from nextword import UserError
from ngram_support import write_lines

WHOLE = Arpa(FILES / "whole.arpa")


@pytest.mark.parametrize("name", FORMS)
def test_every_type_scores_as_kenlm_scores_it(name):
    assert_scores_as_kenlm(nextword.load(FILES / f"{name}.bin"), FILES / f"{name}.bin")


@pytest.mark.parametrize("name", ["probing", "rest", "trie", "array", "wordless-probing"])
def test_an_exact_file_scores_as_its_arpa_file_does_in_any_batch(name):
    model = nextword.load(FILES / f"{name}.bin")

    assert_scores_as(model, WHOLE, LINES * 3)
    assert_scores_as(model, WHOLE, [" ".join(LINES * 3)], tolerance=1e-3)  # over several blocks
    assert model.score(LINES[0]) == pytest.approx(WHOLE.line_score(LINES[0]) * math.log(10))


def test_a_trie_converts_back_to_the_n_grams_that_it_was_built_from(cli):
    cli("convert", FILES / "array.bin", "back.arpa")

    back = Arpa("back.arpa")
    assert back.logprobs == pytest.approx(WHOLE.logprobs, abs=2e-6)
    assert back.backoffs == pytest.approx(WHOLE.backoffs, abs=2e-6)


def test_a_trie_can_be_pruned_and_mixed(cli):
    cli("prune", FILES / "trie.bin", "--order", 2, "--out", "short.arpa")
    cli("mix", FILES / "trie.bin", FILES / "array.bin", "--weights", ".5,.5", "--out", "same.arpa")

    assert Arpa("short.arpa").order == 2
    assert_scores_as(nextword.load("same.arpa"), WHOLE, LINES, tolerance=1e-4)


@pytest.mark.parametrize("context", ["", "w0", "w1 w0 w0", "unseen é"])
def test_a_probing_file_gives_the_next_word_as_its_arpa_file_does(context):
    model = nextword.load(FILES / "probing.bin")
    expected = WHOLE.distribution(("<s>", *context.split()))
    words = sorted(expected.keys() - {"<unk>", "</s>"}, key=expected.get, reverse=True)

    found = dict(zip(model.vocabulary, model.distribution(context), strict=True))

    assert found == pytest.approx(expected | {"<s>": 0}, rel=1e-5)
    chances = [chance for _, chance in model.suggest(context, 3)]
    assert chances == pytest.approx([expected[word] for word in words[:3]], rel=1e-5)
    assert [word for word, _ in model.suggest(context, 3, prefix="语")] == ["语言"]
    assert set(model.generate(context, seed=0).split()) <= {*words, "unseen"}


def test_a_word_that_a_file_lists_twice_is_predicted_once():
    model = nextword.load(FILES / "twice-probing.bin")

    assert np.count_nonzero(model.distribution("w0")) == len(WHOLE.words) - 1
    assert {word for word, _ in model.suggest("w0", 30)} <= WHOLE.words


@pytest.mark.parametrize(
    "words",
    [
        "convert MODEL out.arpa",
        "convert MODEL out --quantize",
        "convert MODEL out.bin --quantize",
        "prune MODEL --order 2 --out out",
        "mix MODEL MODEL --weights .5,.5 --out out.arpa",
    ],
)
def test_what_needs_the_n_grams_of_a_probing_file_is_refused_with_the_reason(cli, words):
    words = [FILES / "probing.bin" if word == "MODEL" else word for word in words.split()]

    assert "holds only hashes of its n-grams" in cli(*words, status=2).err
    assert not list(Path().iterdir())


def test_a_probing_file_is_mixed_at_query_time_and_the_mixture_keeps_its_own_copy(cli):
    shutil.copy(FILES / "probing.bin", "lm.bin")

    cli("mix", "lm.bin", FILES / "whole.arpa", "--weights", ".5,.5", "--out", "both")
    Path("lm.bin").unlink()

    assert_scores_as(nextword.load("both"), WHOLE, LINES)


@pytest.mark.parametrize("name", ["wordless-probing", "wordless-trie"])
def test_a_file_without_its_words_can_only_score(cli, name):
    file, text = FILES / f"{name}.bin", write_lines("text.txt", ["w0 unseen w1"])

    assert cli("eval", file, "--text", text, "--json").json[0]["tokens"] == 4
    for words in (["suggest", file, "w0"], ["generate", file], ["convert", file, "out.arpa"]):
        assert "build_binary -v" in cli(*words, status=2).err
    model = nextword.load(file)
    for seed in range(200):  # Some samples end at once, and so have no word to spell.
        with pytest.raises(UserError, match="build_binary -v"):
            model.generate(seed=seed)


def test_a_file_is_known_by_its_first_bytes_whatever_its_name_or_compression(cli):
    content = (FILES / "probing.bin").read_bytes()
    Path("zh.lm").write_bytes(content)
    Path("lm.bin.gz").write_bytes(gzip.compress(content))
    Path("lm.scorer").write_bytes((FILES / "wordless-trie.bin").read_bytes() + b"EIRT other data")
    shutil.copy(FILES / "whole.arpa", "text.bin")

    for name in ("zh.lm", "lm.bin.gz", "text.bin"):
        model = nextword.load(name)
        assert_scores_as(pickle.loads(pickle.dumps(model)), WHOLE, LINES)
    assert_scores_as_kenlm(nextword.load("lm.scorer"), FILES / "wordless-trie.bin")
    assert "KenLM's binary form (probing)" in cli("info", "zh.lm", "--verify").out


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"format version 5", b"incomplete\n\0\0\0\0\0", "did not finish"),
        (b"format version 5", b"format version 4", "not in version 5"),
        (b"\x00\x00\x80\x3f", b"\x3f\x80\x00\x00", "little-endian"),
        (b"\0w1\0", b"\0x1\0", "do not match their hashes"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_with_its_cause(old, new, cause):
    Path("lm.bin").write_bytes((FILES / "trie.bin").read_bytes().replace(old, new, 1))

    with pytest.raises(UserError, match=cause):
        nextword.load("lm.bin")


@pytest.mark.parametrize("name", ["probing", "quantised-array"])
def test_a_file_that_is_cut_short_anywhere_is_refused(name):
    content = (FILES / f"{name}.bin").read_bytes()

    for size in [*np.linspace(7, len(content) - 1, 150, dtype=int)]:
        Path(file := f"{size}.bin").write_bytes(content[:size])
        with pytest.raises(UserError, match="damaged or cut short"):
            nextword.load(file)
