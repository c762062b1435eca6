import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pydantic import ValidationError

from http_server import Client, metric, served, wait_until
from nextword import UserError, sampling
from nextword.registry import names
from nextword.registry.store import connect
from nextword.suggestion import Query, suggest_tokens
from nextword_cli.compiling import NOTICE
from nextword_serving.http import schemas, workers
from nextword_serving.registration import register
from registry_support import copy_empty_store
from small_models import for_each_family, sentences

CONTEXT = "the students opened their"
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def client(zoo):
    with served(zoo.path("ngram")) as running:
        yield running


@for_each_family
def test_every_task_answers_as_python_does_in_the_documented_shape(zoo, family):
    model, texts = zoo(family), ["books.", "zebras <b>é</b>", ""]
    with served(zoo.path(family)) as client:
        scored = client.post("score", {"texts": texts, "context": CONTEXT, "per_token": True})
        suggested = client.post("suggest", {"context": CONTEXT, "prefix": "b", "k": 3, "words": 2})
        generated = client.post("generate", {"prompt": "the", "seed": 1, "n": 3, "top_k": 9})
        ranked = client.post("rank", {"context": CONTEXT, "candidates": texts})
        rescored = client.post("rescore", {"hypotheses": texts, "scores": [1, 2, 3], "weight": 0.5})

    results = schemas.ScoreResponse(**scored.json()).results
    assert [r.logprob for r in results] == pytest.approx(model.score(texts, CONTEXT), abs=1e-4)
    assert [token.token for token in results[0].per_token] == ["books", ".", "</s>"]
    offers = schemas.SuggestResponse(**suggested.json()).suggestions
    expected = dict(model.suggest(CONTEXT, 3, "b", words=2))
    assert [offer.token for offer in offers] == list(expected)
    assert [offer.probability for offer in offers] == pytest.approx(list(expected.values()), 1e-4)
    assert schemas.GenerateResponse(**generated.json()).texts == model.generate_many(
        3, "the", seed=1, top_k=9
    )
    assert [(r.text, r.logprob) for r in schemas.RankResponse(**ranked.json()).results] == [
        (text, pytest.approx(logprob, abs=1e-4)) for text, logprob in model.rank(CONTEXT, texts)
    ]
    totals = schemas.RescoreResponse(**rescored.json()).totals
    assert totals == pytest.approx(model.rescore(texts, [1, 2, 3], 0.5), abs=1e-4)


def test_a_streamed_generation_adds_up_to_the_same_texts(client, zoo):
    response = client.post("generate", {"seed": 4, "n": 2, "stream": True})

    *events, done, _ = response.text.split("\n\n")
    texts = ["", ""]
    for piece in (json.loads(event.removeprefix("data: ")) for event in events):
        texts[piece["index"]] += piece["text"]
    assert response.headers["Content-Type"].startswith("text/event-stream")
    assert texts == zoo("ngram").generate_many(2, seed=4)
    assert done.startswith("event: done")


