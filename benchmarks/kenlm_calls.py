"""Times the calls of `nextword.kenlm` beside those of the `kenlm` module, in the same run.

    python benchmarks/kenlm_calls.py MODEL KENLM_BINARY TEST

Both models come from one ARPA file, as ngram_build.py leaves them. TEST is tokenised text.
"""

import argparse
import statistics
import time
from itertools import cycle, islice
from pathlib import Path

import kenlm

import nextword.kenlm


def by_sentence(module, model, lines, _):
    return sum(map(model.score, lines))


def by_word(module, model, _, sentences):
    total, state, following = 0, module.State(), module.State()
    for words in sentences:
        model.BeginSentenceWrite(state)
        for word in words:
            total += model.BaseScore(state, word, following)
            state, following = following, state
    return total


def by_word_with_new_states(module, model, _, sentences):
    """As a beam search does, which keeps its states."""
    total = 0
    for words in sentences:
        model.BeginSentenceWrite(state := module.State())
        for word in words:
            total += model.BaseScore(state, word, state := module.State())
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("kenlm_binary")
    parser.add_argument("test", type=Path)
    parser.add_argument("--sentences", type=int, default=50_000)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    text = args.test.read_text().replace("<unk>", "<rare>")
    lines = list(islice(cycle(filter(str.strip, text.split("\n"))), args.sentences))
    sentences = [[*map(bytes.decode, line.encode().split()), "</s>"] for line in lines]
    words = sum(map(len, sentences))
    sides = [(kenlm, kenlm.Model(args.kenlm_binary))]
    sides.append((nextword.kenlm, nextword.kenlm.Model(args.model)))

    for way, calls in (
        (by_sentence, len(lines)),
        (by_word, words),
        (by_word_with_new_states, words),
    ):
        times, totals = ([], []), [way(*side, lines, sentences) for side in sides]
        for _ in range(args.runs):
            for side, seconds in zip(sides, times, strict=True):
                start = time.perf_counter()
                way(*side, lines, sentences)
                seconds.append(time.perf_counter() - start)
        theirs, ours = (statistics.median(seconds) / calls * 1e6 for seconds in times)
        print(
            f"{way.__name__:<24} kenlm {theirs:5.2f} µs, nextword {ours:5.2f} µs a call: "
            f"{ours / theirs:.2f} times the time; totals differ by {totals[1] / totals[0] - 1:.0e}"
        )


if __name__ == "__main__":
    main()
