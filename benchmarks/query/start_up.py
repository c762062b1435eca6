"""Sets models side by side: size, perplexity, the time of one command, and that of a keystroke.

    python benchmarks start_up TEST MODEL...

It is meant for a neural model, its 8-bit copy and an n-gram model. The command is a whole process
of `nextword suggest`. Times are the processor's.
"""

import argparse
from pathlib import Path

import numpy as np

import nextword
from measuring import NEXTWORD, K, cpu_clock, read_lines, run_process, timed
from nextword.suggestion import complete


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("test", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    lines = read_lines(args.test)
    typed = [line[:end] for line in lines[:10] for end in range(len(line))]
    commands = [[*NEXTWORD, "suggest", path, "the"] for path in args.models]
    runs = [[run_process(own, clock=cpu_clock) for own in commands] for _ in range(args.runs + 1)]
    print("| Model | Size | Perplexity | Command | Its memory | Keystroke |\n" + "| --- " * 6 + "|")
    for path, (seconds, gb) in zip(args.models, np.median(runs[1:], axis=0), strict=True):
        model = nextword.load(path)
        perplexity = nextword.evaluate(model, args.test).perplexity
        complete(model, "a", K)  # loads the kernels
        keys = timed(lambda m: [complete(m, text, K) for text in typed], model, clock=cpu_clock)
        print(
            f"| {path.name} | {model.stored.size_bytes / 1e6:.2f} MB | {perplexity:.2f} "
            f"| {seconds:.2f} s | {1e3 * gb:.0f} MB | {1e3 * keys / len(typed):.2f} ms |"
        )


if __name__ == "__main__":
    main()