@pytest.mark.parametrize("stream", [False, True])
def test_a_generation_delays_nobody_and_stops_when_its_caller_hangs_up(client, monkeypatch, stream):
    stepped = threading.Event()

    def endless(*_):
        while True:
            stepped.set()
            time.sleep(0.01)
            yield [(0, "on ")]

    def steps_again(seconds):
        stepped.clear()
        return stepped.wait(seconds)

    monkeypatch.setattr(sampling, "stream", endless)
    body = json.dumps({"stream": stream})
    head = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    with socket.create_connection(("127.0.0.1", int(client.url.rpartition(":")[2]))) as caller:
        caller.sendall(f"POST /v1/generate HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        assert steps_again(30)
        assert client.post("suggest", {"context": CONTEXT, "words": 2}).ok
        assert steps_again(30)

    wait_until(lambda: not steps_again(0.5))


@pytest.mark.parametrize(
    ("task", "body", "field"),
    [
        ("score", {"texts": ["a"] * (schemas.MAX_BATCH + 1)}, "texts"),
        ("score", {"texts": ["a" * (schemas.MAX_CHARACTERS + 1)]}, "texts.0"),
        ("score", {"texts": ["\ud800"]}, "texts.0"),
        ("score", {"text": "a"}, "texts"),
        ("rank", {"candidates": ["a"] * (schemas.MAX_BATCH + 1)}, "candidates"),
        ("rescore", {"hypotheses": ["a"], "scores": []}, "scores"),
        ("suggest", {"k": schemas.MAX_K + 1}, "k"),
        ("suggest", {"k": schemas.MAX_PHRASES + 1, "words": 2}, "k"),
        ("suggest", {"contxt": "a"}, "contxt"),
        ("suggest", {"\ud800" * 9: "a"}, "field"),
        ("suggest", {"typed": "a", "context": "a"}, "either"),
        ("generate", {"max_tokens": schemas.MAX_NEW_TOKENS + 1}, "max_tokens"),
        ("generate", {"n": schemas.MAX_SAMPLES + 1, "stream": True}, "n"),
        ("generate", {"temperature": float("nan")}, "temperature"),
    ],
)
def test_a_field_that_is_wrong_or_past_its_limit_is_named(client, task, body, field):
    response = client.post(task, data=json.dumps(body), headers=JSON)

    assert response.status_code == 422
    assert re.search(rf"\b{field}\b", response.json()["detail"])
    assert len(response.text) < 300


def test_a_body_full_of_unknown_keys_costs_one_error():
    with pytest.raises(ValidationError) as refusal:
        schemas.SuggestRequest.model_validate(dict.fromkeys(map(str, range(85_000))))

    assert refusal.value.error_count() == 1


def test_answers_are_readable_utf8(zoo):
    with served(zoo.path("ngram", language="chinese")) as client:
        assert '"课"' in client.post("suggest", {"context": "学生们打开了"}).content.decode()


@pytest.mark.parametrize("family", ["neural", "mixture"])
def test_suggestions_that_wait_together_are_answered_together_and_fail_alone(
    zoo, family, monkeypatch
):
    model, lane, sizes = zoo(family), workers.SuggestionBatcher(workers.WorkerPool(), 1), []
    contexts = [" ".join(line.split()[: row % 6]) for row, line in enumerate(sentences(20))]
    queries = [Query(context, 3, "b" * (row % 2)) for row, context in enumerate(contexts)]
    monkeypatch.setattr(
        workers,
        "suggest_tokens",
        lambda m, asked, *_: sizes.append(len(asked)) or suggest_tokens(m, asked),
    )

    async def ask(queries):
        asking = (lane.suggest(model, query) for query in queries)
        return await asyncio.gather(*asking, return_exceptions=True)

    async def ask_twice():
        return await ask(queries), await ask([*queries[:3], Query("\ud800", 3, "")])

    answers, (*beside, refused) = asyncio.run(ask_twice())

    assert sizes[:2] == [1, 19]
    assert isinstance(refused, UserError)
    for query, offers in [*zip(queries, answers, strict=True), *zip(queries, beside, strict=False)]:
        expected = dict(zoo(family).suggest(*query))
        assert (list(dict(offers)), dict(offers)) == (list(expected), pytest.approx(expected, 1e-4))


def test_a_body_that_is_too_large_or_not_json_is_refused(client):
    large = b" " * schemas.MAX_BODY_BYTES + b"{}"

    assert client.post("suggest", data=large[2:], headers=JSON).status_code == 200
    assert client.post("suggest", data=large, headers=JSON).status_code == 413
    assert client.post("suggest", data=iter([large]), headers=JSON).status_code == 413
    assert client.post("suggest", data="context=a").status_code == 415
    for body in (b"{", b"\xff\xfe\x00", b"[" * 100_000):
        assert client.post("suggest", data=body, headers=JSON).status_code in (400, 422)


def test_a_key_guards_the_tasks_and_metrics_but_not_health_or_the_page(zoo):
    with served(zoo.path("ngram"), "sesame") as client:

        def status(**headers):
            return client.post("suggest", {}, headers=headers).status_code

        assert status() == status(Authorization="Bearer sesam") == status(Authorization="é") == 401
        assert status(Authorization="Bearer sesame") == status(**{"X-API-Key": "sesame"}) == 200
        assert client.get("/metrics").status_code == 401
        assert all(client.get(path).ok for path in ("/health", "/", "/docs"))
        assert client.get("/openapi.json").json()["security"]


def test_a_keyless_server_answers_to_other_host_names_only_if_open(client, zoo):
    headers = {"Host": "models.example:8000"}

    assert client.post("suggest", {}, headers=headers).status_code == 403
    assert client.post("suggest", {}, headers={"Host": "[::1]:8000"}).ok
    with served(zoo.path("ngram"), is_open=True) as open_client:
        assert open_client.post("suggest", {}, headers=headers).ok


@pytest.mark.parametrize(
    ("key", "flags", "binds"), [("", [], False), ("sesame", [], True), ("", ["--open"], True)]
)
def test_only_a_key_or_open_lets_it_bind_beyond_loopback(cli, zoo, monkeypatch, key, flags, binds):
    def no_socket(*_, **__):
        raise OSError(0, "would have bound")

    monkeypatch.setattr(socket, "create_server", no_socket)
    monkeypatch.setenv("NEXTWORD_API_KEY", key)

    error = cli("serve", zoo.path("ngram"), "--host", "0.0.0.0", *flags, status=2).err

    assert ("would have bound" if binds else "set NEXTWORD_API_KEY") in error


def test_a_port_in_use_gets_one_message(cli, client, zoo):
    error = cli("serve", zoo.path("ngram"), "--port", client.url.rpartition(":")[2], status=2).err

    assert "already in use" in error


def test_metrics_count_requests_by_path_and_status(client):
    def counts():
        pairs = [("/v1/score", "200"), ("/v1/score", "422"), ("other", "404")]
        return [metric(client, "nextword_requests_total", path=p, status=s) for p, s in pairs]

    before = counts()
    for body in ({"texts": []}, {"texts": ["a"]}, {}):
        client.post("score", body)
    client.get("/nowhere")

    assert [after - earlier for earlier, after in zip(before, counts(), strict=True)] == [2, 1, 1]
    assert metric(client, "nextword_request_seconds_count", path="/v1/score") >= 3


def test_the_api_reference_states_the_limits(client):
    document = client.get("/openapi.json").json()

    assert {"/v1/score", "/v1/suggest", "/v1/generate", "/health"} <= document["paths"].keys()
    texts = document["components"]["schemas"]["ScoreRequest"]["properties"]["texts"]
    assert texts["maxItems"] == schemas.MAX_BATCH


def test_the_api_reference_lists_every_status(client):
    paths = client.get("/openapi.json").json()["paths"]
    anywhere = {"200", "400", "403", "413", "500", "503"}
    others = {"/health": set(), "/metrics": {"401"}}

    for path, operations in paths.items():
        [operation] = operations.values()
        assert operation["responses"].keys() == anywhere | others.get(path, {"401", "415", "422"})


def test_it_follows_the_champion_with_no_failed_request_and_keeps_a_model_that_works(
    zoo, tmp_path_factory
):
    copy_empty_store(tmp_path_factory)
    families = {1: "ngram", 2: "neural", 3: "mixture"}
    for family in families.values():
        register(zoo.path(family), "toy")
    expected = {f"models:/toy/{n}": zoo(family).score(CONTEXT) for n, family in families.items()}
    weights = next(Path(names.resolve("models:/toy/3")).rglob("weights.safetensors"))
    damaged = weights.read_bytes()[:-4] + b"\0\0\0\0"
    weights.unlink()
    weights.write_bytes(damaged)
    done = threading.Event()

    def ask(url):
        asker, answers = Client(url), []
        while not done.is_set():
            answers.append(asker.post("score", {"texts": [CONTEXT]}))
        return answers

    def move_champion(number):
        with connect() as store:
            store.set_registered_model_alias("toy", "champion", str(number))

    with served("models:/toy@champion") as client, ThreadPoolExecutor(2) as pool:
        askers = [pool.submit(ask, client.url) for _ in range(2)]
        try:
            wait_until(
                lambda: metric(client, "nextword_requests_total", path="/v1/score", status="200")
            )
            move_champion(2)
            wait_until(lambda: client.get("/health").json()["model"] == "models:/toy/2")
            move_champion(3)
            wait_until(lambda: metric(client, "nextword_swap_failures_total"))
            assert client.post("suggest", {}).json()["model"] == "models:/toy/2"
            move_champion(1)
            wait_until(lambda: metric(client, "nextword_swaps_total") == 2)
        finally:
            done.set()
        answers = [answer.json() for asker in askers for answer in asker.result()]

    assert {answer["model"] for answer in answers} == {"models:/toy/1", "models:/toy/2"}
    for answer in answers:
        assert answer["results"][0]["logprob"] == pytest.approx(expected[answer["model"]], abs=1e-4)


def test_no_way_of_sampling_meets_a_kernel_that_the_start_has_not_run(zoo):
    script = f"""
from numba.core import event
from nextword_serving.http.live_model import LiveModel
model = LiveModel({str(zoo.path("ngram"))!r}).current.model
with event.install_recorder("numba:compiler_lock") as recorder:  # held to load from the cache too
    model.generate(), model.generate(temperature=0.5), model.generate(greedy=True)
assert not recorder.buffer
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_command_says_only_where_it_listens_and_stops_on_sigterm(zoo):
    command = [sys.executable, "-m", "nextword_cli", "serve", zoo.path("ngram"), "--port", "0"]
    environment = os.environ | {"NEXTWORD_API_KEY": "sesame\n"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            said = next(line for line in process.stderr if NOTICE not in line)
            client = Client(re.search(r"http://127\.0\.0\.1:\d+", said)[0])
            assert client.post("suggest", {}).status_code == 401
            assert client.post("suggest", {}, headers={"Authorization": "Bearer sesame"}).ok
        finally:
            process.terminate()
        assert process.stderr.read() == ""
