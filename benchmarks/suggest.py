"""Times top-10 suggestions, from Python and as a whole process, and checks them by a full sort.

    python benchmarks/suggest.py MODEL TEST [--kenlm BINARY]

Contexts end at random places in TEST's sentences. A prefix is the next word's first 1 to 3 letters.
"""

import argparse
import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from pyarrow import compute

import nextword

K = 10


def queries(test, count):
    """(context, prefix) pairs."""
    rng = random.Random(0)
    sentences = [words for line in test.read_text().splitlines() if (words := line.split())]
    for words in rng.choices(sentences, k=count):
        place = rng.randrange(len(words))
        yield " ".join(words[:place]), words[place][: rng.randint(1, 3)]


def timed(call, arguments):
    seconds = []
    for each in arguments:
        start = time.perf_counter()
        call(*each)
        seconds.append(time.perf_counter() - start)
    return np.array(seconds)


def report(label, seconds):
    median, tail = 1e6 * np.percentile(seconds, [50, 99])
    print(f"{label:<44}median {median:>10,.0f} µs   99th percentile {tail:>10,.0f} µs")


def full_sort(model, context, prefix):
    words, probabilities = model.vocabulary, model.distribution(context)
    probabilities[[words.unk_id, words.bos_id, words.eos_id]] = 0
    ids = np.flatnonzero(probabilities * np.array(compute.starts_with(words.words, prefix)))
    best = ids[np.argsort(-probabilities[ids], kind="stable")[:K]]
    return [(words[word], probabilities[word]) for word in best]


def kenlm_top(model, vocabulary, context):
    import kenlm

    state, after = kenlm.State(), kenlm.State()
    model.BeginSentenceWrite(state)
    for word in context.split():
        model.BaseScore(state, word, after)
        state, after = after, state
    return np.argpartition([model.BaseScore(state, word, after) for word in vocabulary], -K)[-K:]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("test", type=Path)
    parser.add_argument("--kenlm", help="the same model as KenLM's binary or as ARPA")
    parser.add_argument("--queries", type=int, default=20_000)
    parser.add_argument("--checks", type=int, default=20)
    args = parser.parse_args()
    model, asked = nextword.load(args.model), list(queries(args.test, args.queries))
    model.stored.check(checksums=True)  # reads the files once, so that the disk is not timed
    model.suggest("a", K, "a")
    plain = [(context, K, "") for context, _ in asked]
    prefixed = [(context, K, prefix) for context, prefix in asked]

    report("suggest", timed(model.suggest, plain))
    report("suggest with a prefix", timed(model.suggest, prefixed))
    report("3-word phrases", timed(model.suggest, [(*each, 3) for each in plain[:200]]))
    if args.kenlm:
        import kenlm

        peer, words = kenlm.Model(args.kenlm), list(model.vocabulary)
        loops = [(peer, words, context) for context, _ in asked[:5]]
        report("kenlm: BaseScore over the vocabulary", timed(kenlm_top, loops))
    command = [sys.executable, "-m", "nextword_cli", "suggest", args.model, "in the", "-k", str(K)]
    report("`nextword suggest`, whole process", timed(subprocess.check_output, [[command]] * 5))
    checked = plain[: args.checks] + prefixed[: args.checks]
    equal = sum(model.suggest(c, k, p) == full_sort(model, c, p) for c, k, p in checked)
    print(f"{equal} of {len(checked)} results equal a full sort of the distribution")


if __name__ == "__main__":
    main()
