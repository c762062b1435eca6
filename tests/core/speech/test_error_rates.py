import random
from functools import cache
from pathlib import Path

import pytest

from nextword import UserError
from nextword.ctc import error_rates, oracle_rates
from nextword.speech.references import read_references


@cache
def distance(a, b):
    if not a or not b:
        return len(a) + len(b)
    swapped = distance(a[1:], b[1:]) + (a[0] != b[0])
    return min(swapped, distance(a[1:], b) + 1, distance(a, b[1:]) + 1)


def test_the_rates_are_edit_distances_over_the_references_lengths():
    rng = random.Random(0)
    texts = [" ".join(rng.choices(["a", "ab", "bab"], k=rng.randint(0, 6))) for _ in range(90)]
    references, lists = texts[:30], list(zip(texts[30:60], texts[60:], strict=True))

    def rate(split, lists):
        pairs = zip(references, lists, strict=True)
        errors = sum(min(distance(split(r), split(h)) for h in own) for r, own in pairs)
        return errors / sum(len(split(text)) for text in references)

    for found, own in (
        (error_rates(references, texts[30:60]), [pair[:1] for pair in lists]),
        (oracle_rates(references, lists), lists),
    ):
        assert (found.wer, found.cer) == (rate(lambda t: tuple(t.split()), own), rate(str, own))


def test_each_kind_of_error_is_counted_and_case_and_punctuation_are_not():
    assert error_rates(["a b c d e", "f"], ["a x c e", "f g h"])[:4] == (6, 1, 1, 2)
    assert error_rates(["“Don’t,” she said—twice."], ["DON'T SHE SAID TWICE"]).cer == 0
    assert error_rates(["we'll pay 3.5%"], ["well pay 35"]).word_errors == 2
    for references in (["..."], ["a", "b"]):
        with pytest.raises(UserError, match="references"):
            error_rates(references, ["a"])


def test_a_string_is_one_utterance_and_spaces_in_chinese_are_no_errors():
    assert error_rates("a cat sat", "a hat sat")[:2] == (3, 1)
    assert error_rates("我们 安装 GNU 软件", "我们按装GNU软件")[-2:] == (9, 1)
    with pytest.raises(UserError, match="a list"):
        oracle_rates(["a cat"], ["a cat"])


def test_a_bare_name_finds_its_utterance_in_a_tree_of_folders_only_if_it_is_the_only_one():
    Path("references").write_text("19-1 a\n26-1 b\n")

    assert read_references("references", ["26/26-1", "19/19-1"]) == ["b", "a"]
    with pytest.raises(UserError, match="no transcript"):
        read_references("references", ["x/19-1", "y/19-1"])


@pytest.mark.parametrize(
    "text",
    [
        "u2\tso, then\nu1\tit was\n",
        "\ufeffu1 it was\r\n\r\nu2 so, then\r\nu3 not decoded\r\n",
        "<s> it was </s> (u1)\nso, then (u2)\n",
        'file,text\nclips/u1.wav,it was\nclips/u2.wav,"so, then"\n',
        "client_id\tpath\tsentence\tvotes\nu2\tu1.mp3\tit was\t2\nu1\tu2.mp3\tso, then\t0\n",
        'Text; Seconds; ID\nit was; 3; u1\n"so, then"; 4; u2\n',
        "id,text\nu1,it was\nu2,so, then\n",
        "u1|it was\nu2|so, then\n",
        '{"audio_filepath": "/a/u1.flac", "text": "it was"}\n{"id": "u2", "text": "so, then"}\n',
    ],
)
def test_references_are_read_as_toolkits_and_spreadsheets_save_them(text):
    Path("references").write_text(text, encoding="utf-8", newline="")

    assert read_references("references", ["u1", "u2"]) == ["it was", "so, then"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("u1 a\n", "no transcript for 'u2'"),
        ("u1 a\nu2 b\nu1 c\n", "two transcripts"),
        ("u1\tspeaker\ta\nu2\tspeaker\tb\n", "more columns"),
        ("id,speaker,words\nu1,ann,a\nu2,bob,b\n", "more columns"),
        ("u1,1.5,a\nu2,2.5,b\n", "more columns"),
        ("id,seconds,text\nu1,3,a,b\nu2,4,b\n", "line 2: it has more cells"),
        ("a\tu1\nb\tu2\n", "begins with 'a"),
    ],
)
def test_references_that_would_give_a_wrong_rate_are_refused(text, message):
    Path("references").write_text(text)

    with pytest.raises(UserError, match=message):
        read_references("references", ["u1", "u2"])
