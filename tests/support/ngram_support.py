"""Small datasets, count tables and models, built by the real pipelines on one thread."""

from pathlib import Path

import numpy as np

from nextword.executor import ThreadExecutor
from nextword.ngram.settings import CountSettings, NgramSettings
from nextword_pipelines.count import count
from nextword_pipelines.ngram import build_ngram
from nextword_pipelines.prepare import PrepareSettings, prepare

ONE_THREAD = ThreadExecutor(1)


def write_lines(path, lines):
    Path(path).write_text("".join(f"{line}\n" for line in lines))
    return path


def make_dataset(lines, out, **settings):
    settings = PrepareSettings(**{"tokenizer": "whitespace", "hold_out": "none", **settings})
    return prepare(write_lines(f"{out}.txt", lines), out, settings, executor=ONE_THREAD)


def make_counts(sources, out, **settings):
    return count(sources, out, CountSettings(**settings), executor=ONE_THREAD)


def make_model(sources, out="model", **settings):
    return build_ngram(sources, out, NgramSettings(**settings), executor=ONE_THREAD)


def token_probabilities(model, lines):
    encoded = model.codec.encode(lines)
    return np.exp(model.score_tokens(encoded.ids, encoded.offsets), dtype=np.float64)


def assert_agrees(model, oracle, lines):
    assert set(model.vocabulary) == oracle.words | {"<s>"}
    expected = np.concatenate([oracle.probabilities(line) for line in lines])
    np.testing.assert_allclose(token_probabilities(model, lines), expected, rtol=2e-5)
