"""Advances the beam over frames: CTC prefix search, which sums the alignments of each text."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextword.ctc import pruning
from nextword.ctc.layout import CLOSED, FINISHED, GLUED, JOINED, LISTENING, NONE, SPACED, Records
from nextword.ctc.spelling import add_word, begin_word, mixed, outlook, spell
from nextword.jit import helper, kernel
from nextword.jit.byte_ops import Bytes

# Why `advance` returned.
NEEDS_FRAMES, NEEDS_SCORES, NEEDS_ROOM, NOT_NUMBERS = range(4)
MERGE_FRAMES = 16  # between two calls of `drop_outrun`
_PADDING = -100  # with which Transformers fills a batch's unused frames
_LEAST_LABELS = 32  # that a frame may try, however narrow the beam

# The labels, their bytes, the lexicon, and the two arrays of `Hotwords`.
Tables = tuple[Records, Bytes, Records, Records, Records]
# The header, the hypotheses, the candidates, the words, the emissions, a hash table of candidates,
# a frame's labels to try, and room for a number for each label or candidate.
Work = tuple[Records, Records, Records, Records, Records, NDArray[np.int32], Any, Any]


@helper
def _choose_labels(header: Any, row: Any, chosen: Any, logprobs: Any) -> int:
    """List a frame's likely labels, best first, and return how many; NONE if the row is invalid.

    A row that sums to 1 with no negative value holds probabilities, and any other holds logits.
    """
    top, least, total = -np.inf, np.inf, 0.0
    for value in row:
        top, least, total = max(top, value), min(least, value), total + value
    if np.isnan(total) or np.isinf(top):
        return NONE
    if top == least == _PADDING:
        return 0
    is_linear = least >= 0 and abs(total - 1) < 0.01
    floor = top * np.exp(-header.label_margin) if is_linear else top - header.label_margin
    negligible = -np.inf if is_linear else min(floor, top - 20)
    count, most, mass = 0, max(header.beam, _LEAST_LABELS), 0.0
    for label in range(len(row)):
        value = np.float64(row[label])
        if value < negligible:
            continue
        mass += value if is_linear else np.exp(np.float32(value - top))
        if value >= floor and (count < most or value > logprobs[count - 1]):
            at = count = min(count + 1, most)
            while at > 1 and logprobs[at - 2] < value:
                chosen[at - 1], logprobs[at - 1], at = chosen[at - 2], logprobs[at - 2], at - 1
            chosen[at - 1], logprobs[at - 1] = label, value
    shift = np.log(mass)
    for at in range(count):
        logprobs[at] = (np.log(logprobs[at]) if is_linear else logprobs[at] - top) - shift
    return count


@helper
def _merge(words: Records, candidates: Records, table: Any, mask: int, count: int) -> int:
    """Keep candidate `count`, or add it to the one with its key. Return the new count."""
    new = candidates[count]
    new.key = mixed(words[new.word].key + new.spelling, 4 * new.last + new.gap)
    slot = np.int64(new.key >> np.uint64(33)) & mask
    while table[slot] != NONE and candidates[table[slot]].key != new.key:
        slot = (slot + 1) & mask
    if table[slot] == NONE:
        table[slot], new.largest = count, new.acoustic
        return count + 1
    old = candidates[table[slot]]
    if new.acoustic > old.largest:
        old.largest, old.emission, old.emits, old.end = (
            new.acoustic,
            new.emission,
            new.emits,
            new.end,
        )
    high, low = max(old.acoustic, new.acoustic), min(old.acoustic, new.acoustic)
    old.acoustic = high + np.log1p(np.exp(np.float32(low - high)))
    old.word = min(old.word, new.word)  # they spell the same, but the older is scored sooner
    return count


@helper
def _expand(tables: Tables, work: Work, tried: int) -> int:
    """Fill the candidates with each hypothesis after each chosen label, and return how many."""
    labels, text, lexicon, hot_nodes, hot = tables
    headers, hypotheses, candidates, words, _, table, chosen, logprobs = work
    header, count, floor, mask = headers[0], 0, -np.inf, 7
    while mask < header.wanted:
        mask = 2 * mask + 1
    for slot in range(mask + 1):
        table[slot] = NONE
    for index in range(header.hypotheses):
        source, spaced, glued = hypotheses[index], NONE, NONE
        for choice in range(tried):
            if source.score + logprobs[choice] + max(header.length_bonus, 0) < floor:
                break
            label = labels[chosen[choice]]
            has_text, is_repeat = label.key > label.text, chosen[choice] == source.last
            is_new = (has_text or label.before == SPACED) and not is_repeat
            widest = max(label.before, source.gap) if is_new and source.size else JOINED
            # Where a word may end without a space, try both ending it and going on.
            for gap in range(SPACED if widest == SPACED else JOINED, widest + 1):
                candidates[count] = source
                new = candidates[count]
                new.acoustic += logprobs[choice]
                new.last = chosen[choice] if has_text else NONE
                if gap == SPACED:
                    spaced = add_word(header, lexicon, words, source, gap) if spaced < 0 else spaced
                    begin_word(hot_nodes, hot, new, spaced, gap)
                elif gap == GLUED:
                    glued = add_word(header, lexicon, words, source, gap) if glued < 0 else glued
                    begin_word(hot_nodes, hot, new, glued, gap)
                if is_new and has_text:
                    new.emits, new.gap = JOINED if new.size else new.gap, label.after
                    spell(text, lexicon, hot_nodes, hot, new, label)
                    if gap < widest and new.node == NONE:
                        continue
                elif is_repeat:
                    new.end = header.frame + 1
                if is_new:
                    new.outlook = outlook(header, lexicon, hot, new)
                score = pruning.score_of(words, new)
                if score >= floor:
                    floor = max(floor, score - header.margin)
                    count = _merge(words, candidates, table, mask, count)
    return count


@helper
def _keep_best(work: Work, count: int) -> None:
    """Make the best candidates the hypotheses, and record the labels that they have emitted."""
    headers, hypotheses, candidates, words, emissions, _, _, scores = work
    header = headers[0]
    floor = pruning.lowest_kept(header, words, candidates, count, scores)
    ties, kept = header.beam, 0
    for index in range(count):
        ties -= candidates[index].score > floor
    for index in range(count):
        new = candidates[index]
        ties -= new.score == floor
        if new.score > floor or (new.score == floor and ties >= 0):
            if new.emits != NONE:
                emission = emissions[header.emissions]
                emission.previous, emission.label, emission.gap = new.emission, new.last, new.emits
                emission.frame, emission.previous_end = header.frame, new.end
                new.emission, new.end, new.emits = header.emissions, header.frame + 1, NONE
                header.emissions += 1
            hypotheses[kept], kept = new, kept + 1
    header.hypotheses = kept


@helper
def _has_room(work: Work, tried: int) -> bool:
    headers, _, candidates, words, emissions, _, _, _ = work
    header = headers[0]
    header.wanted = 2 * header.hypotheses * tried + 1
    return (
        header.wanted <= len(candidates)
        and header.words + header.wanted <= len(words)
        and header.emissions + header.wanted <= len(emissions)
    )


@helper
def _is_a_further_blank(header: Any, label: Any, hypotheses: Records) -> bool:
    """Whether the label changes no hypothesis, as in most frames of a pause."""
    changed = label.key > label.text or label.before == SPACED
    for index in range(0 if changed else header.hypotheses):
        changed |= hypotheses[index].last != NONE
    return not changed


@kernel
def advance(tables: Tables, work: Work, logits: Any, first_frame: int, is_last: bool) -> int:
    """Consume frames until the search needs something, and return what.

    Row 0 of `logits` is frame `first_frame`. With `is_last`, the sentence ends after the last row.
    """
    labels, _, lexicon, _, _ = tables
    headers, hypotheses, _, words, _, _, chosen, logprobs = work
    header = headers[0]
    while header.stage == LISTENING:
        if header.frame - first_frame < len(logits):
            tried = _choose_labels(header, logits[header.frame - first_frame], chosen, logprobs)
        elif is_last:
            chosen[0], logprobs[0], tried = len(labels) - 1, 0.0, 1
        else:
            return NEEDS_FRAMES
        if tried == NONE:
            return NOT_NUMBERS
        if not _has_room(work, tried):
            return NEEDS_ROOM
        if tried:
            pruning.put_best_first(header, words, hypotheses, work[2])
            if header.frame and header.frame % MERGE_FRAMES == 0:
                pruning.drop_outrun(header, words, hypotheses, work[2], work[5])
            if tried == 1 and _is_a_further_blank(header, labels[chosen[0]], hypotheses):
                for index in range(header.hypotheses):
                    hypotheses[index].acoustic += logprobs[0]
            else:
                _keep_best(work, _expand(tables, work, tried))
        if header.frame - first_frame == len(logits):
            header.stage = CLOSED
            return NEEDS_SCORES
        header.frame += 1
        if header.frame % header.stride == 0 and pruning.has_unscored(header, words, hypotheses):
            return NEEDS_SCORES
    if header.stage == FINISHED:
        return NEEDS_FRAMES
    if not _has_room(work, 1):
        return NEEDS_ROOM
    for index in range(header.hypotheses):
        hypotheses[index].word = add_word(header, lexicon, words, hypotheses[index], JOINED)
        hypotheses[index].outlook = 0.0
    header.stage = FINISHED
    return NEEDS_SCORES
