"""Trains with the `nextword train` command, times it whole, and scores one held-out split.

python benchmarks recipe_perplexity DATASET --out MODEL [--split test] [TRAIN OPTIONS...]
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

from measuring import NEXTWORD
from nextword.storage.dataset import Dataset


def train_and_score(dataset: str, out: str, options: list[str], split: str) -> None:
    if Path(out).exists():
        raise SystemExit(f"{out} exists, and earlier work there would not be timed; remove it.")
    began = time.perf_counter()
    subprocess.run([*NEXTWORD, "train", dataset, "--out", out, *options], check=True)
    print(f"{' '.join(options)}: {time.perf_counter() - began:.0f} s; on {split}:", flush=True)
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as text:
        text.writelines(f"{line}\n" for line in Dataset.open(dataset).held_out_lines(split))
        text.flush()
        scoring = ["--text", text.name, "--context", "stream", "--keep-empty-lines", "--json"]
        subprocess.run([*NEXTWORD, "eval", out, *scoring], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("dataset")
    parser.add_argument("--out", required=True)
    parser.add_argument("--split", choices=["valid", "test"], default="valid")
    args, options = parser.parse_known_args()
    train_and_score(args.dataset, args.out, options, args.split)


if __name__ == "__main__":
    main()
