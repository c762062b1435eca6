"""From the tokens of `word` and `char` back to text."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from nextword.text.tokenizers.characters import RULES, is_han
from nextword.text.tokenizers.properties import is_unspaced, pattern
from nextword.text.tokenizers.splitting import SPACE_TOKEN

OpenQuotes = dict[object, str]  # by family of marks, the one that began an unfinished quotation

_PLAIN_QUOTES = ('"', "'", "_", "`")  # the same mark opens and closes
_CLOSING = r"[\p{Terminal_Punctuation}\p{Line_Break=Infix_Numeric}…٪‰]+"
_JOINING = r"[\p{Line_Break=Break_Both}་]"  # long dashes, and the dot between Tibetan syllables


def join_characters(tokens: Sequence[str]) -> str:
    return "".join(tokens).replace(SPACE_TOKEN, " ")


def _is_wide(character: str) -> bool:
    """Whether it belongs to the scripts and punctuation that are written without spaces."""
    return (
        is_han(character) or "\u3000" <= character <= "\u30ff" or "\uff00" <= character <= "\uff65"
    )


def is_quote(token: str) -> bool:
    """Whether it is a quotation mark whose side depends on the language or on earlier marks."""
    is_curly = len(token) == 1 and unicodedata.category(token) in ("Pi", "Pf")
    return is_curly or token in (*_PLAIN_QUOTES, "„", "‚")


def _is_closing(token: str) -> bool:
    return (
        not token.strip(".,;:!?%") if token.isascii() else bool(pattern(_CLOSING).fullmatch(token))
    )


def follow_quote(mark: str, previous: str, open_quotes: OpenQuotes, rules: int) -> bool:
    """Return whether a mark opens a quotation, and update `open_quotes`.

    Marks pair within a family, as in “…”, „…“, ”…”, «…» and »…«.
    """
    name, category = unicodedata.name(mark), unicodedata.category(mark)
    family = mark if mark.isascii() else ("SINGLE" in name, "ANGLE" in name)
    opener = open_quotes.pop(family, None)
    if opener:
        opens = category == "Ps" or (category == "Pi" and opener in (mark, "”"))
    elif category == "Pf" and previous not in ("", ":"):  # an earlier sentence may have opened it
        opens = mark != "’" and not _is_closing(previous)
    else:  # the apostrophe of a plural, as in "boys' hats", opens nothing
        opens = not (rules > 1 and mark == "'" and len(previous) > 3 and previous[-1] in "sS")
    if opens:
        open_quotes[family] = mark
    return opens


@lru_cache(maxsize=1 << 12)
def _clings(token: str, rules: int) -> tuple[bool, bool]:
    """Whether no space goes before a token, and whether none goes after it."""
    category = unicodedata.category(token) if len(token) == 1 else ""
    opens = category in ("Ps", "Pi") or token in ("¿", "¡", "#")
    closes = category in ("Pe", "Pf") or not token.strip(".,;:!?%…")
    joins = token in ("--", "—", "/")
    if rules == 1:
        opens |= category == "Sc"
    elif not token.isascii():
        closes |= _is_closing(token)
        joins |= bool(pattern(_JOINING).fullmatch(token)) or "\uff66" <= token[0] <= "\uff9f"
    return closes or joins or _is_wide(token[0]), opens or joins or _is_wide(token[-1])


def clinging_characters(rules: int) -> list[str]:
    """Return the characters below U+10000 that take no space after a word in a spaced script."""
    return [
        character
        for character in map(chr, range(0x10000))
        if _is_wide(character)
        or (unicodedata.category(character)[0] in "PS" and _clings(character, rules)[0])
    ]


def _belong_together(previous: str, token: str) -> bool:
    """Whether they are a currency sign and its amount, or both in a script without spaces."""
    if len(previous) == 1 and unicodedata.category(previous) == "Sc":
        return token[0].isdigit()
    return is_unspaced(token[0]) and is_unspaced(previous[:1])


def join_words(tokens: Sequence[str], rules: int = RULES) -> str:
    """Join tokens as a person would write them. Adding tokens never changes the earlier text."""
    pieces: list[str] = []
    open_quotes: OpenQuotes = {}
    previous, is_glued = "", True
    for token in filter(None, tokens):
        if token in _PLAIN_QUOTES or (rules > 1 and is_quote(token)):
            clings_after = follow_quote(token, previous, open_quotes, rules)
            clings_before = not clings_after
        else:
            clings_before, clings_after = _clings(token, rules)
        is_glued = is_glued or clings_before or (rules > 1 and _belong_together(previous, token))
        pieces.append(token if is_glued else f" {token}")
        previous, is_glued = token, clings_after
    return "".join(pieces)
