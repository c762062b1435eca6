"""Whole-process time to the validation perplexity that the plain loop has after some epochs.

    python benchmarks/train_race.py DATASET --work DIR --minutes 1.4 1.7 [--epochs 6]

The plain loop is a tied 2×200 LSTM with dropout 0.2 that quarters its rate when validation worsens.
`nextword train` then runs with its defaults under each budget. Both are scored as a stream.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

from nextword.storage.dataset import Dataset
from plain_loop import PlainLoop


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--work", required=True)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--minutes", nargs="+", required=True)
    args = parser.parse_args()
    began, dataset = time.perf_counter(), Dataset.open(args.dataset)
    train, valid = (
        torch.from_numpy(np.concatenate(dataset.shards(split)).astype(np.int64))
        for split in ("train", "valid")
    )
    torch.manual_seed(0)
    loop, best = PlainLoop(train, len(dataset.codec.vocabulary), 200, 20, 35, 0.2), float("inf")
    for epoch in range(1, args.epochs + 1):
        for _ in range(loop.steps_per_epoch):
            loop.step()
        perplexity = loop.perplexity(valid)
        if perplexity > best:
            loop.optimizer.param_groups[0]["lr"] /= 4
        best = min(best, perplexity)
        seconds = time.perf_counter() - began
        print(
            f"plain loop, epoch {epoch}: {seconds:.0f} s, perplexity {perplexity:.1f}", flush=True
        )
    script = Path(__file__).with_name("recipe_perplexity.py")
    for minutes in args.minutes:
        options = ["--out", f"{args.work}/{minutes}", "--max-minutes", minutes]
        subprocess.run([sys.executable, script, args.dataset, *options], check=True)


if __name__ == "__main__":
    main()
