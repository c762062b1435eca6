"""Types a text into `complete`, with and without typos and a history, and counts the hits.

    python benchmarks completion MODEL TEXT [--history EARLIER] [--sentences N]

TEXT has a raw sentence on each line. A word takes a key for each letter and one to end it, or one
key as soon as it is among three completions. With typos, one word in five of four letters or more
has a slip in its first four. If that word is never offered, it costs a deletion and a key more for
each letter from the slip on. A history holds EARLIER, and gains each sentence once it is typed.
"""

import argparse
import random
import re
import time
from pathlib import Path

import numpy as np

import nextword
from measuring import read_lines, timed
from nextword.suggestion import complete

WORD = re.compile(r"[^\W\d_]+(?:['’-][^\W\d_]+)*")
KEYS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
NEXT_KEY = {key: row[at - 1 if at else 1] for row in KEYS for at, key in enumerate(row)}
ROWS = ["slips", "raw", "default", "history"]
SLIPS = {
    "two letters swapped": lambda w, at: w[:at] + w[at + 1] + w[at] + w[at + 2 :],
    "a neighbouring key": lambda w, at: w[:at] + NEXT_KEY.get(w[at], "e") + w[at + 1 :],
    "a letter left out": lambda w, at: w[:at] + w[at + 1 :],
    "a letter doubled": lambda w, at: w[: at + 1] + w[at:],
}


def offers(model, typed, raw):
    return [found.text for found in complete(model, typed, 3, raw=raw)[1]]


def typing(model, lines, raw=False, typos=False):
    """Return the shares of words that were first and in the top 3, and of keys that were saved."""
    rng, ranks, keys, saved = random.Random(0), [], 0, 0
    for line in lines:
        for match in WORD.finditer(line):
            before, word, pressed, at = line[: match.start()], match[0], match[0], 0
            if typos and len(word) > 3 and rng.random() < 0.2:
                pressed = rng.choice(list(SLIPS.values()))(word, at := rng.randrange(3))
            unaided = len(word) + 1 + 2 * (len(word) - at) * (pressed != word)
            found = offers(model, before, raw)
            ranks.append(found.index(word) if word in found else 3)
            typed = 0
            while word not in found and typed < len(pressed):
                found = offers(model, before + pressed[: (typed := typed + 1)], raw)
            keys += len(word) + 1
            saved += len(word) + 1 - (typed + 1 if word in found else unaided)
        if hasattr(model, "learn"):
            model.learn(line)
    return np.mean(np.equal(ranks, 0)), np.mean(np.less(ranks, 3)), saved / keys


def after_four_letters(model, lines):
    rng, seconds = random.Random(0), []
    words = [(line[: m.start()], m[0]) for line in lines for m in WORD.finditer(line)]
    words = [(before, word) for before, word in words if len(word) > 4]

    def share(cases, slip=lambda word, at: word, raw=False):
        hits = 0
        for before, word in cases:
            typed, start = before + slip(word, rng.randrange(3))[:4], time.thread_time()
            hits += word in offers(model, typed, raw)
            seconds.append(time.thread_time() - start)
        return hits / max(len(cases), 1)

    def report(label, cases, slip):
        clean, slipped = share(cases), share(cases, slip)
        print(
            f"{label:<24}{slipped:>7.1%} of {len(cases):,}, {slipped / clean:.0%} as often as clean"
        )

    exact = [word in dict(model.suggest(before, 3, word[:4])) for before, word in words]
    print(f"{'clean':<24}{share(words):>7.1%} of {len(words):,}")
    print(f"{'  forgiving nothing':<24}{np.mean(exact):>7.1%}")
    print(f"{'  and withholding nothing':<26}{share(words, raw=True):>5.1%}")
    seconds.clear()
    report("in lower case", [c for c in words if c[1][0].isupper()], lambda word, _: word.lower())
    for label, slip in SLIPS.items():
        report(label, [c for c in words if c[1].islower()], slip)
    median, tail = 1e6 * np.percentile(seconds, [50, 99])
    print(f"A completion takes {median:.0f} µs of CPU time; the 99th percentile is {tail:.0f} µs.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    parser.add_argument("--history", type=Path, help="what the same author wrote earlier")
    parser.add_argument("--rows", nargs="*", default=ROWS, choices=ROWS)
    parser.add_argument("--sentences", type=int, default=500)
    args = parser.parse_args()
    model, lines = nextword.load(args.model), read_lines(args.text)[: args.sentences]
    earlier = read_lines(args.history) if args.history else []
    complete(model, "warm")

    if "slips" in args.rows:
        after_four_letters(model, lines)
    print(f"{'':<24}{'top 1':>7}{'top 3':>8}{'keys saved':>12}")
    for name in (row for row in args.rows if row != "slips"):
        for typos in (False, True):
            asked = nextword.personalize(model, earlier) if name == "history" else model
            first, three, saved = typing(asked, lines, name == "raw", typos)
            print(f"{name + ', with typos' * typos:<24}{first:>7.1%}{three:>8.1%}{saved:>12.1%}")
    user = nextword.personalize(model, earlier)
    seconds = [timed(user.learn, line, clock=time.thread_time) for line in lines]
    words = np.mean([len(line.split()) for line in lines])
    print(f"Learning a sentence of {words:.0f} words takes {1e6 * np.median(seconds):.0f} µs.")


if __name__ == "__main__":
    main()
