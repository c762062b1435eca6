import json
import pickle
import random
from pathlib import Path

import numpy as np
import pytest

import nextword
from http_server import served
from nextword.errors import UserError
from nextword.personal import counts
from nextword_serving.http import schemas
from planted import completed, offered, queries
from small_models import for_each_family, ids_of, plain_logprobs, sentences

DINNER = "Dinner with Siobhan."


@for_each_family
def test_it_is_a_distribution_whose_scores_and_rankings_agree(zoo, family):
    user = nextword.personalize(zoo(family), [*sentences(30, seed=5), DINNER, "the zebras opened"])
    for context in ("", "Dinner with", "the zebras", "the students opened their", "unheard of"):
        shares = user.distribution(context)
        assert shares.sum() == pytest.approx(1, abs=1e-4)
        for prefix in ("", "b", "S"):
            words = (word for word in user.vocabulary if word.startswith(prefix) and word[0] != "<")
            expected = sorted(words, key=lambda word: -shares[user.vocabulary.id(word)])[:2]
            assert offered(user, context, 2, prefix=prefix, raw=True) == expected
    for line in (DINNER, "the zebras opened their okapis"):
        assert user.score(line) == pytest.approx(
            sum(plain_logprobs(user, ids_of(user, line))), 1e-4
        )


@pytest.mark.parametrize("tokenizer", ["word", "char", "bpe"])
def test_a_name_is_offered_after_one_use_until_it_is_forgotten(zoo, tokenizer):
    base = zoo("ngram", tokenizer=tokenizer)
    user = nextword.personalize(base)
    user.learn(DINNER)

    assert completed(user, "Call Sio", 1) == completed(user, "Dinner with soib", 1) == ["Siobhan"]
    assert "Siobhan" in completed(user, "Dinner with " + "S" * (tokenizer != "word"))
    assert "Siobhan" not in completed(base, "Call Sio")
    user.forget("siobhán")
    assert "Siobhan" not in completed(user, "Call Sio") + user.history[0].split()
    assert "Siobhan" not in user.vocabulary
    user.forget()
    np.testing.assert_allclose(user.distribution("the"), base.distribution("the"), 1e-5)


def test_old_sentences_fade_and_then_leave(zoo, monkeypatch):
    monkeypatch.setattr(counts, "MOST_SENTENCES", 40)
    monkeypatch.setattr(counts, "_HEAVIEST", 50)
    rng = random.Random(0)
    lines = [
        f"{line} {rng.choice(['Ann', 'Bo'])}{at // 9}" for at, line in enumerate(sentences(200))
    ]
    user, fresh = (
        nextword.personalize(zoo("ngram"), h, half_life=10) for h in (lines, lines[-40:])
    )

    assert user.history == lines[-40:]
    assert set(user.vocabulary.added) == set(fresh.vocabulary.added)
    np.testing.assert_allclose(user.score(lines), fresh.score(lines), 1e-5)
    user.learn(["meet Ann"] * 2 + ["and so on"] * 20 + ["meet Bo"])
    assert completed(user, "meet ", 2) == ["Bo", "Ann"]


@pytest.mark.parametrize("family", ["neural", "mixture"])
def test_a_network_expects_what_followed_like_states_among_the_newest_tokens(zoo, family):
    base, lines = zoo(family), [*sentences(4, seed=5), DINNER]
    count = sum(len(ids_of(base, line)) for line in lines[1:])
    user, counted = (nextword.personalize(base, lines[:2], cached_tokens=n) for n in (count, 0))
    user.distribution("the")  # so that the cache has to catch up with what is learned later
    user.learn(lines[2:])
    counted.learn(lines[2:])
    held = []
    for line in lines:
        state = base.start()
        for word, known in zip(ids_of(user, line), ids_of(base, line), strict=True):
            held.append((base.features([state])[0], word))
            state = base.step(state, known)[1]
    query, votes = base.features([base.state_after("Dinner")])[0], np.zeros(len(user.vocabulary))
    for age, (key, word) in enumerate(reversed(held[-count:]), 1):
        cosine = key @ query / np.linalg.norm(key) / np.linalg.norm(query)
        votes[word] += np.exp(9 * cosine) / (age + 20) ** 0.7
    weight = 0.11 * count / (count + 100)
    expected = (1 - weight) * counted.distribution("Dinner") + weight * votes / votes.sum()

    np.testing.assert_allclose(user.distribution("Dinner"), expected, 1e-3)
    streamed = user.score_stream(np.array(ids := ids_of(user, DINNER) * 2, np.uint32), user.start())
    assert streamed[0] == pytest.approx(plain_logprobs(user, ids), abs=1e-4)
    user.forget("Siobhan")
    fresh = nextword.personalize(base, user.history, cached_tokens=count)
    np.testing.assert_allclose(user.score(lines), fresh.score(lines), 1e-5)
    assert "Siobhan" not in offered(user, "Dinner with", 50)


