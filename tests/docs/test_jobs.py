"""The pages of docs/jobs, followed as they are written, on small made-up inputs."""

import gzip
import json
import os
import random
import re
import shutil
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import requests

import nextword
from arpa_oracle import Arpa, built
from ctc_oracle import LETTERS, heard
from manual import DOCS, blocks, followed, free_port
from nextword.storage.dataset import Dataset
from ngram_oracle import random_lines
from registry_support import aliases, copy_empty_store
from registry_support import sentences as walks
from small_models import sentences
from text_support import write

JOBS = DOCS / "jobs"


def figures(outcome, label):
    """A row of a printed table, with None for a dash."""
    (cells,) = re.findall(rf"^ *{label}  +(.*)$", outcome.out, re.MULTILINE)
    return [None if c == "-" else float(re.sub("[,%]", "", c)) for c in cells.split()]


def rows_of(paths):
    return [json.loads(line) for path in sorted(paths) for line in path.read_text().splitlines()]


def test_a_recognisers_model_learns_new_phrases_and_keeps_its_unknown_word(cli):
    built("generic", order=4, vocab_size=30)
    shipped = Path("generic.arpa").read_text().replace("<unk>", "[unk]")
    phrases = ["turn on the w0", "turn off the w1"]
    write("db/extra.txt", [*phrases, "turn [unk] the <unk>"])
    Path("db/en-230k-0.5.lm.gz").write_bytes(gzip.compress(shipped.encode()))
    write("dev.txt", [*phrases, *random_lines(1, lines=2)])
    write("test.txt", [*phrases, *random_lines(2, lines=2)])

    with followed(JOBS / "speech.md", cli) as page:
        large, small, tuned = (Arpa(f"data/en-{n}.lm.gz") for n in ("mix", "mix-small", "tuned"))

    assert (large.order, small.order) == (4, 3)
    assert "<unk>" not in large.words | small.words
    assert re.search(r"Unknown +\[unk\]", page.of("info").out)
    assert ("turn", "on", "the") in small.logprobs
    small.assert_sums_to_one()
    for label in ("bits per byte", "unknown words"):
        before, after = figures(page.of("eval"), label)
        assert after < before
    assert tuned.line_score(phrases[0]) > large.line_score(phrases[0])
    assert pytest.importorskip("kenlm").Model("data/en-mix-small.lm.gz").order == 3


def test_raw_text_lowers_a_recognisers_error_rate(cli, tmp_path_factory):
    copy_empty_store(tmp_path_factory)
    write("train.txt", [" ".join(sentences(4, seed)) for seed in range(100)])
    labels = ["<pad>", "|", *map(str.upper, LETTERS[2:])]
    write("vocab.json", [json.dumps({label: at for at, label in enumerate(labels)})])
    for seed, part in enumerate(["dev", "test"], 100):
        said = sentences(4, seed)
        write(f"{part}.tsv", [f"{at}.wav\t{text}" for at, text in enumerate(said)])
        Path(part).mkdir()
        for at, text in enumerate(said):
            script = re.sub("[^a-z']+", " ", text.lower()).replace("the", "th[ae]")
            np.save(f"{part}/{at}.npy", heard(script))

    with followed(JOBS / "transcribe.md", cli, STEPS=3) as page:
        for model in ("lm.bin", "mixture"):
            greedy, decoded, oracle = figures(page.of(f"decode {model}"), "word error rate")
            assert greedy > 10 > decoded == oracle


