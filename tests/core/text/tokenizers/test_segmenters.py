import io
import json
import random

import numpy as np
import pytest
import sentencepiece
import tokenizers

from nextword.errors import UserError
from nextword.text.codec import Codec
from nextword.text.tokenizers import Tokenizer, make_tokenizer
from nextword.text.tokenizers.segmenters import wordwise
from nextword.text.tokenizers.segmenters.lazy_jieba import LazyJieba
from nextword.text.tokenizers.segmenters.sentence_piece import train_subwords
from text_support import icefall_pieces

rng = random.Random(0)
WORDS = ["open", "opened", "opening", "book", "books", "the", "student", "students", "their,"]
LINES = [" ".join(rng.choices(WORDS, k=8)) for _ in range(200)]


def codec_of(tokenizer):
    return Codec(tokenizer, tokenizer.subwords.vocabulary())


def hugging_face(tmp_path, **fields):
    empty = dict.fromkeys(["normalizer", "pre_tokenizer", "post_processor", "decoder"])
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps({"version": "1.0", "added_tokens": [], **empty, **fields}))
    return make_tokenizer(str(path))


@pytest.fixture
def word_piece(tmp_path):
    vocab = {"[PAD]": 0, "[UNK]": 1, "open": 2, "##ed": 3, "book": 5, "a b": 6}
    return hugging_face(
        tmp_path,
        pre_tokenizer={"type": "Whitespace"},
        decoder={"type": "WordPiece", "prefix": "##", "cleanup": True},
        truncation={"max_length": 2, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
        model={
            "type": "WordPiece",
            "vocab": vocab,
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
    )


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_trained_subwords_are_repeatable_and_give_the_text_back(kind):
    model = train_subwords(kind, LINES, 40)
    codec = codec_of(Tokenizer(kind, model=model))
    assert model == train_subwords(kind, LINES, 40)
    assert len(codec.vocabulary) <= 40
    assert codec.decode(codec.encode(LINES).ids) == "\n".join(LINES)


def test_too_few_subwords_names_the_number_that_is_needed():
    with pytest.raises(UserError, match=r"--subwords \d+ or more"):
        train_subwords("bpe", LINES, 5)


def test_a_supplied_sentencepiece_model_keeps_its_ids(tmp_path):
    (tmp_path / "asr.model").write_bytes(model := icefall_pieces(LINES))
    codec = codec_of(make_tokenizer(str(tmp_path / "asr.model")))
    own = sentencepiece.SentencePieceProcessor(model_proto=model)

    for line in [*LINES[:5], "the 中文 book", " ".join(LINES * 3)]:
        assert codec.encode([f"<s> {line} </s>"], eos=False).ids.tolist() == own.encode(line)
    assert (codec.vocabulary.unk_id, codec.vocabulary[40:]) == (2, ["<s>", "</s>"])
    literal, unseen = (codec.encode([f"the {word} book"]) for word in ("<unk>", "中"))
    assert literal.ids.tolist() == [*own.encode("the"), 2, *own.encode("book"), 41]
    assert literal.spelling_nats[0] == 0 < unseen.spelling_nats[0]


def test_a_tokenizer_json_keeps_its_ids_and_never_truncates(word_piece):
    codec = codec_of(word_piece)
    encoded = codec.encode(["opened book zebra <unk>"], eos=False)
    assert encoded.ids.tolist() == [2, 3, 5, 1, 1]
    assert encoded.spelling_nats[0] > 0
    assert codec.decode([2, 3, 5]) == "opened book"
    assert codec.vocabulary[4:] == ["<unused-4>", "book", "a<U+0020>b", "<s>", "</s>"]


def test_a_piece_may_be_a_space(tmp_path):
    model = {"type": "BPE", "vocab": {"a": 0, " ": 1, " a": 2}, "merges": [[" ", "a"]]}
    codec = codec_of(hugging_face(tmp_path, model=model, decoder={"type": "Fuse"}))
    assert codec.encode(["a aa"], eos=False).ids.tolist() == [0, 2, 0]
    assert codec.decode([0, 2, 0]) == "a aa"


def test_jieba_uses_the_user_dictionary_and_says_nothing(capfd):
    tokenizer = Tokenizer("jieba", model="云原生平台 1000\n".encode())
    tokens = tokenizer.tokenize("我们喜欢云原生平台\u3000<unk> ok")
    assert tokens == ["我们", "喜欢", "云原生平台", "<unk>", "ok"]
    assert tokenizer.join(tokens[:3]) == "我们喜欢云原生平台"
    assert capfd.readouterr() == ("", "")


def test_jieba_cuts_as_it_does_with_its_whole_dictionary():
    import jieba

    added = "台中\n长江大 900000\n"
    whole = jieba.Tokenizer()
    whole.FREQ, whole.total = whole.gen_pfdict(whole.get_dict_file())
    whole.initialized, words = True, list(whole.FREQ)
    whole.load_userdict(io.BytesIO(added.encode()))
    lazy, draw = LazyJieba(added.encode()), random.Random(0)

    for _ in range(100):
        text = "".join([*draw.choices(words, k=6), "台中市长江大桥", words[0], words[-1]])
        assert lazy.ready_for(text).lcut(text) == whole.lcut(text)
    assert lazy.ready_for("").total == whole.total
    assert len(lazy.ready_for("").FREQ) < len(whole.FREQ)


def test_random_text_keeps_its_lines_and_its_ids_in_range(word_piece):
    pieces = [*"ab \t\r\0\x1c\x85\u2028\u3000▁中😀\u0301", "<s>", "</s>", "<unk>", "open", "##ed"]
    lines = ["".join(rng.choices(pieces, k=rng.randrange(12))) for _ in range(500)]
    for tokenizer in word_piece, Tokenizer("bpe", model=train_subwords("bpe", LINES, 40)):
        codec = codec_of(tokenizer)
        encoded = codec.encode(lines)
        alone = [word for line in lines for word in codec.encode([line]).ids.tolist()]
        assert encoded.ids.tolist() == alone
        assert alone.count(codec.vocabulary.eos_id) == len(lines)
        assert codec.vocabulary.bos_id not in alone


@pytest.mark.parametrize("kind", ["bpe", "unigram", "across spaces", "word piece"])
def test_a_long_text_is_cut_as_the_library_cuts_each_line(kind, word_piece):
    if kind == "word piece":
        tokenizer = word_piece
    elif kind == "across spaces":
        tokenizer = Tokenizer(
            "sentencepiece", model=icefall_pieces(LINES, 100, split_by_whitespace=False)
        )
    else:
        tokenizer = Tokenizer(kind, model=train_subwords(kind, LINES, 40))
    draw, odd = random.Random(0), ["<s>", "a<unk>b", "中", "\u3000", "\u200bé", "zebra", "\n"]
    lines = [" ".join(draw.choices(WORDS + odd, k=draw.randrange(12))) for _ in range(900)]
    codec = codec_of(tokenizer)

    together, alone = codec.encode(lines), [codec.encode([line]) for line in lines]

    assert tokenizer.subwords.is_wordwise() == (kind in ("bpe", "word piece"))
    assert together.ids.tolist() == [word for line in alone for word in line.ids.tolist()]
    assert together.spelling_nats.tolist() == [line.spelling_nats[0] for line in alone]


BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
META = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
DIGITS = {"type": "Digits", "individual_digits": True}
SPLIT = {"type": "Split", "behavior": "Isolated", "invert": False}
LLAMA = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@pytest.mark.parametrize(
    ("steps", "is_wordwise"),
    [
        ([BYTES], True),
        ([BYTES | {"add_prefix_space": True}], True),
        ([DIGITS, BYTES], True),
        ([SPLIT | {"pattern": {"Regex": LLAMA}}, BYTES | {"use_regex": False}], True),
        ([META], True),
        ([META | {"prepend_scheme": "first"}], True),
        ([{"type": "WhitespaceSplit"}, META], True),
        ([META | {"split": False}], False),
        ([BYTES | {"use_regex": False}], False),
    ],
)
def test_looking_words_up_gives_the_ids_of_the_library(steps, is_wordwise, tmp_path, monkeypatch):
    # Every pair of characters merges, so a cut in another place gives other ids.
    letters = list("ab1's<m>" + ("ĠÂł" if steps[-1]["type"] == "ByteLevel" else "▁\xa0"))
    pairs = [[a, b] for a in letters for b in letters]
    everything = [*letters, *map(chr, [*range(33, 127), *range(161, 324)]), *map("".join, pairs)]
    vocab = {piece: at for at, piece in enumerate(dict.fromkeys(everything))}
    switches = dict.fromkeys(["single_word", "rstrip", "normalized", "special"], False)
    tokenizer = hugging_face(
        tmp_path,
        model={"type": "BPE", "vocab": vocab, "merges": pairs},
        pre_tokenizer={"type": "Sequence", "pretokenizers": steps} if steps[1:] else steps[0],
        added_tokens=[{"id": len(vocab), "content": "<m>", "lstrip": True, **switches}],
    )
    library = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    library = library.compile() if hasattr(library, "compile") else library
    draw, codec = random.Random(0), codec_of(tokenizer)
    monkeypatch.setattr(wordwise, "_MOST_BYTES", 100_000)  # so that the caches fill and empty
    parts = [*"ab1▁\xa0", "'s", "<m>"]

    for _ in range(4):
        words = ["".join(draw.choices(parts, k=draw.randint(1, 4))) for _ in range(1500)]
        lines = [" ".join(draw.choices(words, k=draw.randrange(8))) for _ in range(1000)]
        expected = [each.ids for each in library.encode_batch(lines)]
        encoded = codec.encode(lines, eos=False)
        assert [ids.tolist() for ids in np.split(encoded.ids, encoded.offsets[1:-1])] == expected
    assert tokenizer.subwords.is_wordwise() == is_wordwise


@pytest.mark.parametrize(
    ("name", "content"), [("a.model", b"text"), ("a.model", b""), ("a.json", b'{"model": 1}')]
)
def test_a_file_that_is_no_tokenizer_is_refused_by_name(tmp_path, name, content, capfd):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}: not a"):
        make_tokenizer(name)
    assert capfd.readouterr() == ("", "")


def test_a_damaged_sentencepiece_model_is_refused_or_harmless():
    model, damage, outcomes = train_subwords("bpe", LINES, 40), random.Random(0), set()
    for _ in range(300):
        damaged = bytearray(model)
        damaged[damage.randrange(len(model))] = damage.randrange(256)
        try:
            codec = codec_of(Tokenizer("sentencepiece", model=bytes(damaged)))
            codec.decode(codec.encode(LINES[:3]).ids)
            outcomes.add("used")
        except UserError:
            outcomes.add("refused")
    assert outcomes == {"used", "refused"}
