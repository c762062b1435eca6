"""Trains with the `nextword train` command, times it whole, and scores one held-out split.

python benchmarks/recipe_perplexity.py DATASET --out MODEL [--split test] [TRAIN OPTIONS...]
"""

import argparse
import subprocess
import sys
import tempfile
import time

from nextword.storage.dataset import Dataset

NEXTWORD = [sys.executable, "-m", "nextword_cli"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("dataset")
    parser.add_argument("--out", required=True)
    parser.add_argument("--split", choices=["valid", "test"], default="valid")
    args, options = parser.parse_known_args()
    began = time.perf_counter()
    subprocess.run([*NEXTWORD, "train", args.dataset, "--out", args.out, *options], check=True)
    print(f"{' '.join(options)}: {time.perf_counter() - began:.0f} s; on {args.split}:", flush=True)
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as text:
        text.writelines(
            f"{line}\n" for line in Dataset.open(args.dataset).held_out_lines(args.split)
        )
        text.flush()
        scoring = ["--text", text.name, "--context", "stream", "--keep-empty-lines", "--json"]
        subprocess.run([*NEXTWORD, "eval", args.out, *scoring], check=True)


if __name__ == "__main__":
    main()
