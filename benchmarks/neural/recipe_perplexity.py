"""Trains with the `nextword train` command, times it whole, and scores one held-out split.

python benchmarks recipe_perplexity DATASET --out MODEL [--split test] [--adapt HOW] [TRAIN OPTIONS]
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

from measuring import NEXTWORD
from nextword.storage.dataset import Dataset


def train_and_score(dataset: str, out: str, options: list[str], split: str, adapt=()) -> None:
    """Also score with each way to adapt in `adapt`, tuned on the validation text for a test."""
    if Path(out).exists():
        raise SystemExit(f"{out} exists, and earlier work there would not be timed; remove it.")
    began = time.perf_counter()
    subprocess.run([*NEXTWORD, "train", dataset, "--out", out, *options], check=True)
    print(f"{' '.join(options)}: {time.perf_counter() - began:.0f} s; on {split}:", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        texts = {name: Path(folder, f"{name}.txt") for name in (split, "valid")}
        for name, text in texts.items():
            lines = Dataset.open(dataset).held_out_lines(name)
            text.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        scoring = ["--text", texts[split], "--context", "stream", "--keep-empty-lines", "--json"]
        subprocess.run([*NEXTWORD, "eval", out, *scoring], check=True)
        for method in adapt:
            print(f"with --adapt {method}:", flush=True)
            adapting = ["--adapt", method, *["--tune", texts["valid"]] * (split != "valid")]
            subprocess.run([*NEXTWORD, "eval", out, *scoring, *adapting], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("dataset")
    parser.add_argument("--out", required=True)
    parser.add_argument("--split", choices=["valid", "test"], default="valid")
    parser.add_argument("--adapt", choices=["cache", "dynamic"], action="append", default=[])
    args, options = parser.parse_known_args()
    train_and_score(args.dataset, args.out, options, args.split, args.adapt)


if __name__ == "__main__":
    main()
