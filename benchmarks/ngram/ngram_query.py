"""Times scoring, and the calls of `nextword.kenlm`, beside the `kenlm` module in the same run.

    python benchmarks ngram_query MODEL KENLM_BINARY TEST

ngram_build.py leaves both models, and MODEL may be KENLM_BINARY too.
TEST is tokenised text, repeated up to `--sentences`.
"""

import argparse
import math
from functools import partial
from itertools import cycle, islice

import kenlm

import nextword.kenlm
from measuring import read_lines, time_in_turns
from peers import by_word


def by_word_with_new_states(module, model, sentences):
    """As a beam search does, which keeps its states."""
    total = 0
    for words in sentences:
        model.BeginSentenceWrite(state := module.State())
        for word in words:
            total += model.BaseScore(state, word, state := module.State())
    return total


def compare(ways, calls, unit, tokens, runs):
    """Each way gives a total in log10. The first is KenLM's."""
    totals = [way() for way in ways.values()]  # this also loads the pages
    times = time_in_turns(ways.values(), runs)
    for name, total, seconds in zip(ways, totals, times, strict=True):
        print(
            f"{name:<40}{tokens / seconds / 1e6:>6.2f}M tokens/s{seconds / calls * 1e6:>7.2f} µs a "
            f"{unit:<9}{times[0] / seconds:>5.2f} times as fast, {seconds / times[0]:.2f} times "
            f"the time; perplexity {10 ** (-total / tokens):.2f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("kenlm_binary")
    parser.add_argument("test")
    parser.add_argument("--sentences", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    lines = list(islice(cycle(filter(str.strip, read_lines(args.test))), args.sentences))
    sentences = [[*map(bytes.decode, line.encode().split()), "</s>"] for line in lines]
    tokens, nats = sum(map(len, sentences)), math.log(10)
    theirs, adapter = kenlm.Model(args.kenlm_binary), nextword.kenlm.Model(args.model)
    ours = nextword.load(args.model)
    ways = {
        "kenlm: score": lambda: sum(map(theirs.score, lines)),
        "nextword: score(lines)": lambda: ours.score(lines).sum() / nats,
        "nextword: score(line)": lambda: sum(map(ours.score, lines)) / nats,
        "nextword: score([line])": lambda: sum(ours.score([line])[0] for line in lines) / nats,
        "nextword.kenlm: score": lambda: sum(map(adapter.score, lines)),
    }
    compare(ways, len(lines), "sentence", tokens, args.runs)
    for name, way in (("BaseScore", by_word), ("BaseScore, new State", by_word_with_new_states)):
        sides = ((kenlm, theirs), (nextword.kenlm, adapter))
        ways = {f"{side[0].__name__}: {name}": partial(way, *side, sentences) for side in sides}
        compare(ways, tokens, "word", tokens, args.runs)


if __name__ == "__main__":
    main()
