import math
import random
import subprocess
import sys

import pytest

from nextword.errors import UserError
from nextword.storage.folder import Folder
from nextword.text.codec import Codec
from nextword.text.tokenizers import make_tokenizer
from nextword.text.vocabulary import Vocabulary

WORDS = ["a", "b", ",", "hello", "seventy", "eighteen", "internationalisation"]


def codec_of(name, **options):
    return Codec(make_tokenizer(name, **options), Vocabulary.from_words(WORDS))


@pytest.mark.parametrize("eos", [True, False])
def test_encode_agrees_with_a_plain_loop(eos):
    rng, codec = random.Random(0), codec_of("whitespace")
    pool = [*WORDS, "z", "<unk>", "eighteeN", "internationalisatioN", "中" * 30]
    lines = [rng.choices(pool, k=rng.choice([0, 1, 5, 400])) for _ in range(200)]

    encoded = codec.encode([" " + " \t".join(line) for line in lines], eos)

    for index, line in enumerate(lines):
        ids = encoded.ids[encoded.offsets[index] : encoded.offsets[index + 1]]
        expected = [word if word in WORDS else "<unk>" for word in line] + ["</s>"] * eos
        assert [codec.vocabulary[word] for word in ids] == expected
        assert encoded.text_bytes[index] == len(" ".join(line).encode()) + 1
        spelled = sum(len(w.encode()) + 1 for w in line if w not in [*WORDS, "<unk>"])
        assert encoded.spelling_nats[index] == pytest.approx(spelled * math.log(256))


@pytest.mark.parametrize("name", ["word", "whitespace"])
def test_markers_bound_a_line_only_at_its_ends(name):
    codec = codec_of(name)
    ids = codec.encode(["<s> a </s> <s> b </s>"]).ids
    assert [codec.vocabulary[word] for word in ids] == ["a", "<unk>", "<unk>", "b", "</s>"]


def test_each_string_is_one_sentence():
    codec = codec_of("word")
    assert codec.encode(["a\nb\r\n", "", "a"]).offsets.tolist() == [0, 3, 4, 6]
    assert codec.encode([]).offsets.tolist() == [0]
    with pytest.raises(TypeError):
        codec.encode("a b")
    with pytest.raises(UserError, match="valid Unicode"):
        codec.encode(["\ud800"])


def test_text_bytes_do_not_depend_on_the_tokenizer():
    codecs = [codec_of("word", nfkc=True), codec_of("char"), codec_of("whitespace", lowercase=True)]
    assert {int(codec.encode([" Hello,  中，文 "]).text_bytes[0]) for codec in codecs} == {17}


def test_a_saved_codec_applies_its_own_normalisation(tmp_path):
    codec_of("word", lowercase=True).save(Folder.at(tmp_path))
    codec = Codec.load(Folder.at(tmp_path))
    assert codec.decode(codec.encode(["Hello, A", "B z"]).ids) == "hello, a\nb <unk>"
    assert codec.fingerprint != codec_of("word").fingerprint


def test_a_codec_needs_no_heavy_library(tmp_path):
    codec_of("word").save(Folder.at(tmp_path))
    script = (
        "import sys; from nextword.storage.dataset import Codec, Folder;"
        "Codec.load(Folder.at('.')).encode(['a b']);"
        "print({'apache_beam', 'torch', 'pandas', 'sentencepiece'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
