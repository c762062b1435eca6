"""An exhaustive CTC search in plain Python, and made-up logits."""

import math
import re
from collections import defaultdict
from itertools import groupby, product

import numpy as np

LETTERS = ["", " ", *"abcdefghijklmnopqrstuvwxyz'"]


def log_softmax(logits):
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def acoustic_scores(labels, logprobs):
    """Sum every alignment of each text. A label is its text, in which ▁ is a space."""
    masses = defaultdict(float)
    for path in product(*(np.flatnonzero(row > -np.inf).tolist() for row in logprobs)):
        spelled = "".join(labels[column] for column, _ in groupby(path)).replace("▁", " ")
        masses[" ".join(spelled.split())] += math.exp(logprobs[range(len(path)), path].sum())
    return {text: math.log(mass) for text, mass in masses.items()}


def exhaustive(model, labels, logprobs, weight, length_bonus, spelling_bits, hot=(), bonus=0):
    """Return the total of every text. `hot` phrases are of words that the model knows."""
    scores = acoustic_scores(labels, logprobs)
    has_words = model.codec.tokenizer.name in ("word", "whitespace")
    for text, logprob in zip(scores, model.score(list(scores)).tolist(), strict=True):
        unknown = [word for word in text.split() if has_words and word not in model.vocabulary]
        logprob -= spelling_bits * math.log(2) * sum(len(word) + 1 for word in unknown)
        found = sum(len(re.findall(f"(?= {phrase} )", f" {text} ")) for phrase in hot)
        scores[text] += weight * logprob + length_bonus * len(text.split()) + bonus * found
    return scores


def heard(script, labels=LETTERS, frames=2):
    """Return log-probabilities with `frames` for each letter of `script`, and then a blank.

    In `b[oa]gs`, the recogniser prefers `o` and gives `a` half as much. `_` is the blank.
    """
    rows = []
    for choices, letter in re.findall(r"\[(.*?)\]|(.)", script):
        row = np.full(len(labels), -30.0)
        for rank, choice in enumerate(choices or letter):
            row[labels.index(choice.replace("_", ""))] = -rank * math.log(2) / frames
        rows += [row] * frames + [np.where(np.array(labels) == "", 0, -30.0)]
    return log_softmax(np.array(rows).reshape(-1, len(labels))).astype(np.float32)


def blurred(text, seed, labels=LETTERS, noise=2.5):
    """Return logits for `text` with so much noise that the beam is full."""
    logits = np.random.default_rng(seed).normal(0, noise, (3 * len(text), len(labels)))
    return (logits + heard(text, labels) / 3.5).astype(np.float32)
