"""A model whose corpus was split into sentences splits its queries in the same way."""

from itertools import chain

import numpy as np
import pytest

import nextword
from http_server import served
from nextword.mixture import mix
from nextword.query.document_scores import DocumentScores, sum_documents
from nextword.suggestion import Query, complete, suggest_tokens
from nextword.text.strings import Strings
from small_models import save_random_network
from text_support import write

SENTENCES = ["He left.", "Mr. Lee opened the door.", '"Why?" said he.', '"He left."', "He ran!"]
PARAGRAPHS = [SENTENCES, SENTENCES[:1], SENTENCES[::-1], ["He zzz.", "Qq left"]]
LINES = list(map(" ".join, PARAGRAPHS))


@pytest.fixture(scope="module", params=["word", "char", "bpe", "neural", "mixture"])
def model(request, tmp_path_factory):
    folder, kind = tmp_path_factory.mktemp("split"), request.param
    corpus = write(folder / "corpus.txt", LINES[:3] * 3)
    tokenizer = kind if kind in ("char", "bpe") else "word"
    ngram = nextword.build_ngram(
        corpus, folder / "ngram", tokenizer=tokenizer, split_sentences=True
    )
    if kind == tokenizer:
        return ngram
    save_random_network(ngram.codec, folder / "neural")
    neural = nextword.load(folder / "neural")
    return neural if kind == "neural" else mix([ngram, neural], folder / "mix", weights=[0.5, 0.5])


def approx(value):
    return pytest.approx(value, abs=1e-3)


@pytest.mark.parametrize("eos", [True, False])
def test_a_paragraph_scores_as_its_sentences(model, eos):
    explained, scores = model.explain([*LINES, ""], eos=eos), model.score(LINES, eos=eos)

    for (*earlier, last), line, score in zip(PARAGRAPHS, explained, scores, strict=False):
        parts = [*model.explain(earlier), *model.explain([last], eos=eos)]
        tokens = list(chain.from_iterable(part.per_token for part in parts))
        assert [t.token for t in line.per_token] == [t.token for t in tokens]
        assert [t.logprob for t in line.per_token] == approx([t.logprob for t in tokens])
        assert [t.order for t in line.per_token] == [t.order for t in tokens]
        assert (score, line.oovs) == (approx(line.logprob), sum(part.oovs for part in parts))
    assert explained[-1].tokens == eos


def test_rescoring_charges_for_spelling_and_gives_no_bonus_for_a_sentences_end(model):
    totals = model.rescore(LINES, [0] * len(LINES), length_bonus=2)
    assert totals == approx([model.rescore(p, [0] * len(p), 1, 2).sum() for p in PARAGRAPHS])


@pytest.mark.parametrize(
    "context", ["He left.|", "He left. |", "He ran! |He", '"He left." |', "He ran!\nHe left. |Mr."]
)
def test_a_context_goes_on_from_its_last_sentence(model, context):
    typed, lines = context.replace("|", ""), context.replace("|", "\n")

    np.testing.assert_allclose(model.distribution(typed), model.distribution(lines), atol=1e-5)
    assert model.score("He left.", typed) == approx(model.score("He left.", lines))
    offers = [model.suggest(each, 3, "H", words=2) for each in (typed, lines)]
    assert dict(offers[0]) == approx(dict(offers[1]))
    assert dict(suggest_tokens(model, [Query(typed, 3, "")])[0]) == approx(
        dict(model.suggest(lines, 3))
    )


@pytest.mark.parametrize(
    ("context", "text"),
    [('"Why?"', " said he."), ("Mr.", " Lee left."), ("(He left.", ") He ran!")],
)
def test_a_mark_that_ends_no_sentence_leaves_the_context_open(model, context, text):
    _, score = model.score(["He left.", text.strip()], context)
    assert model.score(context, eos=False) + score == approx(model.score(context + text))


def test_a_finished_prompt_is_followed_by_a_space_and_a_new_sentence(model):
    if not model.carries_state:
        assert model.generate("He ran!", greedy=True) == f"He ran! {model.generate(greedy=True)}"
    assert model.generate("He ran! ", seed=1).count("!  ") == 0


def test_evaluation_and_filtering_count_the_sentences(model):
    sentences = list(chain.from_iterable(PARAGRAPHS))

    whole, split = (nextword.evaluate(model, text, top_k=2) for text in (LINES, sentences))

    assert whole == split
    assert whole.sentences == len(sentences)
    documents = Strings.of(["\n".join([*lines, ""]) for lines in (LINES, sentences)])
    figures = DocumentScores.of(sum_documents([model], documents, False)[0]).perplexity
    assert figures == approx([whole.perplexity] * 2)


def test_splitting_chinese_adds_no_bytes_to_the_text():
    model = nextword.build_ngram(write("c.txt", ["好。走。"]), "model", split_sentences=True)
    bits = -model.score("好。走。") / np.log(2)
    assert nextword.evaluate(model, ["好。走。"]).bits_per_byte == approx(bits / 13)


def test_a_model_built_without_the_flag_splits_nothing():
    model = nextword.build_ngram(write("corpus.txt", SENTENCES), "model")
    assert [t.token for t in model.explain(["He left. He"])[0].per_token].count("</s>") == 1


def test_the_setting_travels_through_every_form_and_interface(cli):
    write("corpus.txt", LINES[:3])
    cli("prepare", "corpus.txt", "--split-sentences", "--hold-out", "none", "--out", "data")
    cli("count", "data", "--out", "counts")
    cli("convert", "counts", "counts.txt")
    cli("ngram", "counts.txt", "--out", "model.arpa")
    cli("ngram", "corpus.txt", "--like", "data", "--out", "alike")
    cli("ngram", write("lines.txt", SENTENCES), "--out", "lines")
    cli("mix", "lines", "alike", "--tune", "corpus.txt", "--out", "mixed")
    cli("ngram", "lines.txt", "counts", "--out", "merged")

    for name in ("model.arpa", "alike", "mixed", "merged"):
        assert cli("suggest", name, "He ran! ").out == cli("suggest", name, "").out
    assert nextword.load("alike").score(LINES) == approx(nextword.load("model.arpa").score(LINES))
    assert complete(nextword.load("alike"), "He ran! ", 1)[1][0].insert == " He"
    with served("alike") as client:
        assert (
            client.post("suggest", {"context": "He ran!"}).json()["suggestions"][0]["token"] == "He"
        )
