"""Times building an n-gram model, as whole processes, beside KenLM in the same run.

    python benchmarks ngram_build TRAIN --kenlm KENLM/bin --work DIR [--order 5] [--times 10]

TRAIN is tokenised text. KenLM's model stays in DIR as kenlm.bin and ours as model, for
ngram_query.py. `--times N` also builds from N copies of TRAIN that share almost no n-grams.
"""

import argparse
import json
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np

from measuring import NEXTWORD, measure, remove


def show(name, seconds, memory, ratio=""):
    print(f"{name:<34}{seconds:>8.2f} s{memory:>7.2f} GB   {ratio}", flush=True)


def write_variants(train, out, times):
    """Each further copy swaps words with others of like frequency, and respells those seen once."""
    with open(train, "rb") as text:
        counts = Counter(word for line in text for word in line.split())
    ranked = [word for word, _ in counts.most_common()]
    with open(out, "wb") as variants:
        for copy in range(times):
            noise = np.random.default_rng(copy).uniform(1, 2, len(ranked)) if copy else 1
            swapped = np.argsort(np.arange(8, len(ranked) + 8) * noise).tolist()
            spelled = [b"%s~%d" % (w, copy) if copy and counts[w] == 1 else w for w in ranked]
            new = {word: spelled[rank] for word, rank in zip(ranked, swapped, strict=True)}.get
            with open(train, "rb") as text:
                while lines := list(islice(text, 10_000)):
                    variants.writelines(b" ".join(map(new, x.split())) + b"\n" for x in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="a folder for the outputs")
    parser.add_argument("--kenlm", type=Path, help="the folder of lmplz and build_binary")
    parser.add_argument("--order", type=int, default=5)
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--times", type=int, help="also build from a corpus this many times larger")
    args = parser.parse_args()
    work, runs = args.work, args.runs
    work.mkdir(parents=True, exist_ok=True)

    def ngram(text, out):
        options = ["--tokenizer", "whitespace", "--order", args.order, "--workers", 2]
        return [*NEXTWORD, "ngram", text, *options, "--out", out], out

    def ngrams(model):
        return sum(json.loads((model / "manifest.json").read_text())["info"]["ngrams"])

    # Fill the cache of compiled kernels, and make the copy that lmplz takes: it refuses <unk>.
    train, sample = work / "train.txt", work / "sample.txt"
    train.write_bytes(args.train.read_bytes().replace(b"<unk>", b"<rare>"))
    with open(train, "rb") as text:
        sample.write_bytes(b"".join(islice(text, 20_000)))
    measure(*ngram(sample, work / "sample.arpa"))
    measure(*ngram(sample, work / "sample.bin"))
    measure([*NEXTWORD, "convert", work / "sample.arpa", work / "model"], work / "model")

    ours = measure(*ngram(train, work / "model"), max(runs, 3))
    if not args.kenlm:
        show("nextword: text to model", *ours, f"{ngrams(work / 'model'):,} n-grams")
    else:
        arpa, binary = work / "kenlm.arpa", work / "kenlm.bin"
        lmplz = [args.kenlm / "lmplz", "-o", args.order, "-S", "8G", "-T", work / "sort"]
        estimating = measure([*lmplz, "--text", train, "--arpa", arpa], arpa, runs)
        loading = measure([args.kenlm / "build_binary", arpa, binary], binary, runs)
        to_arpa = measure(*ngram(train, work / "ours.arpa"), runs)
        remove(work / "ours.arpa")
        to_binary = measure(*ngram(train, work / "ours.bin"), runs)
        remove(work / "ours.bin")
        from_arpa = measure([*NEXTWORD, "convert", arpa, work / "read"], work / "read", runs)
        show("lmplz", *estimating)
        show("build_binary", *loading)
        for name, own, theirs in [
            ("text to model", ours, estimating[0] + loading[0]),
            ("text to probing file", to_binary, estimating[0] + loading[0]),
            ("text to ARPA", to_arpa, estimating[0]),
            ("ARPA to model", from_arpa, loading[0]),
        ]:
            show(f"nextword: {name}", *own, f"{theirs / own[0]:.2f} times as fast")
        remove(work / "read")

    if args.times:
        larger, model = work / f"train-{args.times}.txt", work / "larger"
        if not larger.exists():
            write_variants(train, work / "partial.txt", args.times)
            (work / "partial.txt").rename(larger)
        seconds, memory = measure(*ngram(larger, model))
        growth = f"{seconds / ours[0]:.1f} times as long for {ngrams(model):,} n-grams"
        show(f"nextword: {args.times} times the text", seconds, memory, growth)
        remove(model)


if __name__ == "__main__":
    main()
