"""Compares `filter --normalize datatrove` with datatrove's perplexity step: figures and speed.

    python benchmarks ccnet_scoring en.arpa.bin TEXT... --work DIR

The SentencePiece model en.sp.model lies beside the binary. Every 20 lines of the raw TEXT files
become a row of JSON Lines. Each side runs on one core and is timed in CPU seconds, after a warm-up.
datatrove only scores texts that are in memory; `filter` also reads, parses and writes them.
"""

import argparse
import json
from pathlib import Path

import kenlm
import numpy as np
import sentencepiece
from datatrove.utils.perplexity import KenlmModel

import nextword
from measuring import cpu_clock, remove, timed

DOCUMENT_LINES = 20


def datatrove_model(binary):
    """Give it the local files in place of those that it would download."""
    model = KenlmModel("", "")
    model._model = kenlm.Model(binary)
    pieces = binary.removesuffix(".arpa.bin") + ".sp.model"
    model.tokenizer._model = sentencepiece.SentencePieceProcessor(pieces)
    return model


def compare(binary, text, work, runs):
    lines = text.read_text(encoding="utf-8").split("\n")
    starts = range(0, len(lines), DOCUMENT_LINES)
    texts = ["\n".join(lines[start : start + DOCUMENT_LINES]) for start in starts]
    crawl, peer, found = work / "crawl.jsonl", datatrove_model(binary), {}
    crawl.write_text("".join(json.dumps({"text": each}) + "\n" for each in texts))
    normalized = list(map(peer.normalize, texts))

    def ours():
        remove(work / "out")
        nextword.filter_corpus(binary, crawl, work / "out", normalize="datatrove", workers=1)

    def theirs():
        found["theirs"] = list(map(peer.get_perplexity, texts))

    def pieces_alone():
        for each in normalized:
            peer.tokenizer.model.encode(each)

    ours()
    rounds = [
        [timed(f, clock=cpu_clock) for f in (ours, theirs, pieces_alone)] for _ in range(runs)
    ]
    own, other, pieces = np.min(rounds, axis=0)
    parts = sorted((work / "out").rglob("*.jsonl"))
    rows = [json.loads(row) for part in parts for row in part.read_bytes().splitlines()]
    errors = abs(np.array([row["perplexity"] for row in rows]) - found["theirs"])
    print(
        f"{text.name}: {text.stat().st_size / 1e6:.1f} MB. Of {len(rows):,} perplexities, "
        f"{sum(errors == 0):,} are equal, and the largest difference is {errors.max():.1f}. "
        f"nextword {own:.2f} s, datatrove {other:.2f} s: {other / own:.2f} times. "
        f"SentencePiece alone takes {pieces:.2f} s."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("binary")
    parser.add_argument("texts", type=Path, nargs="+")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=3, help="of which the quickest counts")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    for text in given.texts:
        compare(given.binary, text, given.work, given.runs)


if __name__ == "__main__":
    main()
