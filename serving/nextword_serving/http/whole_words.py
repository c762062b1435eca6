"""Joins the scores of a character or subword model's tokens into those of whole words."""

import unicodedata
from collections.abc import Iterator, Sequence

from nextword.query.subword_search import is_in_word, spells_words
from nextword.scoring import LineScore, TokenScore
from nextword.text.codec import Codec
from nextword.text.tokenizers.properties import is_unspaced
from nextword.text.vocabulary import EOS

_MOST_BYTE_PIECES = 16  # that are joined in search of a character's end


def by_words(codec: Codec, line: LineScore) -> LineScore:
    """Return the line with an entry for each word. A space counts towards the word after it."""
    if not (line.per_token and spells_words(codec.tokenizer)):
        return line
    words: list[list[TokenScore]] = []
    for part in _written(codec, line.per_token):
        if words and _goes_on(words[-1][-1].token, part.token):
            words[-1].append(part)
        else:
            words.append([part])
    joined = (_sum("".join(part.token for part in parts).strip(), parts) for parts in words)
    return line._replace(per_token=list(joined))


def _written(codec: Codec, pieces: Sequence[TokenScore]) -> Iterator[TokenScore]:
    """Yield pieces as they read in mid-sentence. Those of one character's bytes come as one."""
    held = []
    for number, piece in enumerate(pieces, 1):
        held.append(piece)
        is_literal = len(held) == 1 and (piece.unknown or piece.token == EOS)
        text = piece.token if is_literal else codec.mid_sentence(p.token for p in held)
        if not text.endswith("\ufffd") or number == len(pieces) or len(held) == _MOST_BYTE_PIECES:
            yield _sum(text, held)
            held = []


def _goes_on(before: str, text: str) -> bool:
    if not before.strip():
        return True
    first = text[:1] or " "
    is_mark = unicodedata.category(first)[0] == "M"
    return is_mark or all(is_in_word(c) and not is_unspaced(c) for c in (before[-1], first))


def _sum(text: str, parts: Sequence[TokenScore]) -> TokenScore:
    order = parts[0].order if len(parts) == 1 else None
    return TokenScore(text, sum(p.logprob for p in parts), order, any(p.unknown for p in parts))
