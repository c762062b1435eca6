"""The four batch jobs on one corpus, for tests that run them under faults or on a cluster."""

import json
from pathlib import Path

import numpy as np

from nextword.storage.manifest import open_stored
from nextword_cli.main import main

STAGES = ("prepare", "count", "ngram", "text-to-ngram", "filter")


def write_corpus(path, lines=12_000, words=400):
    rng = np.random.default_rng(0)
    rows = (rng.zipf(1.3, rng.integers(3, 25)) % words for _ in range(lines))
    texts = (" ".join(map("w{}".format, row)) for row in rows)
    Path(path).write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))


def commands(corpus, inputs, out):
    """Each stage's command line, which reads the stages before it from `inputs`."""
    text, counting = [corpus, "--chunk-bytes", 100_000], ["--order", 3, "--shard-tokens", 20_000]
    words = {
        "prepare": ["prepare", *text, "--dedupe"],
        "count": ["count", f"{inputs}/prepare", *counting],
        "ngram": ["ngram", f"{inputs}/count"],
        "text-to-ngram": ["ngram", *text, *counting],
        "filter": ["filter", f"{inputs}/ngram", corpus, "--percentiles", "10,60"],
    }
    return {stage: [*map(str, words[stage]), "--out", f"{out}/{stage}"] for stage in STAGES}


def run_undisturbed(corpus):
    """Write a corpus, and beside it every stage's output."""
    write_corpus(corpus)
    for words in commands(corpus, corpus.parent, corpus.parent).values():
        assert main(words) == 0


def content(location):
    """The checksums of a finished folder's files, each checked against the bytes."""
    stored = open_stored(location)
    stored.check(checksums=True)
    return stored.manifest.files


def leftovers(location):
    """The files of a finished folder that its manifest does not list."""
    from pyarrow import fs

    stored = open_stored(location)
    root = stored.root
    found = root.filesystem.get_file_info(fs.FileSelector(root.path(), recursive=True))
    listed = {stored.data.path(name) for name in stored.manifest.files}
    listed |= {root.path(name) for name in ("manifest.json", "lineage.json")}
    listed |= {root.path(name) for name in (".nextword", ".nextword.lock")}
    return sorted({info.path for info in found if info.is_file} - listed)
