"""Splits paragraphs into sentences, by the marks that Unicode says end one."""

from nextword.text.tokenizers.properties import UNSPACED, pattern

_ABBREVIATIONS = (
    "Mr Mrs Ms Dr Prof St Sr Jr Mt Rev Hon Capt Col Gen Gov Lt Sen Sgt Messrs Mme Fig Vol "
    "vs cf pp e.g i.e"
)
# These marks have other uses too, so they end a sentence only before a space and a word.
_AMBIGUOUS = r"[\p{Sentence_Break=ATerm}!?…]"
# These, such as 。, । and ؟, always do. Unicode lists the Burmese comma among them.
_CERTAIN = r"[\p{Sentence_Break=STerm}--[!?၊]]"
_CLOSERS = r"(?:[\p{Pe}\p{Pf}\p{Pi}\"'_]|[^\S\n]»(?!\S))*+"
_OPENERS = r"(?:«[^\S\n]|[\p{Ps}\p{Pf}\p{Pi}\"'_¿¡])*+"
_NO_ENDING = (  # the full stop of an abbreviation, an initial, or an item's number
    rf"(?:(?<![\w.])(?:{_ABBREVIATIONS.replace('.', '[.]').replace(' ', '|')})"
    r"|(?<![\w'’])[\p{Lu}--I]|^[^\S\n]{0,7}\d(?:\.?\d){0,7})\."
)
_FIRST_LETTER = r"(?!\p{Sentence_Break=Lower}|(?<=No\W{1,9})\d)\w"
# The pattern starts with a mark, and only with the first of a run, so the search is one scan.
_ENDING = (
    rf"(?m)[\p{{Sentence_Terminal}}…](?!\n)(?:(?<={_CERTAIN}){_CERTAIN}*+"
    rf"(?>{_CLOSERS}(?!\S)|[\p{{Pe}}\p{{Pf}}]*+)(?![^\S\n]*+\n)"
    rf"|(?<={_AMBIGUOUS})(?<!{_AMBIGUOUS}{{2}}|{_NO_ENDING}){_AMBIGUOUS}*+{_CLOSERS}"
    rf"(?:[^\S\n]++(?={_OPENERS}{_FIRST_LETTER})"
    rf"|(?<=[!?])(?={UNSPACED})|(?<={UNSPACED}．)(?=\S)))"
)


def split_sentences(text: str, is_mid_line: bool = False) -> str:
    """The text with a line end after each sentence. Nothing else changes."""
    before = "a " * is_mid_line  # so that a number that comes first is not taken for an item's
    return pattern(_ENDING).sub("\\g<0>\n", before + text).removeprefix(before)
