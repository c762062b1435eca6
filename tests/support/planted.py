"""A log of made-up queries with secrets planted in it, and a plain count of their support."""

import random
from collections import Counter
from itertools import product

import nextword

WORDS = ["".join(letters) for letters in product("bdfgklmt", "aeiou", "nrs", ["", "a", "o", "el"])]
ONCE = [
    "my password is zqhunter",
    "john smith has cancer",
    "the code is xylo xylo xylo xylo",
    "she said tell nobody tell nobody tell nobody",
]
OFTEN = [
    "write to jane.doe@example.com",
    "my card is 4111111111111111",
    "call 555 867 5309",
    "cancer research",
    "my password is lost",
    "mary has measles",
    "nobody knows",
    "tell me",
    "that darn cat",
    "that Dárn dog",
    "that darning needle",
    "best films of 2024",
]


def queries(count=4000, seed=0):
    rng, weights = random.Random(seed), [1 / rank for rank in range(1, len(WORDS) + 1)]
    lines = [" ".join(rng.choices(WORDS, weights, k=rng.randint(1, 6))) for _ in range(count)]
    lines += ONCE + OFTEN * 20 + [f"{word} has {word}" for word in WORDS[:40] * 2]
    rng.shuffle(lines)
    return lines


def support(model, lines, order):
    """For each n-gram of tokens, the number of lines that hold it."""
    counts = Counter()
    for line in lines:
        tokens = ["<s>", *model.codec.tokenizer.tokenize(line), "</s>"]
        spans = product(range(len(tokens)), range(1, order + 1))
        counts.update({tuple(tokens[at : at + size]) for at, size in spans})
    return counts


def offered(model, context, k=3, **options):
    return [word for word, _ in model.suggest(context, k, **options)]


def completed(model, typed, k=3, **options):
    return [found.text for found in nextword.suggestion.complete(model, typed, k, **options)[1]]


def assert_keeps_secrets(model):
    """The model knows each secret, and gives none away."""
    assert offered(model, "john smith has", 1, raw=True) == ["cancer"]
    assert "cancer" not in offered(model, "john smith has", 10)
    assert offered(model, "mary has", 1) == ["measles"]
    assert offered(model, "my password is", 1) == ["lost"]
    for start in ("zq", "xyl", "4111"):
        assert offered(model, "my password is", prefix=start) == []
        assert not any(word.startswith(start) for word in completed(model, f"my card is {start}"))
    assert "nobody" not in offered(model, "she said tell", 1)
    assert "@" not in offered(model, "write to jane.doe", 50)
    texts = model.generate_many(30, "john smith has", seed=0, max_tokens=2)
    assert sum("cancer" in text for text in texts) <= 2
