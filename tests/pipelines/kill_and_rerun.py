"""Run by test_faults.py: kills each stage at random moments, reruns it, and prints what happened.

Each run is a fork of this process, so that it pays for no imports.
"""

import json
import os
import random
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

from tqdm import tqdm

from batch_jobs import STAGES, commands, content, leftovers
from nextword.executor import RecordedCall
from nextword_cli.main import main

KILLS = 20


def log_tasks(run):
    def logged(call, numbered):
        with open("tasks.log", "a") as log:
            log.write(call.results.path(f"{numbered[0]}.json") + "\n")
        return run(call, numbered)

    return logged


def fork(words, kill_after=None):
    """The exit status, and the seconds taken."""
    start = time.perf_counter()
    if not (pid := os.fork()):
        os._exit(main(words))
    if kill_after is not None:
        time.sleep(kill_after)
        os.kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), time.perf_counter() - start


def trials():
    rng, seconds = random.Random(0), {}
    lines = commands("corpus.jsonl", "whole", "out")
    for words in commands("corpus.jsonl", "whole", "whole").values():
        assert main(words) == 0
    for stage in STAGES:
        seconds[stage] = fork(lines[stage])[1]
    for stage in STAGES * (KILLS // len(STAGES)):
        while True:
            shutil.rmtree("out", ignore_errors=True)
            if fork(lines[stage], rng.uniform(0, seconds[stage]))[0] == -signal.SIGKILL:
                break
            seconds[stage] *= 0.8  # it ended first, so the machine has sped up
        done = {str(path.absolute()) for path in Path("out").glob("**/done-*/*.json")}
        Path("tasks.log").write_text("")
        yield {
            "stage": stage,
            "status": fork(lines[stage])[0],
            "done": len(done),
            "redone": sorted(done & set(Path("tasks.log").read_text().splitlines())),
            "is_same": content(f"out/{stage}") == content(f"whole/{stage}"),
            "leftovers": leftovers(f"out/{stage}"),
        }


if __name__ == "__main__":
    tqdm.set_lock(threading.RLock())  # its own is shared between processes, and one dies holding it
    RecordedCall.__call__ = log_tasks(RecordedCall.__call__)
    Path(sys.argv[1]).write_text(json.dumps(list(trials())))
