"""Whole-process time to the validation perplexity that the plain loop has after some epochs.

    python benchmarks train_race DATASET --work DIR --minutes 1 1.5 [--epochs 6]

`nextword train` runs with its defaults under each budget. Both are scored as a stream.
"""

import argparse
import time

from neural.plain_loop import PlainRun
from neural.recipe_perplexity import train_and_score
from nextword.storage.dataset import Dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--work", required=True)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--minutes", nargs="+", required=True)
    args = parser.parse_args()
    began, run = time.perf_counter(), PlainRun(Dataset.open(args.dataset))
    for epoch in range(1, args.epochs + 1):
        for _ in range(run.loop.steps_per_epoch):
            run.step()
        seconds = time.perf_counter() - began
        print(f"plain loop, epoch {epoch}: {seconds:.0f} s, perplexity {run.best:.1f}", flush=True)
    for minutes in args.minutes:
        train_and_score(args.dataset, f"{args.work}/{minutes}", ["--max-minutes", minutes], "valid")


if __name__ == "__main__":
    main()
