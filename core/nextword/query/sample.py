"""One sample as it grows from its prompt. A word that may not be shown is taken back."""

import numpy as np

from nextword.query.primitives import Predictor, State
from nextword.query.sentences import ANY_SENTENCE, context_sentences
from nextword.query.spacing import are_spaced, spacing_tail
from nextword.query.states import context_ids
from nextword.query.subword_search import is_in_word, pieces_of, spells_words, word_tail
from nextword.safety.screen import Screen, tail_of

_MOST_REFUSALS = 64  # a sample ends early once this many of its words have been refused


class Prompt:
    def __init__(self, model: Predictor, text: str) -> None:
        self.text, self._tokenizer = text, (tokenizer := model.codec.tokenizer)
        model.mismatch_watch.see([text])
        # Not `state_after`: a cached state can differ by rounding, and a seed must reproduce.
        self.state = model.read(model.start(), context_ids(model.codec, text))
        self._line = line = text.rpartition("\n")[2]
        self._has_ended = bool(line) and not context_sentences(tokenizer, line, ANY_SENTENCE)[-1]
        if tokenizer.rules == 1 or spells_words(tokenizer):
            tokens = [
                model.vocabulary[word] for word in context_ids(model.codec, line, "").tolist()
            ]
        else:  # an unknown token's script or quotation mark matters too
            tokens = tokenizer.tokenize(line)
        self._tail = spacing_tail(tokens, tokenizer.rules)
        self._tail_length = len(tokenizer.join(self._tail))

    def followed_by(self, tokens: list[str]) -> str:
        """Return the prompt as it was typed, unknown words included, followed by `tokens`."""
        added = self._tokenizer.join(self._tail + tokens)[self._tail_length :]
        # A subword model begins a sentence without a space, so decide here whether one is needed.
        if self._has_ended and spells_words(self._tokenizer):
            added = added.removeprefix(" ")
            added = " " * next(are_spaced(self._line, [added[:1]], self._tokenizer.rules)) + added
        return self.text + (added.removeprefix(" ") if self.text[-1:].isspace() else added)


class Sample:
    """A sample's text shows only whole words that have passed the screen.

    Those are the first `_settled` tokens of `_drawn`; the rest belong to an unfinished word. After
    each `take`, the caller must advance `state` by the id `unread`, unless that is None.
    """

    def __init__(
        self, model: Predictor, prompt: Prompt, screen: Screen | None, random: np.random.Generator
    ) -> None:
        self._model, self._prompt, self._screen, self.random = model, prompt, screen, random
        self.state, self.is_running = prompt.state, True
        self.unread: int | None = None
        self._drawn: list[str] = []
        self._settled = self._refusals = 0
        self._banned: list[int] = []  # ids that may not begin the word that is being drawn
        self._pieces = (
            pieces_of(model.codec) if screen and spells_words(model.codec.tokenizer) else None
        )
        is_subword = model.codec.tokenizer.is_subword
        if (
            self._pieces
            and is_subword
            and prompt.text.endswith(" ")
            and word_tail(prompt.text[:-1])
        ):
            self._banned = np.flatnonzero(self._pieces.extends).tolist()  # its last word has ended
        self._before, self._word = tail_of(prompt.text), ""
        self._start: tuple[State, int] = None, 0  # the state before that word, and its first id
        self._shown = -1, ""  # how many tokens `text` has, and that text

    @property
    def banned(self) -> list[int]:
        """The ids that must not be drawn next."""
        return self._banned if self._settled == len(self._drawn) else []

    @property
    def text(self) -> str:
        if self._shown[0] != self._settled:
            self._shown = self._settled, self._prompt.followed_by(self._drawn[: self._settled])
        return self._shown[1]

    def take(self, word: int | None, max_tokens: int) -> None:
        """Add the token that was drawn. None, like `</s>`, ends the sample."""
        pieces, self.unread = self._pieces, None
        word = None if word == self._model.vocabulary.eos_id else word
        if pieces and self._word:
            goes_on = word is not None and pieces.extends[word] and is_in_word(self._word[-1])
            is_partial = word is not None and not pieces.is_usable[word]  # part of a character
            if not (goes_on or is_partial or self._settle()):
                return
        if word is None:
            self.is_running = False
            return
        if not self._word:
            self._start = self.state, word
        self._drawn.append(self._model.vocabulary[word])
        if pieces:
            self._word = self._model.codec.mid_sentence(self._drawn[self._settled :]) or " "
        else:
            self._word = " " + self._drawn[-1]
        is_last = len(self._drawn) == max_tokens
        if (pieces and not is_last) or self._settle():
            self.is_running, self.unread = not is_last, None if is_last else word

    def _settle(self) -> bool:
        """Keep the word that has been drawn, or go back to draw another in its place."""
        word, self._word = self._word, ""
        text = word.lstrip(" ")
        before = self._before if text == word else self._before.rstrip(" ") + " "
        if self._pieces and is_in_word(text[:1] or " ") and (begun := word_tail(before)):
            before, text = before.removesuffix(begun), begun + text  # the prompt began this word
        if not (self._screen and text) or self._screen.allows(before, text):
            self._before, self._settled, self._banned = tail_of(before + text), len(self._drawn), []
            return True
        del self._drawn[self._settled :]
        self.state, first = self._start
        self._banned.append(first)
        self._refusals += 1
        self.is_running = self._refusals < _MOST_REFUSALS
        return False
