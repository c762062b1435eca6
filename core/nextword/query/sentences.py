"""Splits a query into sentences, for a model whose corpus was split into them."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from nextword.query.spacing import are_spaced
from nextword.text.tokenizers import Tokenizer
from nextword.text.vocabulary import EOS

ANY_SENTENCE = "A"  # stands for any text that could begin a sentence

_TAIL = 40  # characters: enough of a line to tell whether its sentence ends


def _split(text: str, is_mid_line: bool = False) -> list[str]:
    """Return the sentences, which join up to the text. The reader of corpora splits alike."""
    from nextword.text.reading.sentences import split_sentences

    found = split_sentences(text.replace("\n", " ") + "\n", is_mid_line).split("\n")[:-1]
    return [*found[:-2], "".join(found[-2:])] if found[-1].strip() == EOS else found


def sentences_of(tokenizer: Tokenizer, lines: Sequence[str]) -> Sequence[str]:
    """Return the sentences of all the lines. Each line has at least one."""
    return [part for line in lines for part in _split(line)] if tokenizer.split_sentences else lines


def _continuation(line: str, space: str, text: str) -> tuple[bool, list[str]]:
    tail = line[-_TAIL:]
    ends = accumulate(map(len, _split(tail + space + text, len(line) > _TAIL)[:-1]))
    cuts = [end - len(tail + space) for end in ends if end >= len(tail.rstrip())]
    inner = [cut for cut in cuts if cut > 0 and not text[:cut].isspace()]
    return inner != cuts, [text[start:end] for start, end in pairwise([0, *inner, len(text)])]


def continuations(
    line: str, texts: Sequence[str], is_mid_line: bool = False
) -> Iterator[tuple[bool, list[str]]]:
    """Yield whether each text begins a new sentence after `line`, and its own sentences."""
    if not (line.strip() and _continuation(line, " ", ANY_SENTENCE)[0]):
        return ((False, _split(text, is_mid_line)) for text in texts)
    # Without a space, as before a closing quotation mark, the sentence ends later.
    pairs = zip(texts, are_spaced(line, texts), strict=True)
    return (_continuation(line, " " * is_spaced, text) for text, is_spaced in pairs)


def context_sentences(tokenizer: Tokenizer, context: str, following: str) -> list[str]:
    """Return a context's finished sentences, and last its unfinished one, which may be empty.

    Whether a final full stop ends a sentence depends on the text `following` it. Before an empty
    text it does not.
    """
    *earlier, last = context.split("\n")
    sentences = [*sentences_of(tokenizer, [*filter(str.strip, earlier), last])]
    has_ended = tokenizer.split_sentences and following and _ends(sentences[-1], following)
    return [*sentences, ""] if has_ended else sentences


def _ends(line: str, following: str) -> bool:
    if following == ANY_SENTENCE:
        return bool(line.strip()) and _continuation(line, " ", following)[0]
    return next(continuations(line, [following]))[0]
