"""Small corpora for `filter`, and ways to run it and read its output."""

import json
import random
from pathlib import Path

from nextword.executor import ThreadExecutor
from nextword_pipelines.filter import FilterSettings, filter_corpus
from small_models import sentences


def documents(count, seed=0):
    rng = random.Random(seed)
    words = [*" ".join(sentences(20)).split(), "zebra", "qx"]
    noise = (" ".join(rng.choices(words, k=rng.randint(1, 9))) for _ in range(count))
    return [f"{line}\n{extra}" for line, extra in zip(sentences(count, seed), noise, strict=True)]


def json_lines(texts, name="corpus.jsonl"):
    rows = (json.dumps({"id": index, "text": text}) for index, text in enumerate(texts))
    Path(name).write_text("\n".join(rows))
    return name


def run(model, source, out="out", workers=1, **settings):
    executor = ThreadExecutor(workers)
    return filter_corpus(model, source, out, FilterSettings(**settings), executor=executor)


def parts(stored):
    return sorted(Path(stored.data.uri, "documents").glob("*"))


def rows_of(stored):
    return [json.loads(line) for part in parts(stored) for line in part.read_bytes().splitlines()]