def test_filtering_keeps_the_good_documents_and_cuts_the_next_crawl_alike(cli):
    def crawl(path, good, scrambled, repeated, seed):
        rng = random.Random(seed)
        texts = [sentences(8, seed=rng.random()) for _ in range(good + scrambled)]
        rows = [("good", "\n".join(text)) for text in texts[:good]]
        for words in (" ".join(text).split() for text in texts[good:]):
            rows.append(("scrambled", " ".join(rng.sample(words, len(words)))))
        rows += [("repeated", "the students opened their books.\n" * 8)] * repeated
        rng.shuffle(rows)
        write(path, [json.dumps({"id": i, "kind": k, "text": t}) for i, (k, t) in enumerate(rows)])
        return rows_of([Path(path)])

    write("good.txt", sentences(500))
    first = crawl("crawl/0.jsonl", good=39, scrambled=60, repeated=1, seed=1)
    crawl("next-crawl/0.jsonl", good=10, scrambled=90, repeated=0, seed=2)

    with followed(JOBS / "filter.md", cli):
        scored, later = (rows_of(Path(out).rglob("*.jsonl")) for out in ("scored", "head-2"))
        kept = rows_of([Path("head.jsonl")])

    assert [{key: row[key] for key in first[0]} for row in scored] == first
    ranked = sorted(scored, key=lambda row: row["bits_per_byte"])
    assert ranked[0]["kind"] == "repeated"
    assert kept == sorted(ranked[2:30], key=lambda row: row["id"])
    assert {row["kind"] for row in kept} == {row["kind"] for row in later} == {"good"}
    dataset = Dataset.open("dataset")
    assert sum(map(dataset.sentences, ("train", "valid", "test"))) == 8 * len(kept + later)


