"""What can be done with a finished n-gram model: convert, quantise, prune and mix it.

A source is a loaded model or anything that `nextword.load` takes. `out` is a model folder, or an
ARPA file if it ends in `.arpa` or `.lm`, with or without `.gz`, `.bz2`, `.xz` or `.zst`.
"""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.executor import Executor, ThreadExecutor
from nextword.loading import load
from nextword.mixture import tuned_weights
from nextword.mixture.weights import checked_weights
from nextword.model import LanguageModel
from nextword.ngram.arpa import is_arpa, is_arpa_source, refuse_foreign_ending
from nextword.ngram.arpa.reading import read_arpa
from nextword.ngram.arpa.writing import require_arpa_form, write_arpa
from nextword.ngram.binary import is_binary_source
from nextword.ngram.binary.probing_model import ProbingModel
from nextword.ngram.mixing import mix_models
from nextword.ngram.model import HistoryModel
from nextword.ngram.prune_settings import PruneSettings
from nextword.ngram.pruning import prune_model
from nextword.ngram.quantized.build import quantize_model, restore_model
from nextword.ngram.quantized.model import KIND as QUANTIZED
from nextword.ngram.quantized.model import QuantizedModel
from nextword.ngram.tree import layout
from nextword.ngram.tree.model import NgramModel
from nextword.query.token_scorer import Text
from nextword.storage.folder import Folder, PathLike
from nextword.storage.manifest import Stored
from nextword.storage.output import Output, check_claimable
from nextword.storage.temporary import temporary
from nextword.text.reading.files import find_files

Build = Callable[[Folder], Stored]


class Written(NamedTuple):
    ngrams: list[int]  # by order; empty for a model without n-grams
    size_bytes: int
    weights: list[float] | None = None  # of a mixture


def convert(
    source: PathLike,
    out: PathLike,
    *,
    quantize: bool = False,
    tokenizer: str | None = None,
    executor: Executor | None = None,
) -> Written:
    """Write an n-gram model as a folder, a quantised folder or ARPA, or copy any other model.

    `tokenizer` is for an ARPA source.
    """
    executor = executor or ThreadExecutor()
    refuse_foreign_ending(out)
    if quantize and is_arpa(out):
        raise UserError(f"A quantised model is a folder, and {out} names an ARPA file; rename it.")
    if quantize:
        check_claimable(Folder.at(out), QUANTIZED)
        model = _tree(source, "quantised", tokenizer, executor)
        return _deliver(out, lambda folder: quantize_model(model, folder, executor), executor)
    if is_arpa(out):
        return _export(_tree(source, "written as ARPA", tokenizer, executor), out, executor)
    is_file = not isinstance(source, LanguageModel) and is_arpa_source(source)
    if is_file and not is_binary_source(source):
        return _deliver(
            out, lambda to: read_arpa(source, to, tokenizer=tokenizer, executor=executor), executor
        )
    stored = load(source, tokenizer, executor=executor).stored
    if stored is None:
        raise UserError("This model is only in memory, so it has no folder to copy; save it.")
    return summary(_copy(stored, Folder.at(out)))


def prune(
    source: PathLike,
    out: PathLike,
    settings: PruneSettings,
    *,
    tokenizer: str | None = None,
    executor: Executor | None = None,
) -> Written:
    """Drop the n-grams that matter least, or those above an order."""
    executor = executor or ThreadExecutor()
    _check_destination(out)
    model = _tree(source, "pruned", tokenizer, executor)
    return _deliver(out, lambda folder: prune_model(model, settings, folder, executor), executor)


def mix(
    sources: Sequence[PathLike],
    out: PathLike,
    *,
    weights: Sequence[float] | None = None,
    tune: Text | None = None,
    executor: Executor | None = None,
) -> Written:
    """Interpolate n-gram models into one, by given `weights` or by those that suit a text best."""
    executor = executor or ThreadExecutor()
    given = check_mixing(len(sources), weights, tune)
    _check_destination(out)
    models = [_tree(source, "mixed into one table", None, executor) for source in sources]
    chosen = tuned_weights(models, tune or "") if given is None else given
    written = _deliver(out, lambda folder: mix_models(models, chosen, folder, executor), executor)
    return written._replace(weights=chosen.tolist())


def check_mixing(
    models: int, weights: Sequence[float] | None, tune: Text | None
) -> NDArray[np.float64] | None:
    """The given weights, if any. This finds a mistake before the models take time to load."""
    if models < 2:
        raise UserError("A mixture needs two models or more; name another.")
    if (weights is None) == (tune is None):
        raise UserError("Give either --weights, or --tune with a held-out text to fit them to.")
    if isinstance(tune, str | os.PathLike):
        find_files(tune)
    return None if weights is None else checked_weights(weights, models)


def is_backoff_table(model: LanguageModel) -> bool:
    """Whether the model has an ARPA form, which `mix`, `prune` and quantising need."""
    return isinstance(model, HistoryModel) and model.has_arpa_form


def _tree(source: PathLike, purpose: str, tokenizer: str | None, executor: Executor) -> NgramModel:
    model = load(source, tokenizer, executor=executor)
    if isinstance(model, ProbingModel):
        raise model.cannot_list(purpose)
    if isinstance(model, HistoryModel):
        model.stored.verify()  # or damage would pass into a model that looks sound
    if isinstance(compact := model, QuantizedModel):
        return NgramModel(temporary(lambda folder: restore_model(compact, folder, executor)))
    if not isinstance(model, NgramModel):
        name = model.stored.root if model.stored else "This model"
        raise UserError(
            f"{name} is not an n-gram model, so it cannot be {purpose}; give one that is."
        )
    require_arpa_form(model, purpose)
    return model


def _check_destination(out: PathLike) -> None:
    refuse_foreign_ending(out)
    if not is_arpa(out):
        check_claimable(Folder.at(out), layout.KIND)


def _deliver(out: PathLike, build: Build, executor: Executor) -> Written:
    """Building reads its own files at random, so a model for an object store is built on disk."""
    if is_arpa(out):
        return _export(NgramModel(temporary(build)), out, executor)
    folder = Folder.at(out)
    return summary(build(folder) if folder.is_local else _copy(temporary(build), folder))


def _export(model: NgramModel, out: PathLike, executor: Executor) -> Written:
    return Written(write_arpa(model, out, workers=executor.workers), Folder.at(out).info().size)


def _copy(stored: Stored, out: Folder) -> Stored:
    manifest = stored.manifest
    stored.verify()
    # Two trainings can share their settings and inputs, and must not share a data folder.
    inputs = manifest.inputs | {"copy of": stored.content_fingerprint}
    with Output(out, manifest.kind, manifest.settings, inputs) as output:
        if output.finished:
            return output.finished
        for name in manifest.files:
            with output.data.create(name) as stream:
                stream.write(stored.data.read_buffer(name))
        return output.commit(manifest.files, manifest.info)


def summary(stored: Stored) -> Written:
    return Written(stored.manifest.info.get("ngrams", []), stored.size_bytes)
