"""What can be done with a finished n-gram model: convert, quantise, prune and mix it.

A source is a loaded model or anything that `nextword.load` takes. `out` is a model folder; an ARPA
file if it ends in `.arpa` or `.lm`, with or without `.gz`, `.bz2`, `.xz` or `.zst`; or a KenLM
binary file if it ends in `.bin`, `.binary` or `.klm`.
"""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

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
from nextword.ngram.arpa.writing import export_arpa, require_arpa_form
from nextword.ngram.binary import is_binary, is_binary_source, is_model_file
from nextword.ngram.binary.probing_model import KIND as PROBING
from nextword.ngram.binary.probing_model import ProbingModel
from nextword.ngram.binary.writing import copy_binary, write_binary
from nextword.ngram.mixing import mix_models
from nextword.ngram.model import HistoryModel
from nextword.ngram.nemo import in_nemo_coding
from nextword.ngram.prune_settings import PruneSettings
from nextword.ngram.pruning import most_phases, pruning
from nextword.ngram.quantized.build import QUANTIZING_PHASES, quantize_model
from nextword.ngram.quantized.model import KIND as QUANTIZED
from nextword.ngram.quantized.model import QuantizedModel
from nextword.ngram.quantized.restoring import restore_model
from nextword.ngram.tree import layout
from nextword.ngram.tree.model import NgramModel
from nextword.ngram.tree.unopened import UnopenedModel
from nextword.progress import note
from nextword.query.token_scorer import Text
from nextword.storage.claims import check_claimable
from nextword.storage.copying import copy_stored
from nextword.storage.folder import Folder, PathLike
from nextword.storage.large_file import refuse_folder, work_folder
from nextword.storage.manifest import Stored, held_kind, open_stored
from nextword.storage.temporary import temporary
from nextword.text.reading.files import find_files

Build = Callable[[Folder, Executor], Stored]  # it is pickled for a cluster


class Written(NamedTuple):
    ngrams: list[int]  # by order; empty for a model without n-grams
    size_bytes: int
    weights: list[float] | None = None  # of a mixture