def test_selected_text_beats_a_random_sample_and_the_whole_pool(cli):
    rng, held = (
        random.Random(0),
        {"dev.txt": sentences(20, seed=3), "test.txt": sentences(20, seed=4)},
    )
    others = [" ".join(rng.sample(s.split(), len(s.split()))) for s in sentences(1800, seed=5)]
    write("pool.txt", [*others, *sentences(200, seed=2), *held["test.txt"]])
    for name, lines in {"domain.txt": sentences(200, seed=1), **held}.items():
        write(name, lines)

    with followed(JOBS / "select.md", cli) as page:
        chosen, sample, whole = figures(page.of("eval"), "perplexity")

    info, kept = json.loads(page.of("select").out), rows_of(Path("chosen").rglob("*.jsonl"))
    assert chosen < min(sample, whole)
    assert info["overlapping"] >= 20 and not {row["text"] for row in kept} & {*held["test.txt"]}
    best = min(info["trials"], key=lambda trial: trial["perplexity"])
    assert best["tokens"] == sum(row["tokens"] for row in kept) and 0.01 < best["share"] < 0.3
    for name, trial in (("chosen", best), ("whole", info["trials"][-1])):
        found = nextword.evaluate(f"{name}-model", "dev.txt").perplexity_without_oov
        assert trial["perplexity"] == pytest.approx(found)
    assert (Path(info["folder"]).parent / "tuning.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_server_follows_a_promotion_and_a_rollback(cli, tmp_path_factory):
    copy_empty_store(tmp_path_factory)
    write("january.txt", [*sentences(50, language="chinese"), *["请安装这个软件。"] * 5])
    write("february.txt", ["请安装这个程序。"] * 20)
    write("held.txt", ["我们安装这个程序。"])

    with followed(JOBS / "chinese.md", cli, PORT=free_port()) as page:
        answers = [json.loads(line) for line in re.findall(r"^\{.*", page.printed, re.MULTILINE)]

    assert [(answer["model"], answer["suggestions"][0]["token"]) for answer in answers] == [
        ("models:/zh/1", "软件"),
        ("models:/zh/1", "软件"),
        ("models:/zh/2", "程序"),
        ("models:/zh/1", "软件"),
    ]
    assert answers[1]["prefix"] == "软"
    assert "程序" in page.printed  # as it is, and not escaped
    assert aliases("zh") == {"champion": 1}
    assert re.search("2 replaces 1.*\n.*rolled back", page.of("info").out)


def shown_runs(port):
    """What the UI's list is drawn from, by the runs' names."""
    api, session = f"http://127.0.0.1:{port}/ajax-api/2.0/mlflow", requests.Session()
    session.trust_env, deadline = False, time.monotonic() + 300
    while True:
        try:
            found = session.get(f"{api}/experiments/get-by-name?experiment_name=nextword").json()
            break
        except requests.ConnectionError:
            assert time.monotonic() < deadline, Path(".errors").read_text()
            time.sleep(0.2)
    search = {"experiment_ids": [found["experiment"]["experiment_id"]]}
    return {
        run["info"]["run_name"]: {
            part: {entry["key"]: entry["value"] for entry in run["data"].get(part, [])}
            for part in ("params", "metrics")
        }
        for run in session.post(f"{api}/runs/search", json=search).json()["runs"]
    }


def test_each_lesson_of_the_class_shows_its_point(cli, tmp_path_factory):
    copy_empty_store(tmp_path_factory)
    lines = [*walks(400, seed=0), "the students sat", "they opened their books"]
    write("ptb/train.txt", lines)
    write("ptb/valid.txt", [*walks(30, seed=1), "w1 w9 w3"])
    write("ptb/test.txt", walks(30, seed=2))
    port, page = free_port(), JOBS / "class.md"
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}

    with followed(page, cli, STEPS=50, PORT=port, MLFLOW_WORKERS=1, **quiet) as shown:
        runs = shown_runs(port)

    padded = [["<s>", *line.split(), "</s>"] for line in lines]
    grams = Counter(tuple(words[i : i + 5]) for words in padded for i in range(len(words) - 4))
    once = list(grams.values()).count(1) / len(grams)
    assert re.search(rf"^5 +{len(grams):,} +{once:.1%}$", shown.of("count").err, re.MULTILINE)
    assert figures(shown.of("eval mle"), "perplexity") == [None]
    assert figures(shown.of("eval mle"), "zero probability") > [0]

    added, *discounted = figures(shown.of("eval add-delta"), "perplexity")
    assert added > max(discounted)
    assert figures(shown.of("eval add-delta"), "zero probability") == [0, 0, 0]
    assert re.search("opened\torder 1\n.*their\torder 2\n.*books\torder 3", shown.of("score").out)

    guessing = len(nextword.load("lstm").vocabulary) - 5  # less the words that are all but unseen
    assert max(figures(shown.of("eval window"), "perplexity")) < guessing
    forced, free = figures(shown.of("eval lstm"), "perplexity")
    assert forced < free
    (failed,) = (words for words, outcome in shown.commands.items() if outcome.status)
    assert "unclipped" in failed and "Training diverged" in shown.of(failed).err
    assert runs["clipped"]["metrics"]["valid_perplexity"] < guessing
    near, far = (figures(shown.of("diagnose"), f"{k} back") for k in (0, 10))
    assert far[0] == 0 < near[0]
    assert all(0 < far[model] < near[model] for model in (1, 2))

    comparisons = re.findall(r"^\| \d \| (.*) \| `(.*)` \| `(.*)` \|$", page.read_text(), re.M)
    assert len(comparisons) == 3
    for names, metric, parameter in comparisons:
        compared = [runs[name] for name in re.findall("`(.*?)`", names)]
        assert all(metric in run["metrics"] for run in compared)
        differing = {
            key for key in compared[0]["params"] if len({r["params"][key] for r in compared}) > 1
        }
        assert differing == {parameter}


