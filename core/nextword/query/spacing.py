"""Decides whether a space goes between a line and the text that continues it."""

import string
from collections import Counter
from collections.abc import Iterator, Sequence

from nextword.text.tokenizers import Tokenizer
from nextword.text.tokenizers.characters import RULES
from nextword.text.tokenizers.joining import OpenQuotes, follow_quote, is_quote

_WORDS = {rules: Tokenizer("word", rules=rules) for rules in (1, RULES)}
_TAIL_TOKENS = 8  # more than the byte pieces of one character


def spacing_tail(tokens: list[str], rules: int = RULES) -> list[str]:
    """Return the tokens that decide how later ones are joined: open quotes, and the last few."""
    start = max(len(tokens) - _TAIL_TOKENS, 0)
    if rules == 1:
        earlier = Counter(tokens[:start])
        return [mark for mark in string.punctuation if earlier[mark] % 2] + tokens[start:]
    # Whether a quotation mark opens depends on the token before it, so keep that token too.
    while start and is_quote(tokens[start]):
        start -= 1
    open_quotes: OpenQuotes = {}
    for previous, token in zip(["", *tokens], tokens[:start], strict=False):
        if is_quote(token):
            follow_quote(token, previous, open_quotes, rules)
    # Each open quote is stood for by a colon and its mark, since any mark opens after a colon.
    return [token for mark in open_quotes.values() for token in (":", mark)] + tokens[start:]


def are_spaced(line: str, continuations: Sequence[str], rules: int = RULES) -> Iterator[bool]:
    """Yield whether each continuation needs a space: not before a comma, say, or beside Han."""
    words = _WORDS[rules]
    before = spacing_tail(words.tokenize(line), rules)
    length = len(words.join(before))
    for text in continuations:
        yield words.join(before + words.tokenize(text)[:1]).startswith(" ", length)


def continuing_pieces(tokenizer: Tokenizer, line: str, continuations: Sequence[str]) -> list[str]:
    """Tokenise each continuation as it would be within `line`, with spaces between its pieces.

    A tokenizer takes a text on its own for the start of a sentence, and may add or omit a space
    there. So each text is tokenised after an anchor character of another script, which merges with
    none of its pieces, and the anchor's pieces are then removed.
    """
    letter = next(filter(str.isalpha, tokenizer.alphabet), "a")
    other = letter if tokenizer.alphabet else "."  # an alphabet would drop the point
    heads, cut = {anchor: tokenizer.tokenize(anchor) for anchor in (letter, other)}, []
    spaces = are_spaced(line, continuations, tokenizer.rules)
    for text, is_spaced in zip(continuations, spaces, strict=True):
        anchor = other if text[:1].isalpha() else letter
        head, space = heads[anchor], " " * (is_spaced or line[-1].isspace())
        pieces = tokenizer.tokenize(anchor + space + text)
        is_apart = pieces[: len(head)] == head
        cut.append(" ".join(pieces[len(head) :] if is_apart else tokenizer.tokenize(text)))
    return cut
