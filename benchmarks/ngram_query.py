"""Times queries of an n-gram model beside the `kenlm` module, in the same run.

    python benchmarks/ngram_query.py MODEL KENLM_BINARY TEST

ngram_build.py leaves both models. TEST is tokenised text, repeated up to 100,000 sentences.
"""

import argparse
import statistics
import time
from itertools import cycle, islice
from pathlib import Path

import kenlm
import numpy as np

import nextword


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("kenlm_binary")
    parser.add_argument("test", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    text = args.test.read_text().replace("<unk>", "<rare>")  # as ngram_build.py spells it
    lines = list(islice(cycle(filter(str.strip, text.split("\n"))), 100_000))
    ours, theirs = nextword.load(args.model), kenlm.Model(args.kenlm_binary)
    tokens = len(ours.codec.encode(lines).ids)
    ways = {
        "kenlm: a loop over Model.score": lambda: (
            np.log(10) * np.array([*map(theirs.score, lines)])
        ),
        "nextword: score(lines)": lambda: ours.score(lines),
        "nextword: score(line)": lambda: [ours.score(line) for line in lines],
        "nextword: score([line])": lambda: [ours.score([line])[0] for line in lines],
    }

    totals = {name: np.sum(way()) for name, way in ways.items()}  # this also loads the pages
    times = {name: [] for name in ways}
    for _ in range(args.runs):
        for name, way in ways.items():
            start = time.perf_counter()
            way()
            times[name].append(time.perf_counter() - start)
    peer = statistics.median(next(iter(times.values())))
    for name, seconds in ((name, statistics.median(each)) for name, each in times.items()):
        print(
            f"{name:<32}{tokens / seconds / 1e6:>6.2f}M tokens/s"
            f"{seconds / len(lines) * 1e6:>7.2f} µs a sentence{peer / seconds:>6.2f} times as fast"
            f"   perplexity {np.exp(-totals[name] / tokens):.2f}"
        )


if __name__ == "__main__":
    main()
