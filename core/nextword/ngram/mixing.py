"""Interpolates several n-gram models into one back-off model.

The result lists every n-gram that any member lists, with exactly their weighted mean probability.
Where it backs off it only approximates that mean, as each member has its own back-off weights.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from nextword.executor import Executor
from nextword.mixture.members import Member, note_case_mismatch, shared_codec
from nextword.ngram.arpa import LOG10_ZERO
from nextword.ngram.tree import flat_ngrams, layout
from nextword.ngram.tree.layout import Bounds, Level, Values
from nextword.ngram.tree.model import NgramModel
from nextword.ngram.tree.renormalising import normalised_levels
from nextword.ngram.tree.sharding import Records, write_scattered
from nextword.safety.derived import derived_files
from nextword.storage.folder import Folder
from nextword.storage.lineage import Origins
from nextword.storage.manifest import Stored
from nextword.storage.output import Output
from nextword.text.codec import Codec
from nextword.text.vocabulary import UNK, Vocabulary

MemberShard = tuple[int, int]  # the indices of a model and of one of its shards


def mix_models(
    models: Sequence[NgramModel], weights: NDArray[np.float64], out: Folder, executor: Executor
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
        unigrams = mean.score(np.arange(len(words), dtype=np.int32)[None])
        unigrams[words.bos_id] = -np.inf
        parts = [(at, shard) for at, model in enumerate(models) for shard in range(model.shards)]
        found = executor.map("plan shards", mean.sample, parts, scratch, unit="shards")
        samples = [np.empty((mean.order - 1, 0), np.int32)]
        samples += [np.array(sample, np.int32) for sample, _ in found]
        bounds, shards = flat_ngrams.plan(samples, sum(ngrams for _, ngrams in found)), []
        if parts:
            task = partial(mean.scatter, scratch, bounds)
            names = executor.map("merge n-grams", task, parts, scratch, unit="shards")
            levels_of = partial(mean.levels, scratch, names, len(bounds))
            shards = flat_ngrams.write_shards(output, "mix", bounds, levels_of, executor)
        is_assumed = all(model.tokenizer_is_assumed for model in models)
        info = layout.described(codec) | {"tokenizer_is_assumed": is_assumed}
        files = codec.save(output.data)
        files |= derived_files(models, words, len(shards), output, executor)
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

    def __init__(
        self, models: Sequence[NgramModel], words: Vocabulary, weights: NDArray[np.float64]
    ) -> None:
        self._models, self._weights, self._unknown = models, weights, words.unk_id
        self._members = [Member(model, words) for model in models]
        self._unknowns = [np.flatnonzero(each.shared_ids == words.unk_id) for each in self._members]
        self.order = max(model.order for model in models)

    def score(self, records: Records) -> Values:
        """Return the log of the mean probability. The unknown word sums all words mapped to it."""
        mean, ids = np.zeros(records.shape[1]), records.view(np.uint32)
        is_unknown = ids[0] == self._unknown
        for at, (model, member) in enumerate(zip(self._models, self._members, strict=True)):
            own = member.own(ids[: model.order]).view(np.int32)
            logprobs = member.restrict(model.tree.score_records(own)[0], ids[0])
            chances, unknown = np.exp(logprobs, dtype=np.float64), own[:, is_unknown]
            chances[is_unknown] = 0
            for word in self._unknowns[at]:
                unknown[0] = word
                chances[is_unknown] += np.exp(model.tree.score_records(unknown)[0], dtype=float)
            mean += self._weights[at] * chances
        return np.log(np.clip(mean, 10**LOG10_ZERO, 1)).astype(np.float32)

    def sample(self, part: MemberShard) -> tuple[list[list[int]], int]:
        listed = self._listed(part)
        samples = [flat_ngrams.sample_contexts(records, self.order) for records, _ in listed]
        return np.hstack(samples).tolist(), sum(len(logprobs) for _, logprobs in listed)

    def scatter(self, scratch: Folder, bounds: Bounds, part: MemberShard) -> str:
        name = "listed-{}-{}".format(*part)
        write_scattered(scratch, name, bounds, *flat_ngrams.stacked(self._listed(part), self.order))
        return name

    def levels(self, scratch: Folder, names: Sequence[str], shards: int, shard: int) -> list[Level]:
        records, _ = flat_ngrams.gather(scratch, names, shards, shard, self.order)
        return normalised_levels(records, self.score)

    def _listed(self, part: MemberShard) -> list[flat_ngrams.Valued]:
        model, ids = self._models[part[0]], self._members[part[0]].shared_ids.view(np.int32)
        levels = model.levels(part[1])
        return [
            (ids[flat_ngrams.checked_records(model, levels, order)], level.logprobs)
            for order, level in enumerate(levels, 2)
        ]
