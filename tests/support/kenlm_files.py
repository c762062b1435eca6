"""The files that KenLM wrote for the tests, and its module as an oracle."""

import math
from pathlib import Path

import numpy as np
import pytest

from ngram_oracle import random_lines

FILES = Path(__file__).parents[1] / "formats/kenlm"
FORMS = sorted(file.stem for file in FILES.glob("*.bin"))
LINES = [
    *random_lines(0, lines=30, words=14),
    *random_lines(1, lines=30, words=16),
    *["", "w0 é 语言 w1", "a-word-of-more-than-sixteen-bytes w0", "w0 <unk> w1"],
]


def assert_scores_as_kenlm(model, file, lines=LINES, tolerance=2e-5):
    """Compare each token's score, and the order of the n-gram that gave it."""
    theirs = pytest.importorskip("kenlm").Model(str(file))
    log10s, orders, _ = zip(*(x for line in lines for x in theirs.full_scores(line)), strict=True)
    encoded = model.codec.encode(lines)
    logprobs, matched = model.score_with_orders(encoded.ids, encoded.offsets)
    np.testing.assert_allclose(logprobs / math.log(10), log10s, atol=tolerance)
    assert tuple(matched) == orders
