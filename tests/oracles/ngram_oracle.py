"""N-gram models written straight from their formulas, on dictionaries, to check the fast ones."""

import random
from collections import Counter, defaultdict
from functools import cache

UNK, BOS, EOS = "<unk>", "<s>", "</s>"


def random_lines(seed, lines=300, words=40, longest=9):
    """Zipfian words that often follow from the last one, so that long n-grams repeat."""
    rng = random.Random(seed)
    names = [f"w{index}" for index in range(words)]
    weights = [1 / (rank + 1) for rank in range(words)]
    habit = dict(zip(names, rng.choices(names, weights, k=words), strict=True))
    made = []
    for _ in range(lines):
        line = rng.choices(names, weights)
        for _ in range(rng.randrange(longest)):
            line.append(habit[line[-1]] if rng.random() < 0.4 else rng.choices(names, weights)[0])
        made.append(" ".join(line))
    return made


def count_ngrams(lines, order):
    counts = Counter()
    for line in lines:
        words = (BOS, *line.split(), EOS)
        for end in range(2, len(words) + 1):
            counts.update(words[start:end] for start in range(max(end - order, 0), end))
    return counts


def _kneser_ney_discounts(n):
    if n[1] and n[2] and n[3]:
        y = n[1] / (n[1] + 2 * n[2])
        found = [k - (k + 1) * y * n[k + 1] / n[k] for k in (1, 2, 3)]
        if min(found) > 1e-10:
            return lambda count: found[min(count, 3) - 1]
    return lambda count: (0.5, 1, 1.5)[min(count, 3) - 1]


def _katz_discounts(n):
    for k in (5, 4, 3, 2):
        if all(n[r] for r in range(1, k + 2)) and (k + 1) * n[k + 1] < n[1]:
            rest = (k + 1) * n[k + 1] / n[1]
            ratio = {
                r: ((r + 1) * n[r + 1] / n[r] / r - rest) / (1 - rest) for r in range(1, k + 1)
            }
            if all(1e-9 < value < 1 - 1e-9 for value in ratio.values()):
                return lambda count, ratio=ratio: count * (1 - ratio.get(count, 1))
    return lambda count: 0.5


class Oracle:
    def __init__(self, counts, order, smoothing="kneser-ney", min_counts=(1,), delta=1.0, extra=()):
        self.order, self.smoothing, self.delta = order, smoothing, delta
        raw = {gram: count for gram, count in counts.items() if len(gram) <= order}
        least = [*min_counts, *[min_counts[-1]] * order]
        self.kept = {gram for gram, count in raw.items() if count >= least[len(gram) - 1]}
        self.kept |= {(EOS,), (UNK,)} & set(raw)
        self.words = {gram[0] for gram in self.kept if len(gram) == 1} | {UNK, EOS, *extra}
        used = dict(raw)
        if smoothing == "kneser-ney":
            used.update(Counter(gram[1:] for gram in raw if len(gram) > 1))
        self.following = defaultdict(dict)
        for gram, count in used.items():
            self.following[gram[:-1]][gram[-1]] = count
        fit = _katz_discounts if smoothing == "katz" else _kneser_ney_discounts
        self.discounts = [
            fit(Counter(count for gram, count in used.items() if len(gram) == length + 1))
            for length in range(order)
        ]
        self.distribution = cache(self._distribution)

    def _distribution(self, context):
        seen = self.following.get(context, {})
        kept = {word: count for word, count in seen.items() if (*context, word) in self.kept}
        total, size = sum(seen.values()), len(self.words)
        lower = self.distribution(context[1:]) if context else dict.fromkeys(self.words, 1 / size)
        if self.smoothing == "stupid-backoff":
            unseen = {word: 0.4 * (lower[word] if context else 1 / total) for word in self.words}
            return unseen | {word: count / total for word, count in kept.items()}
        if not kept:
            return lower
        if self.smoothing in ("mle", "add-delta"):
            delta = self.delta if self.smoothing == "add-delta" else 0
            total = sum(kept.values()) + delta * size
            return {word: (kept.get(word, 0) + delta) / total for word in self.words}
        if self.smoothing == "witten-bell":
            own = {word: count / (total + len(seen)) for word, count in kept.items()}
        else:
            left = {
                word: count - self.discounts[len(context)](count) for word, count in kept.items()
            }
            own = {word: count / (total + (left == seen)) for word, count in left.items()}
        rest = 1 - sum(own.values())
        if self.smoothing == "katz" and len(kept) < size:
            unseen = sum(lower[word] for word in self.words - set(kept))
            return {word: own.get(word, rest * lower[word] / unseen) for word in self.words}
        return {word: own.get(word, 0) + rest * lower[word] for word in self.words}

    def after(self, words):
        """The distribution after the first `words` of a sentence."""
        history = (BOS, *(word if word in self.words else UNK for word in words))
        return self.distribution(history[max(len(history) + 1 - self.order, 0) :])

    def probabilities(self, line):
        words = [*(word if word in self.words else UNK for word in line.split()), EOS]
        return [self.after(words[:at])[word] for at, word in enumerate(words)]
