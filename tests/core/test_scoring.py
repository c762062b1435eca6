import math
import pickle
import tracemalloc

import numpy as np
import pytest

import nextword
from nextword import UserError, scoring
from small_models import for_each_family, ids_of, plain_logprobs, sentences

LINES = ["the students opened their books.", "", "zebras opened <s> their <unk> minds", "bags"]


@for_each_family
@pytest.mark.parametrize("eos", [True, False])
def test_a_score_is_the_sum_of_the_next_token_logprobs(zoo, family, eos):
    model = zoo(family)
    expected = [
        sum(plain_logprobs(model, ids_of(model, line.replace("<s>", "<unk>"), eos)))
        for line in LINES
    ]

    assert model.score(LINES, eos=eos) == pytest.approx(expected, abs=1e-4)
    assert [model.score([line], eos=eos)[0] for line in LINES] == pytest.approx(expected, abs=1e-4)
    assert [model.score(line, eos=eos) for line in LINES] == pytest.approx(expected, abs=1e-4)


@for_each_family
def test_a_context_is_the_start_of_the_same_sentence(zoo, family):
    model = zoo(family)
    whole = model.score(["the students opened their books", "the students opened their zzz ."])
    start = model.score("the students opened their", eos=False)

    rest = model.score(["books", "zzz ."], context="the students opened their")

    assert start + rest == pytest.approx(whole, abs=1e-4)


@pytest.mark.parametrize(
    ("language", "context", "rests"),
    [
        ("english", "the bakers closed their bags", [", slowly.", " opened", " the boys", ""]),
        ("chinese", "学生们打开了课本", ["。", "，然后学习。"]),
    ],
)
@pytest.mark.parametrize("tokenizer", ["bpe", "char"])
def test_pieces_continue_a_context_as_within_one_line(zoo, tokenizer, language, context, rests):
    model = zoo("ngram", tokenizer=tokenizer, language=language)
    whole = model.score([context + rest for rest in rests]) - model.score(context, eos=False)
    candidates = [rest.strip() for rest in rests]

    assert model.score(candidates, context) == pytest.approx(whole, abs=1e-4)
    assert [line.logprob for line in model.explain(candidates, context)] == pytest.approx(whole)
    assert model.rank(context, candidates, eos=True)[0][1] == pytest.approx(max(whole))


def test_a_batch_cut_across_threads_keeps_its_order(zoo):
    model, lines = zoo("ngram"), sentences(7000, seed=1)

    assert model.score(iter(lines)) == pytest.approx([model.score(line) for line in lines])


@for_each_family
def test_no_lines_give_no_scores(zoo, family):
    assert zoo(family).score([]).shape == (0,)
    assert zoo(family).explain([]) == []


def test_a_model_applies_its_own_lower_casing(zoo):
    model = zoo("ngram", lowercase=True)

    assert model.score("The STUDENTS opened") == model.score("the students opened")


def test_a_character_models_context_keeps_its_last_space(zoo):
    model = zoo("ngram", tokenizer="char")
    start = model.score("the", eos=False) + math.log(
        model.distribution("the")[model.vocabulary.id("▁")]
    )

    rest = model.score("bakers", context="the ", eos=False)

    assert start + rest == pytest.approx(model.score("the bakers", eos=False), abs=1e-4)


@for_each_family
def test_explain_gives_each_tokens_surprisal_order_and_whether_it_is_known(zoo, family):
    model, line = zoo(family), "the students opened zebras"

    _, score = model.explain(["bags", line])

    assert [t.token for t in score.per_token] == [*line.split(), "</s>"]
    assert [t.unknown for t in score.per_token] == [False, False, False, True, False]
    orders = [None] * 5 if family == "neural" else [2, 3, 3, 1, 1]
    assert [t.order for t in score.per_token] == orders
    bits = [-logprob / math.log(2) for logprob in plain_logprobs(model, ids_of(model, line))]
    assert [t.surprisal_bits for t in score.per_token] == pytest.approx(bits, abs=1e-4)
    assert score[:3] == (pytest.approx(model.score(line), abs=1e-4), 5, 1)


def test_ranking_is_not_won_by_a_cheap_unknown_word(zoo):
    model, context = zoo("ngram", vocab_size=12), "the students opened"
    candidates = ["qzqzq", "students", "their"]
    plain = model.score(candidates, context, eos=False)
    assert plain[0] > plain[1]

    ranked = model.rank(context, candidates)

    assert [text for text, _ in ranked] == ["their", "students", "qzqzq"]
    assert ranked[0][1] == plain[2]