def test_a_users_pipeline_builds_a_model_and_finds_the_odd_review():
    good = sentences(300)
    bodies = [f"<p>{text.replace(' ', '&nbsp;', 1)}</p>" for text in good]
    rows = [{"id": i, "verified": i >= 20, "body": body} for i, body in enumerate(bodies)]
    rows += [
        {"id": i, "verified": False, "body": b} for i, b in [("odd", "bags the the"), (0, None)]
    ]
    write("reviews/a.jsonl", list(map(json.dumps, rows)))

    (script,) = blocks(JOBS / "pipeline.md", "python")
    exec(script, {"__name__": "__main__"})

    scores = {row["id"]: row["nats_per_token"] for row in rows_of(Path().glob("scores-*.jsonl"))}
    assert len(scores) == 21 and max(scores, key=scores.get) == "odd"
    expected = nextword.build_ngram(sentences=good[20:], out="expected", order=3, lowercase=True)
    assert nextword.load("model").score(good).tolist() == expected.score(good).tolist()


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore:.*LeafSpec")
def test_a_packages_cell_is_swept_by_a_stock_trainer_and_compared_in_mlflow(
    cli, tmp_path_factory, monkeypatch
):
    copy_empty_store(tmp_path_factory)
    write("corpus.txt", walks(200, seed=0))
    page, made, site = JOBS / "sweep.md", {}, Path("site").absolute()
    pip = {"PIP_TARGET": site, "PIP_NO_INDEX": 1, "PIP_NO_BUILD_ISOLATION": 0}  # 0 turns it off
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    monkeypatch.setenv("STEPS", "9")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")  # so that it is restored
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", None)

    with followed(page, cli, PATH=path, **pip), monkeypatch.context() as installed:
        installed.syspath_prepend(site)
        exec("".join(blocks(page, "python")), made)
        runs, champion = made["runs"], nextword.load("models:/cells@champion")
        held = Dataset.open("data").held_out_lines("valid")
        perplexity = nextword.evaluate(champion, held).perplexity
        cell = type(nextword.load("models/minimal-32").network.layers[0])

    tried = set(zip(runs["params.family"], runs["params.hidden_dim"], strict=True))
    assert tried == {(family, width) for family in ("gru", "minimal") for width in ("32", "128")}
    assert set(runs["status"]) == {"FINISHED"} and runs["metrics.valid_loss"].is_unique
    assert perplexity == pytest.approx(runs["metrics.valid_perplexity"].min(), rel=0.01)
    assert cell.__module__ == "my_cells"
    assert not any(b"my_cells" in file.read_bytes() for file in Path("models").rglob("*.json"))
    assert "'minimal', is not installed" in cli("suggest", "models/minimal-32", "w1", status=2).err


def test_a_keyboard_is_small_mends_a_typo_and_learns_a_name(cli):
    write("messages.txt", [*sentences(1500), "my password is zqhunter"])
    write("held.txt", sentences(5, seed=1))
    write("blocked.txt", ["bakers"])

    with followed(JOBS / "keyboard.md", cli, BYTES=20_000) as page:
        exec(*blocks(JOBS / "keyboard.md", "python"), made := {})

    assert (made["mended"], made["learned"]) == ("the students", "Call Siobhan")
    assert "Siobhan" not in Path("me.history").read_text()
    assert min(figures(page.of("eval"), "keystrokes saved")) > 50
    small = nextword.load("keyboard")
    for prefix in ("zq", "bak"):
        assert (
            small.suggest("the", prefix=prefix, raw=True)
            != small.suggest("the", prefix=prefix)
            == []
        )


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_a_search_box_follows_each_days_log_and_keeps_its_secrets(cli, tmp_path_factory):
    copy_empty_store(tmp_path_factory)
    usual = ["query,users", "weather today,4000", "cheap flights to hell,900"]
    write("logs/2026-03-01.csv", [*usual, "Cheap flights to Rome,50"])
    write("logs/2026-03-02.csv", [*usual, "cheap flights to oslo,40", "cheap flights to zq,1"])
    write("held.txt", ["cheap flights to oslo"])
    write("blocked.txt", ["hell"])

    with followed(JOBS / "search-box.md", cli, PORT=free_port()) as page:
        answers = [json.loads(line) for line in re.findall(r"^\{.*", page.printed, re.MULTILINE)]

    first = [answer["suggestions"][0]["token"] for answer in answers]
    assert first == ["flights to rome", "tbilisi", "flights to oslo"]
    assert not re.search("zq|hell", str(answers))
