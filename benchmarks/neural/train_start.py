"""Seconds from calling `train` to the end of its first step, for datasets of several sizes.

    python benchmarks train_start DATASET... [--pinned FILE] [--runs 5]

A dataset may be in an object store. Every run has an empty download cache, and the same model and
batch. The libraries and kernels are loaded beforehand, which takes as long for any dataset.
"""

import argparse
import os
import tempfile
import time
from contextlib import redirect_stderr, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np

from measuring import read_lines
from nextword.storage.dataset import Dataset
from nextword_training.settings import TrainSettings
from nextword_training.step import Step
from nextword_training.train import train

# With 63 lanes, no two read the same text, also in a corpus that was given ten times over.
SHAPE = ("hidden_dim=128", "batch_size=63", "bptt_steps=32")


def first_step(dataset: str, **options) -> tuple[float, float, float]:
    """Return the seconds on the clock and of the processor, and the MB left in the cache."""
    take_step, ends = Step.__call__, []

    def step_and_stop(*arguments):
        take_step(*arguments)
        ends.append((time.perf_counter(), time.process_time()))
        raise InterruptedError

    with tempfile.TemporaryDirectory() as work, patch.object(Step, "__call__", step_and_stop):
        os.environ["XDG_CACHE_HOME"] = f"{work}/cache"
        settings = TrainSettings(set=SHAPE, vocab_size=10_000, devices=1)
        began = time.perf_counter(), time.process_time()
        with suppress(InterruptedError), open(os.devnull, "w") as quiet, redirect_stderr(quiet):
            train(dataset, f"{work}/model", settings, **options)
        cached = sum(file.stat().st_size for file in Path(work, "cache").rglob("*"))
    return *np.subtract(ends[0], began), cached / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--pinned", help="leave this file's lines out")
    parser.add_argument("--runs", type=int, default=5, help="for the median")
    args = parser.parse_args()
    options = {}
    if args.pinned:
        from nextword.storage.decontaminate import LeftOut

        options = {"left_out": LeftOut([read_lines(args.pinned)])}
    first_step(args.datasets[0], **options)
    runs = [[first_step(each, **options) for each in args.datasets] for _ in range(args.runs)]
    print(f"{'tokens':>14}{'words':>11}{'seconds':>9}{'CPU':>7}{'MB fetched':>12}")
    for place, (seconds, cpu, size) in zip(args.datasets, np.median(runs, axis=0), strict=True):
        dataset = Dataset.open(place)
        sizes = f"{dataset.tokens('train'):>14,}{len(dataset.codec.vocabulary):>11,}"
        print(f"{sizes}{seconds:>9.2f}{cpu:>7.2f}{size:>12.0f}  {place}")


if __name__ == "__main__":
    main()
