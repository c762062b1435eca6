"""Finds how many n-grams or words fit in a number of bytes, by writing trial models."""

from collections.abc import Callable

_SLACK = 0.004  # the share of the bytes that may stay unused
_MOST_TRIALS = 16
_FIRST_GUESS_BYTES = 16  # for each n-gram or word


def most_that_fit(size_of: Callable[[int], int], least: int, most: int, limit: float) -> int:
    """Return a count from `least` to `most` that was seen to fit, and nearly fills the limit.

    `least` must fit. Sizes are nearly linear in the count, so each trial is where the line through
    the last two meets the limit. One that falls outside what is still open halves that instead.
    """
    fits, fails, aim = least, most + 1, limit * (1 - _SLACK / 2)
    count, size, slope = least, size_of(least), float(_FIRST_GUESS_BYTES)
    for _ in range(_MOST_TRIALS):
        if fails - fits == 1 or limit * (1 - _SLACK) <= size <= limit:
            break
        guess = min(count + round((aim - size) / slope), most)
        if not fits < guess < fails:
            guess = (fits + fails) // 2
        found = size_of(guess)
        slope = max((found - size) / (guess - count), 0.5)
        count, size = guess, found
        fits, fails = (count, fails) if size <= limit else (fits, count)
    return fits
