"""What the benchmarks share: clocks, peak memory, a server to ask, and queries to ask it."""

import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

NEXTWORD = [sys.executable, "-m", "nextword_cli"]
K = 10  # suggestions asked for


class Measured(NamedTuple):
    seconds: float
    peak_gb: float  # resident, and not a mapped file


def cpu_clock():
    """The processor time of this process and its children, which other work disturbs little."""
    running = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    return time.process_time() + sum(os.times()[2:4]) + running


def timed(call, *arguments, clock=time.perf_counter):
    start = clock()
    call(*arguments)
    return clock() - start


def time_each(call, argument_lists):
    return np.array([timed(call, *arguments) for arguments in argument_lists])


def time_in_turns(calls, runs):
    """Each call's median seconds. They alternate, so that a drifting machine favours none."""
    return np.median([[timed(call) for call in calls] for _ in range(runs)], axis=0)


def report_latency(label, seconds):
    median, tail = 1e6 * np.percentile(seconds, [50, 99])
    print(f"{label:<44}median {median:>10,.0f} µs   99th percentile {tail:>10,.0f} µs")


def memory_gb(process):
    memory = process.memory_info()
    return (memory.rss - memory.shared) / 1e9


@contextmanager
def sampling_memory(process):
    """A list that gains the process's memory every 10 ms."""
    samples, done = [0.0], threading.Event()

    def sample():
        with suppress(psutil.Error):
            while samples.append(memory_gb(process)) or not done.wait(0.01):
                pass

    (sampler := threading.Thread(target=sample)).start()
    try:
        yield samples
    finally:
        done.set()
        sampler.join()


def run_process(command, stdin=os.devnull, clock=time.perf_counter):
    with open(stdin, "rb") as source, tempfile.TemporaryFile() as log:
        start = clock()
        words = list(map(str, command))
        process = psutil.Popen(words, stdin=source, stdout=subprocess.DEVNULL, stderr=log)
        try:
            with sampling_memory(process) as samples:
                status, seconds = process.communicate() and process.returncode, clock() - start
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()  # if the wait was interrupted
        if status:
            log.seek(0)
            raise RuntimeError(f"{' '.join(words)}: {log.read().decode(errors='replace')[-2000:]}")
    return Measured(seconds, max(samples))


def measure(command, output, runs=1):
    """The median time and the peak memory of a command that makes `output` afresh."""
    results = []
    for _ in range(runs):
        remove(output)
        os.sync()  # so that no run pays for writing back the files of the one before
        results.append(run_process(command))
    times, peaks = zip(*results, strict=True)
    return Measured(statistics.median(times), max(peaks))


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


@contextmanager
def serving(*arguments):
    """Runs `nextword serve` on a free port of the loopback address: (the port, the process)."""
    command = [*NEXTWORD, "serve", *map(str, arguments), "--port", "0"]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = ""
            while not (address := re.search(r"127\.0\.0\.1:(\d+)", said)):
                if not (line := server.stderr.readline()):
                    raise RuntimeError(said)
                said += line
            yield int(address[1]), server
        finally:
            with suppress(psutil.NoSuchProcess):
                server.terminate()


def read_lines(path):
    """The lines of a tokenised text, as KenLM can take them: `<unk>` becomes a plain word."""
    text = Path(path).read_text(encoding="utf-8").replace("<unk>", "<rare>")
    return text.removesuffix("\n").split("\n")


def queries(lines, count):
    """(context, prefix) pairs: a sentence up to a random word, and 1 to 3 letters of that word."""
    rng = random.Random(0)
    for line in rng.choices([line for line in lines if line.strip()], k=count):
        words = line.split()
        place = rng.randrange(len(words))
        yield " ".join(words[:place]), words[place][: rng.randint(1, 3)]
