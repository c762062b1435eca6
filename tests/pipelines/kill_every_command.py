"""Kills each command that writes while it replaces an older output, and checks the result.

    python kill_every_command.py KILLS_PER_COMMAND      (in an empty folder)

After a kill the output must be the old one or the new one, whole. After a rerun it must be the new
one, with no scratch files. Each run is a fork of this process, so that it pays for no imports.
"""

import gc
import json
import os
import random
import re
import shutil
import signal
import sys
import threading
from pathlib import Path

from kill_and_rerun import fork
from tqdm import tqdm

import nextword
from batch_jobs import content, leftovers, write_corpus
from nextword.registry.store import connect
from nextword.storage.manifest import fingerprint_of
from nextword_cli.main import main
from registry_support import TINY_LSTM, aliases

TRAINING = " ".join(TINY_LSTM) + " --checkpoint-seconds 0.01 --restart"
SELECTS = ("in-domain", "general")  # the models that `select` keeps in its output
TRACKED = ("train", "run", "register", "promote", "rollback")  # these open MLflow's database
LINES = ["w1 w2 w3", "W1, w7"]
# Each writes to `out`; the first choice in braces makes the old output, and the second the new.
COMMANDS = [
    "prepare {a|b}.jsonl --dedupe --out out/x",
    "count data --order {2|3} --out out/x",
    "ngram {a|b}.jsonl --order 3 --out out/x",
    "ngram a.jsonl --order 3 --tokenizer {char|word} --out out/x.arpa",
    "mix ngram ngram2 --weights {0.5,0.5|0.2,0.8} --out out/x",
    "mix ngram lstm --weights {0.5,0.5|0.2,0.8} --out out/x",
    "prune ngram --max-ngrams {1000|2000} --out out/x",
    "convert {ngram2|ngram} out/x --quantize",
    "convert {ngram2|ngram} out/x.arpa.gz",
    "convert {ngram2|ngram} out/x",
    "convert {counts2|counts} out/x.txt",
    "convert {counts2|counts} out/x.parquet",
    "convert lstm out/x.onnx --form {offline|streaming}",
    "filter ngram a.jsonl --percentiles 0,{30|60} --out out/x",
    "select b.jsonl a.jsonl --percentiles 0,{30|60} --out out/x",
    "block ngram {w1|w2}.txt --out out/x",
    f"train data --seed {{1|2}} --out out/x {TRAINING}",
    f"run b.jsonl --order {{2|3}} --out out/run {TRAINING}",
    "diagnose lstm --text b.jsonl --distance {3|5} --out out/chart",
    "register {ngram2|ngram} --name n",
    "{register ngram2 --name n;register ngram --name n|promote n --force}",
    "{register ngram2 --name n;register ngram --name n;promote n --force|rollback n}",
]


def observe():
    """Return what a user can read, as parts that must each be old or new."""
    if Path("out/run").exists():
        return [content(f"out/run/{name}") for name in ("counts", "ngram", "lstm", "mixture")]
    if Path("out/x").exists():
        return [content("out/x")]
    if arpa := [*Path("out").glob("x.arpa"), *Path("out").glob("x.arpa.gz")]:
        return [nextword.load(arpa[0]).score(LINES).tolist()]
    if files := [*Path("out").glob("x.*"), *Path("out").glob("chart/gradient*")]:
        return [path.read_bytes() for path in sorted(files)]
    held = sorted(aliases("n"))
    return [nextword.load("models:/n@champion").score(LINES).tolist(), held]


def in_child(function):
    """MLflow keeps its database open, so this process never touches the one in `out`."""
    read, write = os.pipe()
    if not (pid := os.fork()):
        try:
            os.write(
                write, json.dumps([fingerprint_of(repr(part)) for part in function()]).encode()
            )
        finally:
            os._exit(0)
    os.close(write), os.waitpid(pid, 0)
    with open(read) as pipe:
        return json.loads(pipe.read() or '["unreadable"]')


def restore(folder):
    shutil.rmtree("out", ignore_errors=True)
    shutil.copytree(folder, "out")


def scratch_files():
    found = [
        str(path)
        for pattern in ("**/*.partial*", "**/work-*", ".*.model")
        for path in Path("out").glob(pattern)
    ]
    if not Path("out/x").exists() or Path("out/x/log").exists():
        return found
    models = [path for path in map(Path("out/x").resolve().joinpath, SELECTS) if path.exists()]
    others = [file for file in leftovers("out/x") if not set(models) & set(Path(file).parents)]
    return found + others + [file for model in models for file in leftovers(model)]


def kill(command, kills, rng):
    before, choices, after = re.split("[{}]", command)
    olds, new = ((before + choice + after) for choice in choices.split("|"))
    is_tracked = new.split()[0] in TRACKED
    restore("tracked" if is_tracked else "empty")
    for words in map(str.split, olds.split(";")):
        # What this process has run, its forks need not load.
        assert (fork(words)[0] if is_tracked else main(words)) == 0, words
    old = in_child(observe)
    shutil.rmtree("old", ignore_errors=True), shutil.copytree("out", "old")
    status, seconds = fork(new.split())
    assert status == 0 and (expected := in_child(observe)) != old, command
    while kills:
        restore("old")
        if fork(new.split(), rng.uniform(0, seconds))[0] != -signal.SIGKILL:
            seconds *= 0.9  # it ended first
            continue
        kills, found = kills - 1, in_child(observe)
        assert all(part in pair for part, *pair in zip(found, old, expected, strict=True)), command
        if found[0] == old[0] or new.split()[0] not in ("promote", "rollback"):
            assert fork(new.split())[0] == 0, command
            assert in_child(observe) == expected, command
            assert not (left := scratch_files()), (command, left)
        if new.startswith("promote"):
            assert fork(["rollback", "n"])[0] == 0 and in_child(observe)[0] == old[0]
        print("survived:", new, flush=True)


if __name__ == "__main__":
    tqdm.set_lock(threading.RLock())  # its own is shared between processes, and one dies holding it
    write_corpus("a.jsonl", 3000), write_corpus("b.jsonl", 600)
    Path("w1.txt").write_text("w1"), Path("w2.txt").write_text("w2")
    for words in (
        "prepare a.jsonl --out data",
        "count data --order 3 --out counts",
        "count data --order 2 --out counts2",
        "ngram counts --out ngram",
        "ngram counts2 --smoothing katz --min-counts 1,9 --out ngram2",
        "prune ngram --max-ngrams 900 --out warm.arpa",
        "convert warm.arpa warm --quantize",
    ):
        assert main(words.split()) == 0
    nextword.load("warm.arpa").score(LINES)
    os.mkdir("empty"), os.mkdir("tracked")
    with connect():  # ./mlflow.db, which only this process uses
        shutil.copy("mlflow.db", "tracked")
    assert main(f"train data --out lstm --name warm {TRAINING}".split()) == 0
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{os.getcwd()}/out/mlflow.db"
    for command in COMMANDS:
        gc.freeze()  # or each fork would copy the pages that its collections touch
        kill(command, int(sys.argv[1]), random.Random(command))