def convert(
    source: PathLike,
    out: PathLike,
    *,
    quantize: bool = False,
    nemo: bool = False,
    tokenizer: str | None = None,
    executor: Executor | None = None,
) -> Written:
    """Write an n-gram model as a folder, ARPA or a KenLM file, or copy any other model.

    `nemo` spells its subwords in NeMo's coding. `tokenizer` is for a source that is a file.
    """
    executor = executor or ThreadExecutor()
    if nemo:
        source = in_nemo_coding(_tree(source, "coded for NeMo", tokenizer, ThreadExecutor()))
        tokenizer = None
    if quantize or is_model_file(out):
        check_destination(out, quantize)
        if is_binary(out) and not quantize and kind_of(source) != layout.KIND:
            source, tokenizer = load(source, tokenizer), None
            if isinstance(source, ProbingModel):
                return Written(copy_binary(source, out), Folder.at(out).info().size)
        form = "written as a KenLM file" if is_binary(out) else "written as ARPA"
        purpose = "quantised" if quantize else form
        with _exact(source, out, purpose, tokenizer, executor) as model:
            return deliver_exact(model.stored, out, quantize, executor)
    refuse_foreign_ending(out)
    executor = _on_this_machine(executor, "Importing or copying a model")
    is_file = not isinstance(source, LanguageModel) and is_arpa_source(source)
    if is_file and not is_binary_source(source):
        return _deliver(
            out, lambda to, by: read_arpa(source, to, tokenizer=tokenizer, executor=by), executor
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
    """Drop words, the n-grams that matter least, or those above an order."""
    executor = executor or ThreadExecutor()
    if settings.max_bytes and not is_model_file(out) and kind_of(source) == QUANTIZED:
        settings = replace(settings, quantize=True)
    check_destination(out, settings.quantize)
    with _exact(source, out, "pruned", tokenizer, executor) as model:
        build = pruning(model, settings, partial(_size_as, Folder.at(out), settings.quantize))
        return _deliver(out, build, executor, settings.quantize, most_phases(model, settings))


def _size_as(out: Folder, quantize: bool, stored: Stored, work: Folder, executor: Executor) -> int:
    """Return the bytes that an exact model would take at `out`, whose lineage records that path."""
    if is_converted := quantize or is_model_file(out.uri):
        deliver_exact(stored, (work / out.uri.rpartition("/")[2]).uri, quantize, executor)
    files = (work if is_converted else stored.root).listing(recursive=True)
    return sum(file.size or 0 for file in files) + 2 * len(json.dumps(out.uri))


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
    check_destination(out)
    models = [_tree(source, "mixed into one table", None, executor) for source in sources]
    chosen = tuned_weights(models, tune or "") if given is None else given
    written = _deliver(out, partial(mix_models, models, chosen), executor)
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


@contextmanager
def _exact(
    source: PathLike, out: PathLike, purpose: str, tokenizer: str | None, executor: Executor
) -> Iterator[UnopenedModel]:
    """Yield the source as an exact model that the executor's tasks can read."""
    if not tokenizer and kind_of(source) == layout.KIND:
        is_open = isinstance(source, LanguageModel)
        stored = cast(NgramModel, source).stored if is_open else open_stored(source)
    else:
        here = _on_this_machine(executor, "Converting the source to an exact model")
        stored = _tree(source, purpose, tokenizer, here).stored
    require_arpa_form(model := UnopenedModel(stored), purpose)
    root, target = stored.root, Folder.at(out)
    if executor.is_embedded:
        yield model if root.is_local else UnopenedModel(stored.on_disk())
    elif root.is_local and (root.flush == "never" or not target.is_local):
        # It is a temporary folder, a download, or on a disk that the workers need not share.
        yield UnopenedModel(stored.copy_to(shared := work_folder(target, "source")))
        shared.delete()
    else:
        yield model


def kind_of(source: PathLike) -> str | None:
    """Return the kind of a model that is open, or of a stored folder, without opening it."""
    if isinstance(source, ProbingModel):  # whose `stored` would read the whole file
        return PROBING
    if isinstance(source, LanguageModel):
        return source.stored.manifest.kind if source.stored else None
    is_folder = not (os.fspath(source).startswith("models:") or Folder.at(source).info().is_file)
    return held_kind(Folder.at(source)) if is_folder else None


def _on_this_machine(executor: Executor, what: str) -> Executor:
    if executor.is_embedded:
        return executor
    note(f"{what} runs on this machine, and not on the cluster.")
    return ThreadExecutor(executor.workers)


def check_destination(out: PathLike, quantize: bool = False) -> None:
    refuse_foreign_ending(out)
    if is_model_file(out):
        refuse_folder(Folder.at(out))
    else:
        check_claimable(Folder.at(out), QUANTIZED if quantize else layout.KIND)
    if quantize and is_arpa(out):
        raise UserError(f"A quantised model is a folder or FILE.bin, and {out} is ARPA; rename it.")


def _deliver(
    out: PathLike, build: Build, executor: Executor, quantize: bool = False, phases: int = 0
) -> Written:
    """Write the exact model that `build` stores, in the form that `out` and `quantize` ask for."""
    if not (quantize or is_model_file(out)):
        return summary(_store(Folder.at(out), build, executor, phases))
    if executor.is_embedded:
        exact = temporary(lambda to: _store(to, build, executor, phases))
        return deliver_exact(exact, out, quantize, executor)
    exact = _store(work_folder(Folder.at(out), "model"), build, executor, phases)
    written = deliver_exact(exact, out, quantize, executor)
    exact.root.delete()
    return written


def deliver_exact(stored: Stored, out: PathLike, quantize: bool, executor: Executor) -> Written:
    if is_binary(out):
        workers = _on_this_machine(executor, "Writing a KenLM file").workers
        counts = write_binary(NgramModel(stored.on_disk()), out, quantize, workers)
        return Written(counts, Folder.at(out).info().size)
    if not quantize:
        return Written(*export_arpa(stored, out, executor))
    build = partial(quantize_model, UnopenedModel(stored))
    return summary(_store(Folder.at(out), build, executor, QUANTIZING_PHASES))


def _store(out: Folder, build: Build, executor: Executor, phases: int) -> Stored:
    """Run `build`. On one machine, a model for an object store is built on the disk and copied."""
    if executor.is_embedded and not out.is_local:
        return _copy(temporary(lambda to: _store(to, build, executor, phases)), out)
    try:
        return executor.run(partial(build, out), out, work := work_folder(out, "job"), phases)
    finally:
        work.delete()


def _copy(stored: Stored, out: Folder) -> Stored:
    # Two trainings can share their settings and inputs, and must not share a data folder.
    return copy_stored(stored, out, {"copy of": stored.content_fingerprint}, "parent")


def summary(stored: Stored) -> Written:
    return Written(stored.manifest.info.get("ngrams", []), stored.size_bytes)
