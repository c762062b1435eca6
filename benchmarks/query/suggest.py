"""Times top-10 suggestions, from Python and as a whole process, and checks them by a full sort.

    python benchmarks suggest MODEL TEST [--kenlm BINARY]

Contexts end at random places in TEST's sentences. A prefix is the next word's first 1 to 3 letters.
"""

import argparse
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
from pyarrow import compute

import nextword
from measuring import NEXTWORD, K, queries, read_lines, report_latency, time_each
from nextword.suggestion import complete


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
    model, asked = nextword.load(args.model), list(queries(read_lines(args.test), args.queries))
    model.stored.check(checksums=True)  # reads the files once, so that the disk is not timed
    model.suggest("a", K, "a")
    plain = [(context, K, "") for context, _ in asked]
    prefixed = [(context, K, prefix) for context, prefix in asked]

    report_latency("suggest", time_each(model.suggest, plain))
    report_latency("suggest with a prefix", time_each(model.suggest, prefixed))
    report_latency("3-word phrases", time_each(model.suggest, [(*each, 3) for each in plain[:200]]))
    typed = [(model, " ".join(pair), 3) for pair in asked[:2000]]
    words = [line.split()[:8] for line in read_lines(args.test)[:8000] if line.strip()]
    swapped = [(model, " ".join([*c, w[0] + w[2] + w[1] + w[3]]), 3) for *c, w in words if w[3:]]
    complete(model, "warm")
    report_latency("complete, after 1 to 3 letters", time_each(complete, typed))
    report_latency("complete, after 4 with two swapped", time_each(complete, swapped))
    model.generate(seed=1)
    for label in ("100 samples of up to 20 tokens", "the same again"):
        report_latency(
            label, time_each(partial(model.generate_many, max_tokens=20), [(100, "", 0)])
        )
    if args.kenlm:
        import kenlm

        peer, words = kenlm.Model(args.kenlm), list(model.vocabulary)
        loops = [(peer, words, context) for context, _ in asked[:5]]
        report_latency("kenlm: BaseScore over the vocabulary", time_each(kenlm_top, loops))
    command = [*NEXTWORD, "suggest", args.model, "in the", "-k", str(K)]
    report_latency(
        "`nextword suggest`, whole process", time_each(subprocess.check_output, [[command]] * 5)
    )
    checked = plain[: args.checks] + prefixed[: args.checks]
    equal = sum(model.suggest(c, k, p, raw=True) == full_sort(model, c, p) for c, k, p in checked)
    print(f"{equal} of {len(checked)} raw results equal a full sort of the distribution")


if __name__ == "__main__":
    main()
