"""Fuzzes the reader. Run as a script, it tries more files: `python FILE FIRST_SEED COUNT`."""

import os
import random
import struct
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import nextword
import nextword.kenlm
from kenlm_files import FILES, FORMS, LINES
from nextword import UserError

EDGES = [0, 1, 2, 19, 20, 255, 2**24, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**48, 2**63, 2**64 - 1]
FLOATS = [float("nan"), float("inf"), float("-inf"), 3e38, -3e38, 1e4, 1e-45, -0.0]


def damage(content, rng):
    """Change a few places, often in the header's fields, whose meaning reaches furthest."""
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 1, 2, 8])):
        at = rng.randrange(88, 160 if rng.random() < 0.2 else len(content))
        size = rng.choice([1, 4, 8, 64, 1000])
        old, new = rng.choice(
            [
                (slice(at, at + 1), bytes([content[at] ^ 1 << rng.randrange(8)])),
                (slice(at, at + 1), bytes([content[at] + rng.choice([1, -1]) & 255])),
                (slice(at & ~3, (at & ~3) + 8), struct.pack("<Q", rng.choice(EDGES))),
                (slice(at & ~3, (at & ~3) + 4), struct.pack("<f", rng.choice(FLOATS))),
                (slice(at, at + size), rng.choice([bytes(size), b"\xff" * size])),
                (slice(at, at + size), rng.randbytes(size)),
                (slice(at, at + size), content[rng.randrange(len(content)) :][:size]),
            ]
        )
        content[old] = new
    return content


def use(file):
    model, adapter = nextword.load(file), nextword.kenlm.Model(file)
    assert np.isfinite(model.score(LINES)).all()
    for line in LINES[-8:]:
        assert np.isfinite([adapter.score(line), *next(adapter.full_scores(line))]).all()
    if model.vocabulary.has_spellings:
        assert not np.isnan(model.distribution("w0 w1")).any()
        model.suggest("w0", 3)
        model.generate("w0", seed=0, max_tokens=4)
        nextword.convert(model, f"{file}.bin")
        assert np.isfinite(nextword.load(f"{file}.bin").score(LINES)).all()


def fuzz(first_seed, count):
    outcomes = Counter()
    for seed in range(first_seed, first_seed + count):
        print("seed", seed, file=sys.stderr)
        content = (FILES / f"{FORMS[seed % len(FORMS)]}.bin").read_bytes()
        with tempfile.TemporaryDirectory() as folder:
            Path(file := f"{folder}/lm").write_bytes(damage(content, random.Random(seed)))
            try:
                use(file)
                outcomes["used"] += 1
            except UserError:
                outcomes["refused"] += 1
    print(outcomes["used"], outcomes["refused"])


def test_a_damaged_file_is_refused_or_gives_finite_scores_and_never_crashes():
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run([sys.executable, __file__, "0", "360"], capture_output=True, env=env)

    assert run.returncode == 0, run.stderr.decode()[-3000:]
    assert min(map(int, run.stdout.split())) > 30


if __name__ == "__main__":
    warnings.simplefilter("error", RuntimeWarning)
    fuzz(*map(int, sys.argv[1:]))
