"""The rules that need no counts, through every interface."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

import nextword
from http_server import served
from nextword.errors import UserError
from nextword.safety.blocking import BlockList
from nextword.safety.screen import Screen
from nextword_serving.http.policy import Policy
from nextword_serving.mlflow_model.nextword_pyfunc import PyfuncModel, signature
from planted import OFTEN, completed, offered


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("screened")
    orders = {"word": 4, "whitespace": 3, "char": 8, "bpe": 5}
    return {
        name: nextword.build_ngram(
            sentences=OFTEN * 5,
            out=folder / name,
            order=order,
            tokenizer=name,
            **({"subwords": 70} if name == "bpe" else {}),
        )
        for name, order in orders.items()
    }


@pytest.mark.parametrize("tokenizer", ["word", "whitespace", "char", "bpe"])
def test_no_address_long_number_or_blocked_word_is_offered_or_sampled(models, tokenizer):
    model, secret = models[tokenizer], re.compile(r"@|(\d ?){6}|\bd[aá]rn\b", re.IGNORECASE)
    for prompt in ("write to ", "my card is ", "call ", "that "):

        def texts(prompt=prompt, **options):
            found = offered(model, prompt, words=6, **options)
            found += completed(model, prompt, words=6, **options)
            return found + model.generate_many(10, prompt, seed=0, max_tokens=40, **options)

        assert any(map(secret.search, texts(raw=True)))
        assert list(filter(secret.search, texts(block=["DARN"]))) == []
    assert offered(model, "best films of", 1, whole_words=True) == ["2024"]
    for typed in ("that dar", "that DÁR", "that dran"):
        assert completed(model, typed, 1, block=["darn"])[0].lower() == "darning"


def test_a_blocked_word_is_not_sampled_from_pieces_that_are_all_capitals():
    lines = ["THAT DARN CAT", "THAT GOOD CAT"] * 20
    spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    pieces = ["<unk>", "▁THAT", "▁DARN", "▁GOOD", "▁CAT"]
    unigram = {"type": "Unigram", "unk_id": 0, "vocab": [[piece, -1.0] for piece in pieces]}
    described = {"version": "1.0", "model": unigram, "pre_tokenizer": spaces, "decoder": spaces}
    Path("tokenizer.json").write_text(json.dumps(described))
    model = nextword.build_ngram(sentences=lines, out="m", order=3, tokenizer="tokenizer.json")

    assert "DARN" in " ".join(model.generate_many(20, "THAT", seed=0))
    assert "DARN" not in " ".join(model.generate_many(20, "THAT", seed=0, block=["darn"]))


@pytest.mark.parametrize(
    ("entry", "before", "text", "is_blocked"),
    [
        ("cafe", "", "CAFÉ", True),
        ("café", "", "cafe\u0301", True),
        ("don't", "", "Don’t", True),
        ("darn", "", "darn's", True),
        ("darn", "", "darn-it", True),
        ("darn", "", "darn!", True),
        ("darn", "", "darning", False),
        ("darn", "darn ", "cat", False),
        ("darn*", "", "Darning", True),
        ("darn cat", "that Darn ", "cat", True),
        ("darn cat", "that ", "cat", False),
        (r"d[ae]rn(ed)?", "", "DERNED", True),
        (r"\d{4}", "", "2024", True),
        ("课本", "打开了课", "本", True),
        ("c++", "", "C++", True),
    ],
)
def test_an_entry_matches_whole_words_in_any_case_and_accents(entry, before, text, is_blocked):
    assert BlockList([entry]).matches(before, text) == is_blocked


@pytest.mark.parametrize(
    ("before", "text", "is_allowed"),
    [
        ("", "a@b.org", False),
        ("jane ", "@", False),
        ("", "123456", False),
        ("", "١٢٣٤٥٦٧", False),
        ("4111 ", "1111", False),
        ("", "555-867-5309", False),
        ("", "1,000,000", True),
        ("zip ", "90210", True),
        ("4111111111111111 ", "expires", True),
    ],
)
def test_addresses_and_long_numbers_are_known_by_their_form(before, text, is_allowed):
    assert Screen([], True).allows(before, text) == is_allowed


def test_a_list_is_given_or_stored_on_the_command_line(cli, models, tmp_path):
    model = models["word"]
    (tmp_path / "list.txt").write_text("# mild\r\n\r\n dárn \r\n", encoding="utf-16")
    cli("block", model.stored.root, "list.txt", "--out", "clean")

    for words in ([model.stored.root, "--block", "list.txt"], ["clean"]):
        assert cli("suggest", *words, "that", "-k", 1).out.split()[0] == "darning"
        assert cli("generate", *words, "--prompt=that", "--greedy").out == "that darning needle\n"
    assert "darn\t" in cli("suggest", "clean", "that", "--raw").out
    assert "4111" in cli("generate", "clean", "--prompt=my card is", "--greedy", "--raw").out
    assert nextword.load("clean").score("that darn cat") == model.score("that darn cat")


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "is not a file"), ("[darn\n", "not a valid one")]
    + [
        (text, "row of a table")
        for text in ("darn,mild", '["darn", "heck"]', "- darn", "a 1\nb 2\nc 3")
    ],
)
def test_a_list_that_would_block_nothing_is_refused(models, tmp_path, content, message):
    if content:
        (tmp_path / "list.txt").write_text(content)
    with pytest.raises(UserError, match=message):
        models["word"].suggest("that", block="list.txt")


def test_a_request_adds_to_what_its_server_withholds_and_takes_nothing_away(models):
    def tokens(**body):
        return [found["token"] for found in client.post("suggest", body).json()["suggestions"]]

    with served(models["word"].stored.root, policy=Policy(False, BlockList(["darn"]))) as client:
        assert tokens(context="that", k=1) == tokens(typed="that da", k=1) == ["darning"]
        assert tokens(context="that", prefix="dar", block=["*ing"]) == []
        sampled = client.post("generate", {"prompt": "my card is", "n": 20}).json()["texts"]
        assert not any("4111" in text for text in sampled)
        assert "--raw" in client.post("suggest", {"raw": True}).text
        assert "regular" in client.post("suggest", {"block": ["(a|a)*"]}).text
    with served(models["word"].stored.root, policy=Policy(raw=True)) as client:
        assert tokens(context="my card is", k=1) == ["4111111111111111"]
        assert tokens(context="my card is", prefix="4", raw=False) == []


def test_the_mlflow_model_withholds_too(models):
    model = PyfuncModel(models["word"].stored.root.uri)
    params = {param.name: param.default for param in signature().params} | {"k": 1, "greedy": True}

    def answer(task, column, text, **more):
        return str(model.predict(pd.DataFrame({column: [text]}), params | more | {"task": task}))

    for task, column in (("suggest", "text"), ("suggest", "typed"), ("generate", "text")):
        assert "4111" not in answer(task, column, "my card is ")
        assert "4111" in answer(task, column, "my card is ", raw=True)
        assert "darning" in answer(task, column, "that ", block=["darn"])
