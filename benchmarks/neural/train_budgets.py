"""Held-out perplexity after the same minutes: the plain loop, and `nextword train`'s defaults.

    python benchmarks train_budgets DATASET --work DIR [--minutes 2 10] [--only plain|nextword]

Our minutes are the whole command's. The plain loop is charged only for its processor time per
thread, and neither for starting nor for its last validation. Both are scored as a stream.
"""

import argparse
import time

import torch

from neural.plain_loop import PlainRun
from neural.recipe_perplexity import train_and_score
from nextword.storage.dataset import Dataset


def plain_budgets(dataset: Dataset, budgets: list[float]) -> None:
    run, spent = PlainRun(dataset), 0.0
    for minutes in sorted(budgets):
        while spent < 60 * minutes:
            began = time.process_time()
            run.step()
            spent += (time.process_time() - began) / torch.get_num_threads()
        run.validate()
        print(
            f"plain loop, {minutes:g} minutes: {run.loop.steps / run.loop.steps_per_epoch:.2f} "
            f"epochs, valid {run.best:.2f}, test {run.best_loop.perplexity(run.ids['test']):.2f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--work", required=True)
    parser.add_argument("--minutes", nargs="+", type=float, default=[2, 10])
    parser.add_argument("--only", choices=["plain", "nextword"])
    args = parser.parse_args()
    if args.only != "nextword":
        plain_budgets(Dataset.open(args.dataset), args.minutes)
    for minutes in args.minutes if args.only != "plain" else []:
        options = ["--max-minutes", f"{minutes:g}"]
        train_and_score(args.dataset, f"{args.work}/{minutes:g}", options, "test")


if __name__ == "__main__":
    main()
