"""The wide benchmark keeps up with the product."""

import os
import random
import time
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import pytest

from nextword.ngram.settings import SMOOTHERS
from nextword.text.settings import FORMATS
from nextword.text.tokenizers import BUILT_IN, TRAINED
from nextword_cli.main import COMMANDS, command_parser


@pytest.fixture
def everything(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return import_module("everything")


def test_the_cases_parse_and_cover_every_command_smoothing_tokenizer_and_format(everything):
    given = defaultdict(set)
    for case in (*everything.JOBS, *everything.QUERIES):
        if case.command and case.command != "--help":
            name, *words = case.words(dict.fromkeys(case.fields("command"), "1"))
            given["command"].add(name)
            for option, value in vars(command_parser(name).parse_intermixed_args(words)).items():
                given[option].add(str(value))

    models = import_module("wide.queries").MODELS.values()
    assert {case.name.rpartition(": ")[2] for case in everything.QUERIES} == set(models)
    assert given["command"] == set(COMMANDS)
    assert given["smoothing"] == set(SMOOTHERS)
    assert given["format"] == set(FORMATS)
    assert given["tokenizer"] >= {*BUILT_IN, *TRAINED, "jieba", "icu"}


@pytest.fixture
def run(everything, monkeypatch):
    rng = random.Random(0)
    text = "".join(" ".join(rng.choices("abcdefg", k=6)) + "\n" for _ in range(50))
    os.mkdir("manuals")
    for name in ("manuals/train.txt", "manuals/test.txt", "chinese.txt"):
        Path(name).write_text(text)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")  # so that it is restored
    words = ["--corpora", ".", "--work", "work", "--size", "tiny", "--through", "python"]
    return lambda *options: everything.main([*words, *options])


def rows_of(table):
    cells = ([cell.strip() for cell in line.split("|")] for line in table.splitlines())
    return {row[1]: row[2:-1] for row in cells if row[1:]}


def test_a_failing_case_is_reported_and_the_next_still_runs(everything, run, monkeypatch, capfd):
    broken = import_module("wide").Case("broken", python=lambda _: 1 / 0)
    monkeypatch.setattr(everything, "JOBS", [broken, *everything.JOBS])

    status = run("--only", "broken|katz|^score: 5-gram")

    out, err = capfd.readouterr()
    summary, whole = rows_of(out), rows_of(Path("work/all.md").read_text())
    assert status == 1
    assert "broken (python, tiny) failed: ZeroDivisionError" in err
    assert summary["broken"][0] == whole["broken"][0] == "failed"
    assert summary["`ngram`"] == ["1", whole["ngram: counts to katz"][0], "ngram: counts to katz"]
    items, milliseconds = (float(cell.replace(",", "")) for cell in whole["score: 5-gram"][:2])
    each = float(summary["score"][0].replace(",", ""))
    assert items == 40 and each == pytest.approx(1e3 * milliseconds / items, rel=0.15)


def test_a_run_stops_at_its_time_and_goes_on_from_there(everything, run, monkeypatch, capfd):
    waits, calls = {"first": 0, "second": 60, "third": 0}, []

    def case(name):
        return import_module("wide").Case(
            name, python=lambda _: (calls.append(name), time.sleep(waits[name]))
        )

    def run_for(seconds, *options):
        monkeypatch.setattr(time, "monotonic", lambda: seconds if len(calls) == 2 else 0)
        return run(*options), capfd.readouterr().out

    monkeypatch.setattr(everything, "JOBS", list(map(case, waits)))
    monkeypatch.setattr(everything, "QUERIES", [])
    status, out = run_for(60, "--minutes", "1", "--limit", "0.5")
    assert status == 0 and "2 of 3 figures are still to be timed" in out
    assert "second" not in rows_of(out) and "first" in rows_of(out)

    status, out = run_for(0, "--resume", "--limit", "0.5")
    assert calls == ["first", "second", "second", "third"]
    assert status == 1 and rows_of(out)["second"] == ["failed"] and "first" in rows_of(out)