def test_rescoring_adds_the_weighted_model_and_a_bonus_per_word(zoo):
    model, hypotheses = zoo("ngram"), ["the students opened their books", "the bags"]

    totals = model.rescore(hypotheses, [-3.0, -1.0], weight=0.5, length_bonus=2)

    assert totals == pytest.approx([-3 + 10, -1 + 4] + 0.5 * model.score(hypotheses))
    with pytest.raises(UserError, match="one each"):
        model.rescore(hypotheses, [0.0])


@for_each_family
def test_steps_from_one_state_branch_without_disturbing_it(zoo, family):
    model = zoo(family)
    state = model.state_after("the students opened their")

    books, after_books = model.step(state, "books")
    minds, _ = model.step(state, model.vocabulary.id("minds"))
    end, _ = model.step(after_books, "</s>")

    context = "the students opened their"
    assert books + end == pytest.approx(model.score("books", context), abs=1e-4)
    assert minds == pytest.approx(model.score("minds", context, eos=False), abs=1e-4)
    with pytest.raises(UserError, match="give an id"):
        model.step(state, len(model.vocabulary))


def test_a_keystroke_reads_only_the_new_words_and_gets_the_same_answer(zoo, monkeypatch):
    model, lengths = zoo("neural"), []
    read = model.read
    monkeypatch.setattr(model, "read", lambda s, ids: lengths.append(len(ids)) or read(s, ids))

    for context in ["the students", "the students opened", "the students opened"]:
        probabilities = model.distribution(context)

    assert lengths == [2, 1]
    assert probabilities == pytest.approx(zoo("neural").distribution(context), rel=1e-4)


def test_earlier_lines_of_a_context_are_finished_sentences(zoo):
    ngram, neural = zoo("ngram"), zoo("neural")
    context = "the bakers closed their bags.\n\nthe"
    ids = ids_of(neural, "the bakers closed their bags.") + ids_of(neural, "the boys", eos=False)

    assert np.array_equal(ngram.distribution(context), ngram.distribution("the"))
    assert math.log(neural.distribution(context)[ids[-1]]) == pytest.approx(
        plain_logprobs(neural, ids)[-1], abs=1e-4
    )


@for_each_family
def test_a_model_that_has_been_used_can_go_to_another_process(zoo, family):
    model = zoo(family)
    before = model.suggest("the students")

    assert pickle.loads(pickle.dumps(model)).suggest("the students") == before


@pytest.mark.parametrize("tokenizer", ["whitespace", "word", "char", "bpe"])
@pytest.mark.parametrize("split_sentences", [False, True])
def test_a_long_line_scores_in_parts_as_it_does_whole(tokenizer, split_sentences, monkeypatch):
    text = "Mr. Li didn't say “no” in 1999. 2. It's 好 的, é <s> x! So we left. " * 3
    settings = {"subwords": 70} if tokenizer == "bpe" else {}
    model = nextword.build_ngram(
        sentences=[text, *sentences(50)],
        out="model",
        tokenizer=tokenizer,
        split_sentences=split_sentences,
        **settings,
    )
    lines = ["short", f"<s> {text} unseen </s>", ""]
    asked = [(lines, "", True), (lines, "So we", False), (lines, "It's 1999. ", True)]
    whole = [model.explain(*each, per_token=False) for each in asked]

    for size in (6, 17):
        monkeypatch.setattr(scoring, "LONG_LINE", size)
        for each, expected in zip(asked, whole, strict=True):
            found = model.explain(*each, per_token=False)
            assert [line[1:] for line in found] == [line[1:] for line in expected]
            np.testing.assert_allclose(model.score(*each), [line[0] for line in expected], 1e-9)


@for_each_family
def test_every_family_carries_its_state_from_part_to_part(zoo, family, monkeypatch):
    model, line = zoo(family), " ".join(sentences(10))
    whole = model.score(line)
    monkeypatch.setattr(scoring, "LONG_LINE", 40)

    assert model.score(line) == pytest.approx(whole, rel=1e-5)


def test_a_long_line_is_scored_in_less_memory_than_its_own(zoo):
    model, line = zoo("ngram"), "the students opened their books " * 500_000
    model.score(line[:100], eos=False)
    tracemalloc.start()
    model.score(line)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak_bytes < len(line) / 2
