"""Times each batch job with more and more workers, and finds what keeps it from scaling.

    python benchmarks/scaling.py TRAIN --work DIR [--workers 1,2,16] [--only 'ngram|prune']

TRAIN is tokenised text. Jobs are called in this process after a small run of each, so the times
leave out start-up. Two cores hide most of what holds back sixteen, so it also reports:

serial     the share of the one-worker CPU time that the driver's own thread spends
GIL        the share of it in which a task holds the GIL, if py-spy is on the PATH
waits      how often a thread went to sleep, mostly for the GIL, in a run with the most workers
"""

import argparse
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from functools import cache
from itertools import islice
from pathlib import Path

import nextword
from measuring import read_lines, remove, timed

SAMPLES_PER_SECOND = 400
DOCUMENT_LINES = 20
WHITESPACE = {"tokenizer": "whitespace"}


class Inputs:
    """What the jobs start from. Each is made when first needed, and kept for later runs."""

    def __init__(self, train, work):
        self.train, self.work = train, work
        work.mkdir(parents=True, exist_ok=True)

    def __getitem__(self, name):
        if not (path := self.work / name).exists():
            self._makers()[name](path)
        return path

    def _makers(self):
        return {
            "dataset": lambda out: nextword.prepare(self.train, out, hold_out="none", **WHITESPACE),
            "model": lambda out: nextword.build_ngram(self["dataset"], out),
            "other": lambda out: nextword.build_ngram(self["dataset"], out, order=3),
            "model.arpa": lambda out: nextword.convert(self["model"], out),
            "crawl.jsonl": self._write_documents,
        }

    def _write_documents(self, out):
        with open(self.train, encoding="utf-8") as text, open(out, "w", encoding="utf-8") as rows:
            while lines := list(islice(text, DOCUMENT_LINES)):
                print(json.dumps({"text": "".join(lines)}), file=rows)


def jobs(x):
    """Return, by name, a function that gives a job's function, its sources and its settings."""

    def pruning():
        ngrams = sum(nextword.load(x["model"]).stored.manifest.info["ngrams"])
        return nextword.prune, [x["model"]], {"max_ngrams": ngrams // 10}

    return {
        "prepare": lambda: (nextword.prepare, [x.train], {}),
        "prepare JSON Lines": lambda: (nextword.prepare, [x["crawl.jsonl"]], {}),
        "count": lambda: (nextword.count, [x["dataset"]], {}),
        "ngram": lambda: (nextword.build_ngram, [x.train], WHITESPACE),
        "filter one file": lambda: (nextword.filter_corpus, [x["model"], x.train], {}),
        "filter JSON Lines": lambda: (nextword.filter_corpus, [x["model"], x["crawl.jsonl"]], {}),
        "prune": pruning,
        "mix": lambda: (nextword.mix, [[x["model"], x["other"]]], {"weights": [0.5, 0.5]}),
        "quantise": lambda: (nextword.convert, [x["model"]], {"quantize": True}),
        "to ARPA": lambda: (nextword.convert, [x["model"]], {}),
        "from ARPA": lambda: (nextword.convert, [x["model.arpa"]], {}),
    }


def runner(name, inputs):
    """Return a function that runs the job afresh: its seconds, CPU, driver's CPU and waits."""
    function, sources, settings = jobs(inputs)[name]()
    out = inputs.work / ("out.arpa" if name == "to ARPA" else "out")

    def waits():
        return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw

    def run(workers):
        remove(out)
        os.sync()
        clocks = (time.perf_counter, time.process_time, time.thread_time, waits)
        before = [clock() for clock in clocks]
        function(*sources, out, workers=workers, **settings)
        return [clock() - start for clock, start in zip(clocks, before, strict=True)]

    return run


@contextmanager
def sampling_gil(stacks):
    """Have py-spy write to `stacks` where this process holds the GIL."""
    options = f"--gil --threads --nonblocking --format raw --rate {SAMPLES_PER_SECOND}".split()
    command = ["py-spy", "record", *options, "--pid", str(os.getpid()), "--output", stacks]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as spy:
        spy.stdout.readline()  # it has attached
        try:
            yield
        finally:
            spy.send_signal(signal.SIGINT)
            spy.communicate()


def gil_share(run, stacks):
    with sampling_gil(stacks):
        cpu_seconds = run(1)[1]
    of_tasks = (line for line in stacks.read_text().splitlines() if "MainThread" not in line)
    return sum(int(line.split()[-1]) for line in of_tasks) / SAMPLES_PER_SECOND / cpu_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--workers", default=f"1,{len(os.sched_getaffinity(0))}")
    parser.add_argument("--only", default="", help="a regular expression for the jobs' names")
    parser.add_argument("--runs", type=int, default=3, help="of which the quickest counts")
    given = parser.parse_args()
    counts = list(map(int, given.workers.split(",")))
    large, small = Inputs(given.train, given.work), Inputs(None, given.work / "small")
    small.train = small.work / "text.txt"
    with open(given.train, "rb") as text:
        small.train.write_bytes(b"".join(text.readlines(4 << 20)))

    @cache
    def scoring_seconds():
        model, lines = nextword.load(large["model"]), read_lines(given.train)
        return min(timed(model.score, lines) for _ in range(given.runs + 1))

    columns = ["Job", *(f"{n} (s)" for n in counts), "Speed-up", "Serial", "GIL", "Waits", ""]
    print(f"| {' | '.join(columns)} |\n{'| --- ' * len(columns)}|")
    for name in filter(re.compile(given.only).search, jobs(large)):
        runner(name, small)(counts[-1])
        run = runner(name, large)
        rounds = [[run(count) for count in counts] for _ in range(given.runs)]
        best = [min(each) for each in zip(*rounds, strict=True)]
        (first, cpu, driver, _), (last, *_, waits) = best[0], best[-1]
        gil = shutil.which("py-spy") and gil_share(run, given.work / f"gil {name}.txt")
        cells = [name, *(f"{each[0]:.2f}" for each in best), f"{first / last:.2f}"]
        cells += [f"{driver / cpu:.1%}", "" if gil is None else f"{gil:.1%}", f"{waits:,}"]
        cells += [f"{scoring_seconds() / last:.0%} of `score`'s rate" if "filter" in name else ""]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
