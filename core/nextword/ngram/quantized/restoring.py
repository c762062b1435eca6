"""Turns a quantised trie back into a tree of contexts."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from nextword.executor import Executor, map_in_order
from nextword.ngram.quantized import lookup
from nextword.ngram.quantized.model import QuantizedModel
from nextword.ngram.tree import flat_ngrams, layout
from nextword.ngram.tree.flat_ngrams import Listed, Spilled
from nextword.ngram.tree.layout import Values
from nextword.ngram.tree.sharding import Records
from nextword.safety.support import copied
from nextword.storage.folder import Folder
from nextword.storage.lineage import Origins
from nextword.storage.manifest import Stored
from nextword.storage.output import Output

RUN_CONTEXTS = 1 << 15


def restore_model(model: QuantizedModel, out: Folder, executor: Executor) -> Stored:
    """Write a quantised model as an exact one, with the same quantised values."""
    inputs, origins = {"restored": model.stored.content_fingerprint}, {"parent": [model.stored]}
    with Output(out, layout.KIND, {}, inputs, origins=Origins(origins)) as output:
        if output.finished:
            return output.finished

        def spill(words: range) -> list[Spilled]:
            runs = _runs(model, np.array([words], np.int32), model.unigrams[words].copy())
            return [
                flat_ngrams.spill(output, f"{words.start}-{at}", model.order, ngrams)
                for at, ngrams in enumerate(runs)
            ]

        spilled = list(chain(*map_in_order(spill, model.pieces, executor.workers)))
        bounds, shards = flat_ngrams.assemble(output, model.order, spilled, executor)
        files, traits = model.codec.save(output.data), layout.Traits()
        files |= copied(model.stored, output.data)
        return layout.commit_model(
            output, files, model.unigrams, bounds, shards, traits, flat_ngrams.inherited(model)
        )


def _runs(model: QuantizedModel, records: Records, logprobs: Values) -> Iterator[Listed]:
    """Yield these n-grams and all that start with them, a bounded run at a time."""
    if len(records) == model.order:
        yield Listed(records, logprobs, np.zeros_like(logprobs))
        return
    for start in range(0, len(logprobs), RUN_CONTEXTS):
        part = slice(start, start + RUN_CONTEXTS)
        contexts = np.ascontiguousarray(records[:, part])
        backoffs, counts, words, scores = lookup.successors(model.address, contexts)
        yield Listed(contexts, logprobs[part], backoffs)
        longer = np.vstack([words.view(np.int32), contexts.repeat(counts, axis=1)])
        yield from _runs(model, longer, scores)
