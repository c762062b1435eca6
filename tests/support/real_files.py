"""Made-up sentences to put in files of many forms, and the model that they should give."""

import random
import re
import shlex

import pytest

from nextword.executor import ThreadExecutor
from nextword_pipelines.ngram import build_ngram
from nextword_pipelines.prepare import PrepareSettings
from text_support import write

WORDS = re.findall(r"\w+", "we they opened closed the a door window slowly and then left said")
RNG = random.Random(0)
TEXTS = list(dict.fromkeys(" ".join(RNG.choices(WORDS, k=RNG.randrange(2, 9))) for _ in range(220)))
WEIGHTS = [int(RNG.paretovariate(1)) for _ in TEXTS]
REPEATED = [text for text, weight in zip(TEXTS, WEIGHTS, strict=True) for _ in range(weight)]
ONE_THREAD = ThreadExecutor(1)


def each(form, texts=TEXTS):
    """Fill `form` with each text, its number `i`, a time `t` and its weight `w`."""
    return [
        form.format(text, i=i + 1, t=f"00:{i // 60:02}:{i % 60:02}", w=WEIGHTS[i])
        for i, text in enumerate(texts)
    ]


def model_of(source, out="model", **options):
    settings = PrepareSettings(tokenizer="whitespace", **options)
    return build_ngram(source, out, None, settings, executor=ONE_THREAD)


def assert_same(model, expected):
    assert list(model.vocabulary) == list(expected.vocabulary)
    assert model.score(TEXTS) == pytest.approx(expected.score(TEXTS))


def clean_model(lines):
    return model_of(write("clean.txt", lines), "clean", format="text")


def first_remedy(error):
    """Return the settings that the first flags of a message stand for."""
    flags = re.search(r"give ((?:--[a-z-]+ (?:'[^']*'|[\w-]+) ?)+)", str(error))[1]
    words = shlex.split(flags)
    return {key[2:].replace("-", "_"): value for key, value in zip(*[iter(words)] * 2, strict=True)}
