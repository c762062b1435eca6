"""What the server works out for an editor: the text to replace, the spaces, and whole words."""

import re

import pytest

import nextword
from http_server import served
from nextword.query.spacing import are_spaced
from nextword.suggestion import Completion
from nextword_serving.http.editing import completed
from nextword_serving.http.whole_words import by_words


def answer(codec, box, prefix, insert):
    """`box` marks the selection with brackets. The model offers `insert` in place of `prefix`."""
    offer = prefix, [Completion(insert.strip(), 0.5, insert)]
    return completed(codec, lambda _: offer, *re.split(r"[][]", box))


@pytest.mark.parametrize(
    ("box", "prefix", "insert", "expected"),
    [
        ("was ha[]", "ha", "happy", "was happy "),
        ("was ha[]\nSo", "ha", "happy", "was happy \nSo"),
        ("was ha[] today", "ha", "happy", "was happy today"),
        ("was ha[]rdy, too", "ha", "happy", "was happy, too"),
        ("was ha[]rdy--but", "ha", "happy", "was happy--but"),
        ("'was ha[]rdy' too", "ha", "happy", "'was happy' too"),
        ('"was ha[]" too', "ha", "happy", '"was happy" too'),
        ('was []"too"', " ", " happy", 'was happy "too"'),
        ("was []today", " ", " happy", "was happy today"),
        ("was [sad] today", " ", " happy", "was happy today"),
        ("was [sad ]today", " ", " happy", "was happy today"),
        ("was [s]ad today", " ", " happy", "was happy today"),
        ("was[ sad] today", " ", " happy", "was happy today"),
        ("在Lib[]中", "Lib", "LibreOffice", "在LibreOffice中"),
        ("打[]课本", "", "开", "打开课本"),
        ("打[]", "", "开", "打开"),
        ("ภา[]", "ภา", "ภาษา", "ภาษา"),
    ],
)
def test_an_accepted_word_fits_the_text_on_both_sides(zoo, box, prefix, insert, expected):
    typed, _, following = re.split(r"[][]", box)

    found = answer(zoo.dataset().codec, box, prefix, insert)

    [offer] = found["suggestions"]
    head, rest = typed.removesuffix(found["prefix"]), following.removeprefix(found["suffix"])
    assert head + offer["insert"] + offer["after"] + rest == expected


@pytest.mark.parametrize("line", ["She was", '"She was', "„Sie war", "«Elle (est"])
def test_the_characters_that_attach_are_those_that_generated_text_attaches(zoo, line):
    characters = [*',.;:!?%)]("“”«»„…—/#$&*_aé9я中。、「カ،؟।', "\U00020000"]
    attaching = answer(zoo.dataset().codec, f"{line} []", " ", " so")["attaching"]

    spaced = [not re.match(attaching, character) for character in characters]

    assert spaced == list(are_spaced(f"{line} so", characters))


def test_only_finished_sentences_are_listed(zoo):
    found = answer(zoo.dataset().codec, "Hello\n\nMr. Li came. So did I! And th[]en.", "th", "the")
    assert found["sentences"] == ["Hello", "Mr. Li came.", "So did I!"]


@pytest.mark.parametrize("sentences_per_line", [1, 4])
def test_a_text_is_scored_by_sentence_only_if_the_model_expects_that(sentences_per_line):
    lines = [" ".join(["We came home."] * sentences_per_line)] * 9
    model = nextword.build_ngram(sentences=lines, out="model", order=2)
    parts = ["We came home. ", "We came"]

    with served("model") as client:
        found = client.post("score", {"texts": ["".join(parts), ""], "by_sentence": True}).json()
        refused = client.post("score", {"texts": ["a" * 10_001] * 2, "by_sentence": True})

    expected = model.score([*(parts if sentences_per_line == 1 else ["".join(parts)]), ""])
    assert [result["logprob"] for result in found["results"]] == pytest.approx(expected)
    assert refused.status_code == 422


@pytest.mark.parametrize("tokenizer", ["bpe", "char"])
def test_pieces_are_joined_into_words_whose_scores_add_up(zoo, tokenizer):
    model = zoo("ngram", tokenizer=tokenizer)
    [line] = model.explain(["Yes, the well-read boys don't open 课本 cafés."])

    words = by_words(model.codec, line).per_token

    expected = [
        "Yes",
        ",",
        "the",
        "well-read",
        "boys",
        "don't",
        "open",
        "课本",
        "cafés",
        ".",
        "</s>",
    ]
    assert "|".join(word.token for word in words).replace("课|本", "课本") == "|".join(expected)
    assert sum(word.logprob for word in words) == pytest.approx(line.logprob)
    assert not any(word.unknown for word in words[:7])
    assert words[-3].unknown or words[-3].surprisal_bits > 16


def test_every_request_has_an_example_that_works(zoo):
    with served(zoo.path("ngram")) as client:
        document = client.get("/openapi.json").json()
        tasks = [path.removeprefix("/v1/") for path in document["paths"] if "/v1/" in path]
        for task in tasks:
            [example] = document["components"]["schemas"][f"{task.title()}Request"]["examples"]
            assert client.post(task, example).status_code == 200
        assert len(tasks) >= 5
        assert client.post("suggest", {"following": ""}).status_code == 422
