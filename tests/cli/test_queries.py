"""The commands eval, score, suggest and generate."""

import json
import select
import subprocess
import sys
from pathlib import Path

import pytest

from nextword import scoring
from nextword.evaluation import evaluate
from small_models import for_each_family, sentences

CONTEXT = "the students opened their"


def written(lines, name="text.txt"):
    Path(name).write_text("".join(f"{line}\n" for line in lines))
    return name


def test_eval_gives_each_model_a_json_object_or_a_column(cli, zoo):
    lines, paths = sentences(9, seed=3), [zoo.path("ngram"), zoo.path("neural")]
    expected = [evaluate(zoo(family), lines, top_k=3) for family in ("ngram", "neural")]

    results = cli("eval", *paths, "--text", written(lines), "--top-k", 3, "--json").json
    table = cli("eval", *paths, "--text", "text.txt", "--top-k", 3)

    keys = ["perplexity", "perplexity_without_oov", "bits_per_byte", "tokens", "oovs", "sentences"]
    for result, figures in zip(results, expected, strict=True):
        assert [result[key] for key in keys] == [getattr(figures, key) for key in keys]
    assert table.out.splitlines()[1].split()[1:] == [f"{e.perplexity:.2f}" for e in expected]
    assert "matched at order 3" in table.out
    assert "keystrokes saved" in table.out
    assert not table.err


def test_eval_says_which_figures_do_not_compare_or_exist(cli, zoo):
    paths = [zoo.path("ngram", vocab_size=9), zoo.path("ngram", smoothing="stupid-backoff")]

    outcome = cli("eval", *paths, "--text", written(sentences(3)))

    assert outcome.out.splitlines()[1].split()[-1] == "-"
    assert "not a distribution" in outcome.err
    assert "vocabularies differ" in outcome.err


@pytest.mark.parametrize(
    ("content", "message"), [(b"", "is empty"), (b"the\ncaf\xe9\n", "line 2"), (None, "not exist")]
)
def test_eval_names_what_is_wrong_with_its_text(cli, zoo, content, message):
    if content is not None:
        Path("text.txt").write_bytes(content)

    outcome = cli("eval", zoo.path("ngram"), "--text", "text.txt", status=2)

    assert message in outcome.err
    assert not outcome.out


@for_each_family
def test_score_gives_one_result_for_each_line_blank_or_not(cli, zoo, family):
    lines = ["the students opened", "", "zebras."]

    results = cli("score", zoo.path(family), written(lines), "--json").json

    assert [row["logprob"] for row in results] == pytest.approx(zoo(family).score(lines))
    assert [(row["tokens"], row["oovs"]) for row in results] == [(4, 0), (1, 0), (3, 1)]
    assert len(cli("score", zoo.path(family), "text.txt").out.splitlines()) == 3


@pytest.mark.parametrize("name", ["long.txt", "long.jsonl"])
def test_score_reads_a_long_line_in_parts_and_prints_it_whole(cli, zoo, name):
    lines = ["the bags", "  " + "those students opened théir books " * 100_000, "the minds"]
    written(lines if name == "long.txt" else [json.dumps({"text": line}) for line in lines], name)
    uncut = scoring.explain_lazily(zoo("ngram"), lines, "", eos=True, per_token=False)
    expected = [
        [f"{line.logprob:.4f}", str(line.tokens), text.strip()]
        for text, line in zip(lines, uncut, strict=True)
    ]

    printed = cli("score", zoo.path("ngram"), name).out

    assert [row.split("\t") for row in printed.splitlines()] == expected


def test_score_writes_a_zero_probability_as_valid_json(cli, zoo):
    model = zoo.path("ngram", smoothing="mle", order=1)

    (result,) = cli("score", model, written(["zebras"]), "--per-token", "--json").json

    assert result["logprob"] is None
    assert result["per_token"][0].items() >= {"surprisal_bits": None, "unknown": True}.items()


def test_score_answers_each_line_of_a_pipe_at_once_and_in_utf8(zoo, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    command = [sys.executable, "-m", "nextword_cli", "score", zoo.path("ngram")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, **pipes) as process:
        for line in ("课本", CONTEXT):
            process.stdin.write(f"{line}\n".encode())
            assert select.select([process.stdout], [], [], 60)[0]
            logprob, _, text = process.stdout.readline().decode().rstrip().split("\t")
            assert (float(logprob), text) == (pytest.approx(zoo("ngram").score(line), 1e-4), line)


def test_score_ranks_continuations(cli, zoo):
    file = written(["teachers", "minds", "books"])

    ranked = cli("score", zoo.path("ngram"), file, "--context", CONTEXT, "--rank", "--json").json

    assert [row["text"] for row in ranked] == ["books", "minds", "teachers"]
    assert ranked[0]["logprob"] == pytest.approx(zoo("ngram").score("books", CONTEXT, eos=False))


def test_the_weight_decides_between_the_recogniser_and_the_model(cli, zoo):
    good, bad = f"{CONTEXT} books.", "the students their opened books."
    file = written([f"a\t-1\t{bad}", "b -2.5 ", f"a\t-3\t{good}"], "nbest.tsv")

    def best(*options):
        lists = cli("score", zoo.path("ngram"), file, "--nbest", "--json", *options).json
        return [(row["id"], row["text"]) for row in lists]

    assert best() == [("a", good), ("b", "")]
    assert best("--weight", 0.01) == [("a", bad), ("b", "")]
    broken = written(["a -1 the", "", "the students"])
    assert "Line 3" in cli("score", zoo.path("ngram"), broken, "--nbest", status=2).err
    assert "--nbest" in cli("score", zoo.path("ngram"), file, "--weight", 2, status=2).err


@for_each_family
def test_suggest_and_generate_print_what_python_gives(cli, zoo, family):
    path, model = zoo.path(family), zoo(family)

    suggested = cli("suggest", path, CONTEXT, "--prefix", "b", "-k", 2, "--json").json
    generated = cli("generate", path, "--prompt", "the", "--seed", 5, "-n", 3, "--top-p", 0.9).out

    assert [(row["token"], row["probability"]) for row in suggested] == model.suggest(
        CONTEXT, 2, "b"
    )
    assert generated.splitlines() == model.generate_many(3, "the", seed=5, top_p=0.9)
    assert "n=0" in cli("generate", path, "-n", 0, status=2).err
