"""Compares ARPA files, pruning and quantising with KenLM's. Nothing here is timed.

    python benchmarks ngram_agreement TRAIN TEST --kenlm KENLM/bin --work DIR [--order 5]

TRAIN and TEST are tokenised text. The comparison of every n-gram holds both files in memory;
`--sizes-only` leaves it and pruning out, for a large corpus.
"""

import argparse
import math
from pathlib import Path

import kenlm
import numpy as np

import nextword
from measuring import read_lines, run_process
from nextword.ngram.prune_settings import PruneSettings
from nextword.ngram.settings import NgramSettings
from nextword.ngram.toolkit import convert, prune
from nextword_pipelines.ngram import build_arpa
from nextword_pipelines.prepare import PrepareSettings


def entries(path):
    with open(path, "rb") as arpa:
        rows = (line.split(b"\t") for line in arpa)
        return {r[1].strip(): (float(r[0]), float(*r[2:] or [0])) for r in rows if len(r) > 1}


def perplexity(model, lines):
    model = nextword.load(model)
    return math.exp(-model.score(lines).sum() / len(model.codec.encode(lines).ids))


def worst_word_error(ours, theirs, lines):
    """Between nextword's scores from one file and KenLM's from another, in log10."""
    model, config = nextword.load(ours), kenlm.Config()
    config.show_progress, config.arpa_complain = False, kenlm.ARPALoadComplain.NONE
    peer, (ids, offsets, _, _) = kenlm.Model(str(theirs), config), model.codec.encode(lines)
    expected = [scores[0] for line in lines for scores in peer.full_scores(line)]
    return np.abs(model.score_tokens(ids, offsets) / math.log(10) - expected).max()


def build_both(args, name, min_counts):
    ours, theirs, train = (args.work / n for n in (f"{name}.arpa", f"lmplz-{name}.arpa", "text"))
    reading = PrepareSettings(tokenizer="whitespace", keep_empty_lines=True)
    build_arpa([train], ours, NgramSettings(order=args.order, min_counts=min_counts), reading)
    lmplz = [args.kenlm / "lmplz", "-o", args.order, "-S", "1G", "-T", args.work / "sort"]
    run_process([*lmplz, "--arpa", theirs, "--prune", *(n - 1 for n in min_counts)], train)
    return ours, theirs


def compare_files(ours, theirs, lines):
    own, other = entries(ours), entries(theirs)
    assert own.keys() == other.keys(), f"{len(own.keys() ^ other.keys())} n-grams differ"
    error = np.abs(np.array([*own.values()]) - np.array([other[gram] for gram in own])).max()
    print(f"{ours.stem}: the same {len(own):,} n-grams, with values within {error:.1e}")
    print(
        f"  word scores, KenLM on our file:    within {worst_word_error(theirs, ours, lines):.1e}"
    )
    print(
        f"  word scores, nextword on lmplz's:  within {worst_word_error(theirs, theirs, lines):.1e}"
    )
    return len(own)


def compare_pruning(args, whole, counted, size, lines):
    print(f"perplexity at {size:,} n-grams: lmplz --prune {perplexity(counted, lines):.2f}", end="")
    for ranking in ("steady", "stolcke"):
        prune(whole, args.work / "pruned", PruneSettings(max_ngrams=size, ranking=ranking))
        print(f", {ranking} {perplexity(args.work / 'pruned', lines):.2f}", end="")
    print()


def compare_sizes(args, arpa, lines):
    exact, small, trie = (args.work / name for name in ("exact", "quantised", "kenlm.trie"))
    convert(arpa, exact)
    ours = convert(exact, small, quantize=True).size_bytes
    run_process([args.kenlm / "build_binary", "-q", 8, "-b", 8, "-a", 22, "trie", arpa, trie])
    theirs, before, after = trie.stat().st_size, perplexity(exact, lines), perplexity(small, lines)
    print(f"quantised: {ours / 1e6:.2f} MB, {ours / theirs:.2f} of KenLM's {theirs / 1e6:.2f} MB")
    print(f"  perplexity {before:.2f} exact, {after:.2f} quantised ({after / before - 1:+.3%})")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--kenlm", type=Path, required=True, help="the folder of KenLM's tools")
    parser.add_argument("--work", type=Path, required=True, help="a folder for the outputs")
    parser.add_argument("--order", type=int, default=5)
    parser.add_argument("--sizes-only", action="store_true")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    lines = read_lines(args.test)
    # lmplz miscounts the n-grams that end in the last new word, unless that word occurs once.
    (args.work / "text").write_text("\n".join([*read_lines(args.train), "<last>", ""]))

    ours, theirs = build_both(args, "whole", (1,))
    if not args.sizes_only:
        compare_files(ours, theirs, lines)
        counted = build_both(args, "min-counts", (1, 1, 2) if args.order > 2 else (1, 2))
        compare_pruning(args, ours, counted[1], compare_files(*counted, lines), lines)
    compare_sizes(args, theirs, lines)


if __name__ == "__main__":
    main()
