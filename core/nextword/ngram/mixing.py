"""Interpolates several n-gram models into one back-off model.

The result lists every n-gram that any member lists, with exactly their weighted mean probability.
Where it backs off it only approximates that mean, as each member has its own back-off weights.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from nextword.arrays.indexing import gather
from nextword.executor import Executor
from nextword.jit import kernel
from nextword.mixture.members import Member, note_case_mismatch, shared_codec
from nextword.ngram.arpa import LOG10_ZERO
from nextword.ngram.tree import flat_ngrams, layout
from nextword.ngram.tree.assembly import levels_from_records
from nextword.ngram.tree.layout import Bounds, Level, Values
from nextword.ngram.tree.levels import ngram_records
from nextword.ngram.tree.model import NgramModel
from nextword.ngram.tree.sharding import Records, write_scattered
from nextword.ngram.tree.suffixes import normalising_backoffs, suffix_rows
from nextword.safety.derived import mixed_support
from nextword.storage.folder import Folder
from nextword.storage.lineage import Origins
from nextword.storage.manifest import Stored
from nextword.storage.output import Output
from nextword.text.codec import Codec
from nextword.text.vocabulary import UNK, Vocabulary

Masses = NDArray[np.float64]
MemberShard = tuple[int, int]  # the indices of a model and of one of its shards


def mix_models(
    models: Sequence[NgramModel], weights: Masses, out: Folder, executor: Executor
) -> Stored:
    """Write the interpolated model. Each of `models` must have an ARPA form."""
    codec = _with_one_unknown_word(shared_codec(models), models)
    note_case_mismatch(models)
    inputs = {"mixed": [model.stored.content_fingerprint for model in models]}
    settings = {"weights": weights.tolist(), "tokenizer": codec.tokenizer.fingerprint}
    origins = Origins({"member": [model.stored for model in models]})
    with Output(out, layout.KIND, settings, inputs, origins=origins) as output:
        if output.finished:
            return output.finished
        words, scratch = codec.vocabulary, output.scratch
        mean = _Mean(models, words, weights)
        unigrams = mean.unigrams.copy()
        unigrams[words.bos_id] = -np.inf
        parts = [(at, shard) for at, model in enumerate(models) for shard in range(model.shards)]
        found = executor.map("plan shards", mean.sample, parts, scratch, unit="shards")
        samples = [np.empty((mean.order - 1, 0), np.int32)]
        samples += [np.array(sample, np.int32) for sample, _ in found]
        bounds, shards = flat_ngrams.plan(samples, sum(ngrams for _, ngrams in found)), []
        if parts:
            task = partial(mean.scatter, scratch, bounds)
            sizes = [ngrams for _, ngrams in found]
            names = executor.map("merge n-grams", task, parts, scratch, sizes=sizes, unit="n-grams")
            levels_of = partial(mean.levels, scratch, names, len(bounds))
            shards = flat_ngrams.write_shards(output, "mix", bounds, levels_of, executor)
        is_assumed = all(model.tokenizer_is_assumed for model in models)
        info = layout.described(codec) | {"tokenizer_is_assumed": is_assumed}
        files = codec.save(output.data)
        files |= mixed_support(models, words, len(shards), output, executor)
        return layout.commit_model(output, files, unigrams, bounds, shards, layout.Traits(), info)


def _with_one_unknown_word(codec: Codec, models: Sequence[NgramModel]) -> Codec:
    """Keep one spelling of the unknown word in the vocabulary, and drop the others.

    One model's unknown word, such as `[unk]`, may be a plain word of another. If a file listed both
    it and `<unk>`, every reader would take `<unk>` as the unknown word and lose the other.
    """
    words = codec.vocabulary
    spellings = dict.fromkeys(model.vocabulary[model.vocabulary.unk_id] for model in models)
    unknown = next((spelling for spelling in spellings if spelling != UNK), UNK)
    dropped = [words.index(other) for other in spellings if other != unknown and other in words]
    if not dropped:
        return codec
    kept = words.spellings.take(np.delete(np.arange(len(words)), dropped))
    return codec.with_vocabulary(Vocabulary.from_words(kept, unknown))


class _Mean:
    """The models' n-grams and their mean probability, all in the ids of the shared vocabulary."""

    def __init__(self, models: Sequence[NgramModel], words: Vocabulary, weights: Masses) -> None:
        self._models, self._unknown = models, words.unk_id
        self._members = members = [Member(model, words) for model in models]
        self.order = max(model.order for model in models)
        ids = np.arange(len(words), dtype=np.uint32)
        self._own_ids = [member.own(ids) for member in members]
        has = [np.exp(member.restrict(np.zeros(1, np.float32), ids)) for member in members]
        self._shares = weights[:, None] * np.array(has)
        # The unknown word sums all the words that are mapped to it. These are the further ones.
        self._unknowns = [
            np.setdiff1d(np.flatnonzero(member.shared_ids == words.unk_id), own[words.unk_id])
            for member, own in zip(members, self._own_ids, strict=True)
        ]
        self.unigrams = self.score(ids.view(np.int32)[None])

    def score(self, records: Records) -> Values:
        """Return the log of the mean probability."""
        mean = np.zeros(records.shape[1])
        for at, model in enumerate(self._models):
            own = gather(self._own_ids[at].view(np.int32), records[: model.order])
            chances = np.exp(model.tree.score_records(own)[0], dtype=np.float64)
            for word in self._unknowns[at]:
                own[0, is_unknown := records[0] == self._unknown] = word
                logprobs = model.tree.score_records(own[:, is_unknown])[0]
                chances[is_unknown] += np.exp(logprobs, dtype=np.float64)
            _add_shares(chances, records[0], self._shares[at], mean)
        return np.log(mean.clip(10**LOG10_ZERO, 1, mean), mean).astype(np.float32)

    def sample(self, part: MemberShard) -> tuple[list[list[int]], int]:
        listed = self._listed(part)
        samples = [flat_ngrams.sample_contexts(records, self.order) for records, _ in listed]
        return np.hstack(samples).tolist(), sum(len(logprobs) for _, logprobs in listed)

    def scatter(self, scratch: Folder, bounds: Bounds, part: MemberShard) -> str:
        name = "listed-{}-{}".format(*part)
        write_scattered(scratch, name, bounds, *flat_ngrams.stacked(self._listed(part), self.order))
        return name

    def levels(self, scratch: Folder, names: Sequence[str], shards: int, shard: int) -> list[Level]:
        """Build a shard that lists each of the members' n-grams once, and normalise it."""
        records, values = flat_ngrams.gather(scratch, names, shards, shard, self.order)
        levels, shorter = levels_from_records(records, values), np.exp(self.unigrams)
        for depth, level in enumerate(levels, 1):
            ngrams = ngram_records(levels, depth)
            suffixes = suffix_rows(levels, depth, len(self.unigrams))
            above = levels[depth - 2]
            if depth > 1 and len(above.words) and not above.first_successor[1]:
                # The first parent is a stub, so its children's suffixes are in an earlier shard.
                rows = int(level.first_successor[above.first_child[1]])
                suffixes[:rows] = len(shorter) + np.arange(rows)
                shorter = np.append(shorter, np.exp(self.score(ngrams[:-1, :rows].copy())))
            chances = np.exp(logprobs := self.score(ngrams))
            backoffs, shorter = normalising_backoffs(level, chances, suffixes, shorter), chances
            levels[depth - 1] = replace(level, logprobs=logprobs, backoffs=backoffs)
        return levels

    def _listed(self, part: MemberShard) -> list[flat_ngrams.Valued]:
        model, ids = self._models[part[0]], self._members[part[0]].shared_ids.view(np.int32)
        levels = model.levels(part[1])
        return [
            (gather(ids, flat_ngrams.checked_records(model, levels, order)), level.logprobs)
            for order, level in enumerate(levels, 2)
        ]


@kernel
def _add_shares(chances: Masses, words: Records, shares: Masses, mean: Masses) -> None:
    """`shares` is the member's weight for each word that it has, and 0 for the others."""
    for at in range(len(mean)):
        mean[at] += chances[at] * shares[np.uint32(words[at])]
