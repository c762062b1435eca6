"""Checks that pyctcdecode decodes with an ARPA file, and that the model mends its errors.

    python benchmarks/ctc_decoding.py MODEL.arpa TEST

The acoustic scores are made up: TEST's letters, of which some lean towards a wrong one.
pyctcdecode needs NumPy 1, so run this in an environment with only pyctcdecode and kenlm.
"""

import argparse
import string
from itertools import islice

import numpy as np
from pyctcdecode import build_ctcdecoder

LABELS = ["", " ", *string.ascii_lowercase]


def blurred(line, rng):
    frames = np.full((2 * len(line), len(LABELS)), 1e-5)
    frames[1::2, 0] = 1
    for frame, letter in zip(frames[::2], line, strict=True):
        frame[LABELS.index(letter)] = 1
        if letter != " " and rng.random() < 0.05:
            frame[rng.integers(2, len(LABELS))] = 1.5
    return np.log(frames / frames.sum(axis=1, keepdims=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("arpa")
    parser.add_argument("test")
    args = parser.parse_args()
    with open(args.test) as text:
        spaced = (" ".join(line.split()) for line in text)
        lines = list(islice((line for line in spaced if line and set(line) <= set(LABELS)), 100))
    rng = np.random.default_rng(0)
    sounds = [blurred(line, rng) for line in lines]
    for model in (None, args.arpa):
        decoder = build_ctcdecoder(LABELS, model)
        right = sum(
            decoder.decode(sound) == line for sound, line in zip(sounds, lines, strict=True)
        )
        print(f"{model or 'no model'}: {right} of {len(lines)} sentences right")


if __name__ == "__main__":
    main()
