"""ARPA files as dictionaries, read, scored, mixed and pruned by plain loops. Values are log10."""

import gzip
import math
from pathlib import Path

import numpy as np

from nextword.ngram.toolkit import convert
from ngram_oracle import random_lines
from ngram_support import make_dataset, make_model

TINY = """\\data\\
ngram 1=5
ngram 2=4
ngram 3=2

\\1-grams:
-1.5\t<unk>\t0
-99\t<s>\t-0.5
-0.75\t</s>\t0
-0.5\ta\t-0.25
-0.625\tb\t-0.125

\\2-grams:
-0.25\t<s> a\t-0.0625
-0.375\ta b\t-0.3
-0.4\tb </s>\t0
-0.6\tb a\t0

\\3-grams:
-0.1\t<s> a b
-0.2\ta b </s>

\\end\\
"""


class Arpa:
    """Reads only the strict layout, and fails on any departure from it."""

    def __init__(self, path, *, is_closed=True):
        content = Path(path).read_bytes()
        text = (gzip.decompress(content) if str(path).endswith(".gz") else content).decode()
        header, *sections, end = text.split("\n\n")
        assert end == "\\end\\\n"
        self.order, self.logprobs, self.backoffs, counts = len(sections), {}, {}, []
        for order, section in enumerate(sections, 1):
            heading, *lines = section.split("\n")
            assert heading == f"\\{order}-grams:"
            assert lines
            counts.append(f"ngram {order}={len(lines)}")
            for line in lines:
                logprob, words, *backoff = line.split("\t")
                gram = tuple(words.split(" "))
                assert (len(gram), len(backoff)) == (order, order < self.order)
                assert gram not in self.logprobs
                self.logprobs[gram], self.backoffs[gram] = float(logprob), float(*backoff or [0])
        assert header.split("\n") == ["\\data\\", *counts]
        assert all(-math.inf < value <= 0 for value in self.logprobs.values())
        assert all(map(math.isfinite, self.backoffs.values()))
        self.words = {gram[0] for gram in self.logprobs if len(gram) == 1}
        (self.unknown,) = self.words & {"<unk>"} or self.words & {"[unk]"}
        assert {"<s>", "</s>"} <= self.words
        for gram in self.logprobs if is_closed else ():
            assert len(gram) == 1 or {gram[1:], gram[:-1]} <= self.logprobs.keys()

    def score(self, gram):
        gram = tuple(word if word in self.words else self.unknown for word in gram[-self.order :])
        if gram in self.logprobs:
            return self.logprobs[gram]
        return self.backoffs.get(gram[:-1], 0) + self.score(gram[1:])

    def chance(self, gram):
        return 10 ** self.score(gram)

    def line_score(self, line):
        words = ("<s>", *line.split(), "</s>")
        return sum(self.score(words[:end]) for end in range(2, len(words) + 1))

    def distribution(self, context):
        return {word: self.chance((*context, word)) for word in self.words - {"<s>"}}

    def assert_sums_to_one(self):
        for context in [(), *(gram for gram in self.logprobs if len(gram) < self.order)]:
            assert abs(sum(self.distribution(context).values()) - 1) < 2e-5, context

    def rise_without(self, gram):
        """Stolcke's criterion from its definition: drop the n-gram, renormalise, compare."""
        context, words = gram[:-1], self.words - {"<s>"}
        before, below = self.distribution(context), self.distribution(context[1:])
        unlisted = {word for word in words if (*context, word) not in self.logprobs} | {gram[-1]}
        weight = sum(before[word] for word in unlisted) / sum(below[word] for word in unlisted)
        divergence = sum(before[w] * math.log(before[w] / weight / below[w]) for w in unlisted)
        frequency = self.chance(("</s>" if context[0] == "<s>" else context[0],))
        for end in range(2, len(context) + 1):
            frequency *= self.chance(context[:end])
        return math.expm1(frequency * divergence)


def write_sections(path, logprobs, backoffs):
    order = max(map(len, logprobs))
    grams = [[gram for gram in logprobs if len(gram) == n] for n in range(1, order + 1)]
    lines = ["\\data\\", *(f"ngram {n}={len(each)}" for n, each in enumerate(grams, 1))]
    for n, each in enumerate(grams, 1):
        lines += ["", f"\\{n}-grams:"]
        for gram in each:
            backoff = [str(backoffs[gram])] * (n < order)
            lines.append("\t".join([str(logprobs[gram]), " ".join(gram), *backoff]))
    Path(path).write_text("\n".join([*lines, "", "\\end\\", ""]))
    return path


def built(name, lines=None, seed=0, **settings):
    """A model folder of that name, and its export, `name.arpa`, as the oracle reads it."""
    dataset = make_dataset(lines or random_lines(seed), f"{name}-text")
    model = make_model(dataset, name, **{"order": 3, **settings})
    convert(model, f"{name}.arpa")
    return model, Arpa(f"{name}.arpa")


def assert_scores_as(model, arpa, lines, tolerance=2e-5):
    expected = [arpa.line_score(line) for line in lines]
    np.testing.assert_allclose(model.score(lines) / math.log(10), expected, atol=tolerance)
