import itertools
import math

import numpy as np
import pytest

import nextword
from nextword import UserError
from nextword.executor import ThreadExecutor
from nextword.ngram.settings import NgramSettings
from nextword.query.ranking import best
from nextword.suggestion import complete
from nextword_pipelines.ngram import build_ngram
from nextword_pipelines.prepare import PrepareSettings
from small_models import for_each_family

MARKERS = ("<s>", "</s>", "<unk>")
CONTEXT = "the students opened their"


def full_sort(model, context, prefix=""):
    pairs = zip(model.vocabulary, model.distribution(context).tolist(), strict=True)
    offered = [(w, p) for w, p in pairs if w.startswith(prefix) and w not in MARKERS and p > 0]
    return sorted(offered, key=lambda pair: -pair[1])


@for_each_family
@pytest.mark.parametrize("context", ["", CONTEXT, "zebras", "the students opened their books."])
def test_suggestions_equal_a_full_sort_of_the_distribution(zoo, family, context):
    model = zoo(family)
    assert model.distribution(context).sum() == pytest.approx(1, abs=1e-5)

    for k, prefix in itertools.product([1, 4, 10**12], ["", "b", "book", "<", "q"]):
        assert model.suggest(context, k, prefix) == full_sort(model, context, prefix)[:k]


@pytest.mark.parametrize("smoothing", ["mle", "stupid-backoff"])
def test_suggestions_are_probabilities_whatever_the_smoothing(zoo, smoothing):
    model = zoo("ngram", smoothing=smoothing)

    assert model.distribution(CONTEXT).sum() == pytest.approx(1, abs=1e-5)
    assert model.suggest(CONTEXT, 100) == full_sort(model, CONTEXT)


def test_the_best_scores_break_ties_by_place_and_leave_out_the_impossible():
    rng = np.random.default_rng(0)
    for size, k in itertools.product([1, 7, 300], [1, 5, 400]):
        scores = rng.choice(np.float32([-np.inf, -3, -2, -1]), size)
        expected = [at for _, at in sorted((-s, at) for at, s in enumerate(scores) if s > -np.inf)]
        assert best(scores, k).tolist() == expected[:k]


def test_a_prefix_is_normalised_like_the_text(zoo):
    model = zoo("ngram", lowercase=True)

    assert model.suggest("The Students opened their", prefix="BO") == model.suggest(
        CONTEXT, 5, "bo"
    )


@for_each_family
def test_a_wide_beam_finds_the_best_of_all_phrases(zoo, family):
    model, context = zoo(family), "the students opened their books"
    words = [word for word in model.vocabulary if word not in MARKERS]
    pairs = list(itertools.product(words, words))
    logprobs = [
        *model.score(map(" ".join, pairs), context, eos=False),
        *model.score(words, context),
    ]
    texts = [*map(model.codec.tokenizer.join, pairs), *words]
    expected = sorted(zip(texts, logprobs, strict=True), key=lambda pair: -pair[1])[:5]

    found = model.suggest(context, k=len(words), words=2)[:5]

    assert [text for text, _ in found] == [text for text, _ in expected]
    assert [math.log(p) for _, p in found] == pytest.approx([lp for _, lp in expected], abs=1e-4)


def test_there_can_be_more_phrases_than_words(zoo):
    model = zoo("ngram")

    assert len(model.suggest("the", len(model.vocabulary) + 1, words=2)) > len(model.vocabulary)


def test_a_phrase_starts_with_the_prefix(zoo):
    found = zoo("ngram").suggest("the", k=1, prefix="ba", words=4)

    assert found[0][0] == "bakers opened their books"


@pytest.mark.parametrize("tokenizer", ["char", "bpe"])
def test_a_model_of_pieces_completes_whole_words(zoo, tokenizer):
    model = zoo("ngram", tokenizer=tokenizer, order=8)

    completions = model.suggest(CONTEXT, 3, prefix="bo")

    assert completions[0][0] == "books"
    assert {word for word, _ in completions} == {"books", "book", "boxes"}
    assert completions[0] in model.suggest(CONTEXT + " ", 2, whole_words=True)
    assert model.suggest("the", 1, "te", words=3)[0][0] == "teachers opened their"
    assert model.suggest("the bakers", 1, words=2)[0][0] == "opened their"
    assert model.suggest(CONTEXT, 3) == full_sort(model, CONTEXT)[:3]


def test_a_spelled_words_probability_includes_its_ending(zoo):
    model = zoo("ngram", tokenizer="char", order=8)
    after = model.distribution(CONTEXT + " book")
    ends = [p for token, p in zip(model.vocabulary, after, strict=True) if token in "▁.,!</s><unk>"
            and not token.isalpha()]  # fmt: skip
    spelled = math.exp(model.score(CONTEXT + " book", eos=False) - model.score(CONTEXT, eos=False))

    assert dict(model.suggest(CONTEXT, 3, "bo"))["book"] == pytest.approx(spelled * sum(ends), 1e-4)


def test_chinese_gets_characters_and_phrases_without_spaces(zoo):
    model = zoo("ngram", language="chinese")

    assert model.suggest("学生们打", 3) == full_sort(model, "学生们打")[:3]
    assert model.suggest("学生们打", 1, words=4)[0][0] == "开了课本"
    assert complete(model, "学生们打", 1) == ("", [("开", model.suggest("学生们打")[0][1], "开")])


def test_a_chinese_word_is_completed_from_its_first_character(zoo):
    model = zoo("ngram", language="chinese", tokenizer="jieba")

    prefix, completions = complete(model, "老师打开了课")

    assert (prefix, [found.text for found in completions]) == ("课", ["课本", "课桌"])


def test_a_finished_chinese_word_is_followed_and_not_offered_again(tmp_path):
    (tmp_path / "text.txt").write_text(
        "我 用 电脑\n" * 3 + "我 用功\n" + "他 用功\n" * 3 + "他 用 笔\n"
    )
    build_ngram(
        ["text.txt"],
        "model",
        NgramSettings(order=3),
        PrepareSettings(tokenizer="whitespace"),
        executor=ThreadExecutor(1),
    )
    model = nextword.load("model")

    def inserts(typed, k):
        prefix, completions = complete(model, typed, k)
        return prefix, [found.insert for found in completions]

    assert inserts("我 用", 1) == ("", [" 电脑"])
    assert inserts("他 用", 5) == ("用", ["用功"])


@pytest.mark.parametrize("tokenizer", ["word", "char", "bpe"])
@pytest.mark.parametrize(
    ("typed", "accepted"),
    [
        ("", "the"),
        ("the students opened their mi", "the students opened their minds"),
        ("the students opened ", "the students opened their"),
        ("the students don'", "the students don't"),
        ("the well-", "the well-read"),
        ("Yes,", "Yes, the"),
        ("the bakers closed their bags, slowly ", "the bakers closed their bags, slowly."),
        ("the bakers closed their bags.\nthe stu", "the bakers closed their bags.\nthe students"),
    ],
)
def test_accepting_a_completion_gives_well_spaced_text(zoo, tokenizer, typed, accepted):
    model, is_mark = zoo("ngram", tokenizer=tokenizer, order=8), accepted.endswith(".")
    prefix, completions = complete(model, typed, 1, raw=is_mark)

    assert typed.removesuffix(prefix) + completions[0].insert == accepted


@pytest.mark.parametrize("settings", [{"k": 0}, {"words": -1}])
def test_a_senseless_setting_is_refused_by_name(zoo, settings):
    with pytest.raises(UserError, match=f"{next(iter(settings))}="):
        zoo("ngram").suggest("the", **settings)
