"""Bits per byte of n-gram models on scripts without spaces, by tokenizer and amount of text."""

import argparse
import io
import random
import tempfile
from contextlib import redirect_stderr
from pathlib import Path

import nextword

TOKENIZERS = ["word", "char", "icu", "word@1"]


def bits_per_byte(train, test, tokenizer, order):
    with tempfile.TemporaryDirectory() as folder, redirect_stderr(io.StringIO()):
        Path(folder, "train.txt").write_text("".join(train), encoding="utf-8")
        settings = {"tokenizer": tokenizer, "order": order, "format": "text"}
        model = nextword.build_ngram(f"{folder}/train.txt", f"{folder}/model", **settings)
        return nextword.evaluate(model, test, format="text").bits_per_byte


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the corpus `unspaced` of corpora.py")
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    parser.add_argument("--order", type=int, default=5)
    args = parser.parse_args()
    print(f"| Text | Training MB | {' | '.join(TOKENIZERS)} |\n{'| --- ' * (len(TOKENIZERS) + 2)}|")
    for path in sorted(args.folder.glob("*-train.txt")):
        language = path.name.removesuffix("-train.txt")
        with open(path, encoding="utf-8") as file:
            lines = list(file)
        random.Random(0).shuffle(lines)
        test = args.folder / f"{language}-{args.split}.txt"
        for train in (lines, lines[: len(lines) // 10]):
            figures = [f"{bits_per_byte(train, test, name, args.order):.3f}" for name in TOKENIZERS]
            size = len("".join(train).encode()) / 1e6
            print(f"| {language} | {size:.2f} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
