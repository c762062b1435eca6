import random

import pytest

import nextword
from nextword.query.slips import slip_matches
from nextword.suggestion import complete
from nextword.text.vocabulary import Vocabulary
from planted import completed
from small_models import for_each_family

LINES = [
    "I saw Elizabeth .",
    "I saw the café .",
    "I don't know .",
    "we can’t go .",
    "I saw Straße .",
    "I saw 한국어 .",
    "I saw 하나 .",
    "I saw がっこう .",
    "I saw Ёлка .",
    *["The form came from them ."] * 50,
    "I saw ... of Well-Known .",
    "Mr. Darcy came .",
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return nextword.build_ngram(sentences=LINES * 3, out=tmp_path_factory.mktemp("m"), order=3)


def one_slip_away(typed, letters):
    cuts = [(typed[:at], typed[at:]) for at in range(len(typed))]
    found = {head + rest[1:] for head, rest in cuts}
    found |= {head + rest[1] + rest[0] + rest[2:] for head, rest in cuts[:-1]}
    return found | {head + c + rest[n:] for head, rest in cuts for c in letters for n in (0, 1)}


def test_the_index_finds_the_words_that_a_plain_search_does():
    rng, letters = random.Random(0), "asdp'"
    words = {"".join(rng.choices("aAsdp'", k=rng.randint(1, 7))) for _ in range(600)}
    vocabulary = Vocabulary.from_words(sorted(words))
    for typed in ("".join(rng.choices(letters, k=rng.randint(1, 6))) for _ in range(200)):
        folded, *slipped = ({vocabulary[w] for w in ids} for ids in slip_matches(vocabulary, typed))
        meant = tuple(one_slip_away(typed, letters) if len(typed) > 2 else ())
        assert folded == {word for word in words if word.lower().startswith(typed)}
        assert set().union(*slipped) - folded == {
            w for w in words - folded if w.lower().startswith(meant)
        }


@pytest.mark.parametrize(
    ("typed", "replaced", "word"),
    [
        ("I saw eliz", "eliz", "Elizabeth"),
        ("I saw ELIZ", "ELIZ", "ELIZABETH"),
        ("I saw elzi", "elzi", "Elizabeth"),
        ("I saw leiz", "leiz", "Elizabeth"),
        ("I saw eluz", "eluz", "Elizabeth"),
        ("I saw elza", "elza", "Elizabeth"),
        ("I saw elliz", "elliz", "Elizabeth"),
        ("I saw the cafe", "cafe", "café"),
        ("I saw the Caf", "Caf", "Café"),
        ("I saw the cafe\u0301", "cafe\u0301", "café"),
        ("I saw the caf´", "caf´", "café"),
        ("I don’", "don’", "don't"),
        ("I dont", "dont", "don't"),
        ("we can'", "can'", "can't"),
        ("I saw strass", "strass", "Straße"),
        ("I saw 한ㄱ", "한ㄱ", "한국어"),
        ("I saw 한구", "한구", "한국어"),
        ("I saw か", "か", "が"),
        ("I saw well-", "well-", "Well-Known"),
        ("I saw елк", "елк", "Ёлка"),
        ("The from", "from", "form"),
        ("The form came from", "from", "from"),
    ],
)
def test_completion_forgives_a_slip_and_keeps_the_capital(model, typed, replaced, word):
    suffix, (best,) = complete(model, typed, 1)

    assert (suffix, best.text.replace("’", "'")) == (replaced, word)


def test_a_raw_completion_forgives_nothing(model):
    assert completed(model, "I saw eliz", raw=True) == []
    assert completed(model, "I saw Elizabeth ", 1, raw=True) == ["."]


def test_only_words_are_offered_and_a_full_stop_begins_a_sentence(model):
    assert all(word[-1].isalnum() for word in completed(model, "I saw Elizabeth ", 10))
    assert completed(model, "I saw Elizabeth.", 1) == ["The"]
    assert completed(model, "Mr. ", 1) == ["Darcy"]


def test_a_word_has_ended_at_a_mark_from_which_nothing_may_go_on():
    model = nextword.build_ngram(sentences=["So it.", "So it.s"], out="m", tokenizer="whitespace")

    assert completed(model, "So it.", 1, block=["it.s", "it."]) == ["So"]


@for_each_family
@pytest.mark.parametrize("tokenizer", ["word", "char", "bpe"])
def test_every_family_forgives(zoo, family, tokenizer):
    model = zoo(family, tokenizer=tokenizer, **{} if family == "neural" else {"order": 8})
    if family == "neural" and tokenizer != "word":  # random weights spell no words
        assert completed(model, "the Stu", 1)[0].startswith("Stu")
        return
    assert "students" in completed(model, "the stduen")
    assert "Teachers" in completed(model, "the Téach")
