"""The records that the search's kernels share.

A hypothesis stands for all alignments that spell one text and end in one label. Its finished words
are a chain of `WORD` records, and its likeliest alignment is a chain of `EMISSION` records. Both
chains point backwards, to a lower index, and begin at record 0.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Records = NDArray[Any]


def _record(**fields: str) -> np.dtype[Any]:
    return np.dtype(list(fields.items()), align=True)


# What lies between two labels: nothing, a possible end of a word without a space, or a space.
JOINED, GLUED, SPACED = range(3)
NONE = -1  # for any index

LABEL = _record(
    text="i4",  # the label prints as bytes[text:key] ...
    key="i4",  # ... and is looked up as bytes[key:end], which is in the lexicon's case
    end="i4",
    before="i2",  # JOINED, GLUED or SPACED
    after="i2",
)

# A node of a trie over bytes. Node 0 is the root, and a node's children are adjacent and sorted.
NODE = _record(
    first_child="i4",
    word="i4",  # the word or phrase that ends here, or NONE
    logprob="f4",  # in a lexicon, the total unigram probability of the words that begin so
    children="i2",
    byte="i2",
)

# What the hot words' automaton adds to each node of its trie.
HOT = _record(
    gain="f8",  # earned on reaching the node, by all the phrases that end there
    credit="f8",  # lent to an unfinished phrase, so that it survives until its end
    fallback="i4",  # the node of the longest proper suffix
    is_excused="i4",  # whether the word being spelled begins an unknown hot word
)

WORD = _record(
    key="u8",  # a hash of the text up to the word's end
    spelling="u8",  # a hash of the word alone
    total="f8",  # the weighted scores and the bonuses of the whole chain
    logprob="f8",  # the word's own; an estimate until `is_scored`
    previous="i4",
    id="i4",
    unknown_bytes="i4",  # what an unknown word pays for, or 0
    emission="i4",  # of its last label; only valid until `is_scored`
    gap="i2",  # what follows: GLUED or SPACED, or JOINED for the start and the end of the sentence
    is_scored="i1",
    has_ngram_estimate="i1",
    is_listed="i1",  # whether its score has been asked for
)

EMISSION = _record(
    previous="i4",
    label="i4",
    frame="i4",
    previous_end="i4",  # the frame after the last one of the previous label
    gap="i4",  # what came before the label
)

HYPOTHESIS = _record(
    key="u8",  # a hash of the text, `last` and `gap`
    spelling="u8",  # a hash of the unfinished word
    acoustic="f8",
    largest="f8",  # the largest term of `acoustic`, which supplied `emission` and `end`
    gains="f8",  # from hot words
    outlook="f8",  # an estimate for the unfinished word and hot phrase
    score="f8",
    word="i4",
    emission="i4",
    node="i4",  # in the lexicon, or NONE if the unfinished word has left it
    hot="i4",
    size="i4",  # bytes of the unfinished word
    last="i4",  # the last frame's label, or NONE if that has no text
    end="i4",  # the frame after the last one with text
    gap="i2",  # `after` of the last label with text, or what the next emission follows
    emits="i2",  # the gap before this frame's emission, which has no record yet; or NONE
)

HEADER = _record(
    weight="f8",
    length_bonus="f8",
    byte_nats="f8",  # what an unknown word pays for each byte
    unknown_logprob="f8",  # the estimate for a word outside the lexicon, apart from its bytes
    margin="f8",
    label_margin="f8",  # how far below the best of its frame a label may be
    beam="i8",
    kept="i8",  # hypotheses to keep of those that have the same future
    context="i8",  # words that decide a hypothesis's future
    stride="i8",  # frames between two stops for scores
    unknown="i8",  # the unknown word's id, or NONE if the model scores spellings, not ids
    eos="i8",
    frame="i8",  # frames consumed so far
    hypotheses="i8",
    words="i8",
    emissions="i8",
    wanted="i8",  # candidates for which the next frame needs room
    stage="i8",  # LISTENING, CLOSED or FINISHED
)
LISTENING, CLOSED, FINISHED = range(3)
