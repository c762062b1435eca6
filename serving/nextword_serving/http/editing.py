"""What an editor needs around a completion, so that no client has to know how text is spaced."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby, takewhile
from typing import Any

from nextword.query.primitives import Predictor
from nextword.query.sentences import ANY_SENTENCE, context_sentences, sentences_of
from nextword.query.spacing import are_spaced
from nextword.query.subword_search import is_in_word
from nextword.query.typed_text import next_context
from nextword.suggestion import Completion
from nextword.text.codec import Codec
from nextword.text.tokenizers import Tokenizer
from nextword.text.tokenizers.joining import clinging_characters, is_quote, join_words
from nextword.text.tokenizers.properties import is_unspaced

Completer = Callable[[str], tuple[str, Sequence[Completion]]]

_SPLITTING = Tokenizer("word", split_sentences=True)
_CONNECTORS = "'’-"  # typed straight after a word, these go on with it
_IDEOGRAPHIC_PLANES = "\U00020000-\U0003ffff"


def completed(
    codec: Codec, complete: Completer, typed: str, selected: str, following: str | None
) -> dict[str, Any]:
    """Return a `SuggestResponse` without its `model`. `following` asks for an editor's fields."""
    # A selection that begins between words leaves the word before it finished.
    added = " " * bool(selected and not is_in_word(selected[0]) and is_in_word(typed[-1:] or " "))
    prefix, completions = complete(typed + added)
    prefix = prefix.removesuffix(added)
    offers = [{"token": t, "probability": p, "insert": put} for t, p, put in completions]
    if following is None:
        return {"prefix": prefix, "suggestions": offers}
    is_inside_word = is_in_word((selected or prefix)[-1:] or " ")
    suffix = _word_head(following) if is_inside_word else ""
    attaching = _attaching(codec, typed.removesuffix(prefix).rpartition("\n")[2])
    neighbour = following[len(suffix) :][:1].strip("\n")
    has_room = not re.match(attaching, neighbour)
    for offer, completion in zip(offers, completions, strict=True):
        offer["after"] = " " * (has_room and _takes_space(codec.tokenizer, completion.text))
    sentences = context_sentences(_SPLITTING, typed, ANY_SENTENCE)[:-1]
    return {
        "prefix": prefix,
        "suffix": suffix,
        "suggestions": offers,
        "attaching": attaching,
        "sentences": [sentence.strip() for sentence in sentences],
    }


def model_lines(model: Predictor, texts: Iterable[str]) -> Iterator[str]:
    """Cut each text after the sentences past which the model's suggestions start afresh."""
    for text in texts:
        *earlier, last = sentences_of(_SPLITTING, [text])
        line = ""
        for sentence in earlier:
            line += sentence
            if next_context(model, sentence) != sentence:
                yield line
                line = ""
        yield line + last


def _word_head(text: str) -> str:
    """Return the rest of a word that `text` begins in. A dash or a closing quote is not in it."""
    run = "".join(takewhile(lambda c: is_in_word(c) and not is_unspaced(c), text))
    return run.partition("--")[0].rstrip(_CONNECTORS)


def _takes_space(tokenizer: Tokenizer, word: str) -> bool:
    """Whether a space goes between this word and another in its script."""
    last = word[-1]
    pair = [last, last if is_unspaced(last) else "a"]
    return tokenizer.name == "whitespace" or " " in join_words(pair, tokenizer.rules)


def _attaching(codec: Codec, line: str) -> str:
    """Return the class of characters that take no space after the word that follows `line`."""
    if codec.tokenizer.name == "whitespace":  # whose corpus may have set its punctuation apart
        marks = [mark for mark in ".,;:!?" if mark not in codec.vocabulary]
        return rf"[\s{_ranges(marks)}]"
    always, quotes = _fixed_classes(rules := codec.tokenizer.rules)
    spaces = are_spaced(f"{line} a", quotes, rules)
    closing = [mark for mark, is_spaced in zip(quotes, spaces, strict=True) if not is_spaced]
    return rf"[\s{always}{_ranges(closing)}]"


@cache
def _fixed_classes(rules: int) -> tuple[str, list[str]]:
    """Return the ranges that always attach, and the quotation marks, which do when they close."""
    quotes = list(filter(is_quote, map(chr, range(0x3000))))
    always = {*clinging_characters(rules)}.difference(quotes).union(_CONNECTORS)
    return _ranges(always) + _IDEOGRAPHIC_PLANES, quotes


def _ranges(characters: Iterable[str]) -> str:
    """Write characters for a class, in the syntax that Python and JavaScript share."""
    numbered = enumerate(sorted(map(ord, characters)))
    runs = ([code for _, code in run] for _, run in groupby(numbered, lambda p: p[1] - p[0]))
    return "".join(rf"\u{run[0]:04x}" + rf"-\u{run[-1]:04x}" * (len(run) > 1) for run in runs)