def test_a_saved_history_opens_anywhere_that_a_model_does(zoo, cli, tmp_path):
    user = nextword.personalize(zoo.path("ngram"), [DINNER, "a secret"], half_life=50)
    user.forget("secret")
    user.save("me")
    (tmp_path / "text.txt").write_text(DINNER)

    assert "secret" not in Path("me").read_text()
    assert Path("me").stat().st_size < 300
    Path("me").write_bytes(Path("me").read_bytes().replace(b"\n", b"\r\n"))  # as an editor may
    copies = nextword.load("me"), nextword.personalize(zoo("ngram"), "me")
    for copy in (*copies, pickle.loads(pickle.dumps(user))):
        assert copy.score(DINNER) == user.score(DINNER)
    (facts,) = cli("info", "me", "--json").json
    assert (facts["kind"], facts["sentences"], facts["half_life"]) == ("history", 2, 50)
    (figures,) = cli("eval", "me", "--text", "text.txt", "--json").json
    assert (figures["oovs"], figures["perplexity"]) == (
        0,
        pytest.approx(np.exp(-user.score(DINNER) / 5)),
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "upgrade nextword"),
        ({"sentences": [1]}, "damaged"),
        ({"format": ""}, "not a"),
    ],
)
def test_a_history_that_cannot_be_read_is_refused(zoo, change, message):
    nextword.personalize(zoo("ngram")).save(file := Path("me"))
    file.write_text(json.dumps(json.loads(file.read_text()) | change))

    with pytest.raises(UserError, match=message):
        nextword.personalize(zoo("ngram"), file)


def test_saving_replaces_no_folder(zoo):
    Path("notes").mkdir()
    with pytest.raises(UserError, match="another name"):
        nextword.personalize(zoo("ngram")).save("notes")


def test_a_history_uncovers_none_of_the_models_secrets():
    base = nextword.build_ngram(sentences=queries(), out="model", order=4)
    user = nextword.personalize(base, ["john smith has keys", "my card is 4111111111111111"])

    assert "cancer" not in offered(user, "john smith has", 10)
    assert offered(user, "", prefix="zq") == offered(user, "my card is", prefix="4") == []
    user.learn("zqhunter")
    assert offered(user, "", prefix="zq") == ["zqhunter"]


@for_each_family
def test_a_server_uses_the_history_of_a_request_and_keeps_none(zoo, family):
    user, own = nextword.personalize(zoo(family), [DINNER]), {"history": [DINNER]}
    with served(zoo.path(family)) as client:
        found = client.post("suggest", {"typed": "Call sio"} | own).json()["suggestions"]
        scored = client.post("score", {"texts": [DINNER]} | own).json()["results"]
        sampled = client.post("generate", {"prompt": "Dinner", "seed": 1} | own).json()["texts"]
        assert "Siobhan" not in client.post("suggest", {"typed": "Call Sio"}).text
        assert (
            client.post("suggest", {"history": ["a" * schemas.MAX_HISTORY, "a"]}).status_code == 422
        )

    assert found[0]["token"] == "Siobhan"
    assert scored[0]["logprob"] == pytest.approx(user.score(DINNER), 1e-4)
    assert sampled == [user.generate("Dinner", seed=1)]
