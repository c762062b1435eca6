"""Prunes a model: drops words, the n-grams above an order, or those that `entropy` ranks lowest.

Every phase has a task for each slab, so nothing but the vocabulary passes through the driver.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from nextword.errors import UserError
from nextword.executor import Executor
from nextword.ngram.prune_settings import PruneSettings
from nextword.ngram.pruning import rewriting
from nextword.ngram.pruning.budget import most_that_fit
from nextword.ngram.pruning.selection import SCRATCH_BYTES, Choice, Mask, Ranked
from nextword.ngram.slabs import Slabs
from nextword.ngram.tree import flat_ngrams, layout
from nextword.ngram.tree.filtering import KeptWords
from nextword.ngram.tree.layout import Level
from nextword.ngram.tree.unopened import UnopenedModel
from nextword.progress import note
from nextword.safety.derived import pruned_support
from nextword.settings import to_dict
from nextword.storage.folder import Folder
from nextword.storage.lineage import Origins
from nextword.storage.manifest import Stored
from nextword.storage.output import Output
from nextword.text.reading.word_lists import read_vocabulary
from nextword.text.vocabulary import MARKERS
from nextword.text.vocabulary.word_table import ABSENT

# From an exact model and an empty scratch folder to the bytes of the form that the user gets.
Measure = Callable[[Stored, Folder, Executor], int]

_VOCABULARY_SHARE = 2 / 3  # of `max_bytes`, at most, so that n-grams have room too


def pruning(
    model: UnopenedModel, settings: PruneSettings, measure: Measure
) -> Callable[[Folder, Executor], Stored]:
    """Read any word list, and return the rest of the job. The model must have an ARPA form."""
    is_kept = _in_lexicon(model, settings)
    words = len(model.unigrams) if is_kept is None else int(is_kept.sum())
    if settings.max_ngrams is not None and settings.max_ngrams < words:
        raise UserError(
            f"max_ngrams={settings.max_ngrams} is below the model's {words:,} unigrams, which "
            "always stay; give more, or drop words with --vocabulary."
        )
    return partial(_prune, model, settings, is_kept, measure)


def most_phases(model: UnopenedModel, settings: PruneSettings) -> int:
    """Meeting `max_bytes` takes a few trials, each of which has phases of its own."""
    return 3 * model.order + 16 + 80 * (settings.max_bytes is not None)


def _prune(
    model: UnopenedModel,
    settings: PruneSettings,
    is_kept: Mask | None,
    measure: Measure,
    out: Folder,
    executor: Executor,
) -> Stored:
    inputs = {"pruned": model.stored.content_fingerprint}
    if is_kept is not None:
        inputs["words"] = model.vocabulary.restricted(is_kept)[0].fingerprint
    opened = partial(
        Output,
        kind=layout.KIND,
        settings=to_dict(settings),
        inputs=inputs,
        origins=Origins({"parent": [model.stored]}),
    )
    with opened(out) as output:
        job = _Job(settings, output, opened, executor, measure)
        return output.finished or job.run(model, is_kept)


def _in_lexicon(model: UnopenedModel, settings: PruneSettings) -> Mask | None:
    """Mark the markers and the words that `settings.vocabulary` lists."""
    if (path := settings.vocabulary) is None:
        return None
    words, tokenizer = model.vocabulary, model.codec.tokenizer
    if tokenizer.is_subword:
        raise UserError(
            f"The tokenizer {tokenizer} has its own vocabulary; leave out --vocabulary."
        )
    listed = read_vocabulary(path, tokenizer)
    ids = words.lookup(listed.spellings, ABSENT)
    ids[listed.marker_ids] = words.marker_ids
    is_kept = np.zeros(len(words), bool)
    is_kept[ids[ids != ABSENT]] = True
    if is_kept.sum() == len(MARKERS):
        raise UserError(
            f"The model has none of the words in {path}; check that they are in the model's case "
            "and language."
        )
    if len(lacking := np.flatnonzero(ids == ABSENT)):
        note(
            f"The model lacks {len(lacking):,} of the {len(ids) - len(MARKERS):,} words in {path}, "
            f"such as {listed[lacking[0]]!r}. They stay unknown."
        )
    return is_kept


class _Job:
    def __init__(
        self,
        settings: PruneSettings,
        output: Output,
        opened: Callable[[Folder], Output],
        executor: Executor,
        measure: Measure,
    ) -> None:
        self._settings, self._output, self._opened = settings, output, opened
        self._executor, self._measure = executor, measure

    def run(self, model: UnopenedModel, is_kept: Mask | None) -> Stored:
        settings, output = self._settings, self._output
        order = min(settings.order or model.order, model.order)
        if settings.max_bytes is not None:
            is_kept = self._affordable_words(model, is_kept, settings.max_bytes)
        if order == 1 or not settings.is_by_worth:
            return self._narrowed(model, order, is_kept, output)
        if is_kept is not None:
            with self._opened(output.scratch / "restricted") as step:
                model = UnopenedModel(step.finished or self._narrowed(model, order, is_kept, step))
        output.require_space(SCRATCH_BYTES * sum(model.facts["ngrams"][1:order]))
        slabs = Slabs.of(model, order, output.scratch / "ranking")
        ranked = Ranked(slabs, model.vocabulary, settings.chosen_ranking, self._executor)

        def write(choice: Choice, output: Output, is_last: bool = False) -> Stored:
            levels_of = partial(rewriting.chosen_levels, slabs, choice)
            return self._write(
                model, replace(slabs, order=choice.order), levels_of, output, is_last
            )

        def size_with(count: int) -> int:
            return self._trial(f"ngrams-{count}", lambda trial: write(ranked.best(count), trial))

        if settings.threshold is not None:
            return write(ranked.at_least(settings.threshold), output, True)
        if settings.max_ngrams is not None:
            return write(ranked.best(settings.max_ngrams - slabs.words), output, True)
        count = most_that_fit(size_with, 0, ranked.ngrams, settings.max_bytes or 0)
        return write(ranked.best(count), output, True)

    def _affordable_words(
        self, model: UnopenedModel, given: Mask | None, limit: int
    ) -> Mask | None:
        """Drop the rarest words if the vocabulary would crowd out the n-grams. A lexicon stays."""
        words, priority = model.vocabulary, model.unigrams.copy()
        priority[words.marker_ids] = np.inf
        ranks = np.argsort(np.argsort(-priority, kind="stable"))

        @cache
        def size_with(count: int) -> int:
            is_kept = given if count == len(words) else ranks < count
            return self._trial(f"words-{count}", partial(self._narrowed, model, 1, is_kept))

        is_fixed = given is not None or model.codec.tokenizer.is_subword
        least = len(words) if is_fixed else min(len(MARKERS) + 1, len(words))
        share = limit if self._settings.order == 1 else limit * _VOCABULARY_SHARE
        if size_with(len(words)) <= share:
            return given
        if size_with(least) > limit:
            what = (
                f"the {least if given is None else given.sum():,} words" if is_fixed else "one word"
            )
            raise UserError(
                f"max_bytes={limit:,} is too small: a model with only {what} takes "
                f"{size_with(least):,} bytes; give more."
            )
        if least == len(words):
            return given
        count = most_that_fit(size_with, least, len(words) - 1, share)
        note(
            f"The model's {len(words):,} words alone take {size_with(len(words)):,} bytes, so only "
            f"the {count:,} likeliest stay. To choose the words yourself, give --vocabulary."
        )
        return ranks < count

    def _trial(self, name: str, write: Callable[[Output], Stored]) -> int:
        """Return the size of what `write` stores. It is recorded, for a rerun to reuse."""
        scratch, record = self._output.scratch, f"size-{name}"
        if not scratch.exists(record):
            with self._opened(scratch / "trial" / name) as trial:
                stored = trial.finished or write(trial)
            size = self._measure(stored, scratch / "trial" / f"{name}-form", self._executor)
            scratch.write_bytes(record, b"%d" % size)
            scratch.delete("trial")
        return int(scratch.read_bytes(record))

    def _narrowed(
        self, model: UnopenedModel, order: int, is_kept: Mask | None, output: Output
    ) -> Stored:
        """Write the model with fewer orders or words."""
        slabs = Slabs.of(model, order, output.scratch)
        if is_kept is None:
            return self._write(model, slabs, partial(rewriting.cut_levels, slabs), output)
        rewriting.save_words(output.scratch, kept := KeptWords(is_kept))
        levels_of = partial(rewriting.restricted_levels, slabs)
        return self._write(model, slabs, levels_of, output, kept=kept)

    def _write(
        self,
        model: UnopenedModel,
        slabs: Slabs,
        levels_of: Callable[[int], list[Level]],
        output: Output,
        is_last: bool = False,
        kept: KeptWords | None = None,
    ) -> Stored:
        """Commit a model that has a shard for each slab. `is_last` frees their scratch files."""
        codec, unigrams, shards = model.codec, model.unigrams, []
        bounds = slabs.bounds if slabs.order > 1 else slabs.bounds[:1]
        if kept:
            codec = codec.with_vocabulary(codec.vocabulary.restricted(kept.is_kept)[0])
            unigrams, bounds = kept.unigrams(unigrams), kept.bounds(bounds)
        if slabs.order > 1:
            task = partial(_write_shard, output.data, bounds, levels_of)
            shards = replace(slabs, scratch=output.scratch).map("prune", task, self._executor)
        if is_last:
            slabs.clear(self._executor)
        files = codec.save(output.data)
        files |= pruned_support(model, codec.vocabulary, len(shards), output, self._executor)
        info = flat_ngrams.inherited(model) | layout.described(codec)
        return layout.commit_model(output, files, unigrams, bounds, shards, model.traits, info)


def _write_shard(
    data: Folder, bounds: layout.Bounds, levels_of: Callable[[int], list[Level]], slab: int
) -> layout.WrittenShard:
    return layout.write_shard(data, bounds, slab, levels_of(slab))
