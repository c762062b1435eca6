"""The functions of `import nextword` that span packages. Each is one command."""

import codecs
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack, cast

from nextword.errors import UserError
from nextword.executor import Executor
from nextword.keywords import accepts, types
from nextword.loading import load
from nextword.model import LanguageModel
from nextword.ngram import toolkit
from nextword.ngram.arpa import is_arpa
from nextword.ngram.binary import is_binary, is_model_file
from nextword.ngram.counting.count_tables import CountTables
from nextword.ngram.counting.inputs import Locations
from nextword.ngram.deferred import deferred
from nextword.ngram.model import MarkovModel
from nextword.ngram.prune_settings import PruneSettings
from nextword.ngram.quantized.model import KIND as QUANTIZED
from nextword.ngram.quantized.model import QuantizedModel
from nextword.ngram.settings import CountSettings, NgramSettings
from nextword.ngram.tree.model import NgramModel
from nextword.query.token_scorer import Text
from nextword.query_settings import Context
from nextword.settings import PathLike, as_list
from nextword.storage.dataset import Dataset
from nextword.storage.folder import Folder
from nextword.storage.manifest import Stored, open_stored
from nextword.storage.temporary import temporary
from nextword.text.settings import ReadSettings
from nextword.text.vocabulary.spellings import to_utf8
from nextword_cli import conversion, mixing, stages, tracked
from nextword_cli.comparison import Result
from nextword_cli.flags import read_settings
from nextword_cli.job_file import with_job_file
from nextword_cli.named_ngram import built_ngram
from nextword_cli.options import VOCABULARY_LIMITS, read_ngram
from nextword_pipelines import count as counting
from nextword_pipelines import filter as filtering
from nextword_pipelines import prepare as preparing
from nextword_pipelines.filter import FilterSettings, SelectSettings
from nextword_pipelines.prepare import PrepareSettings
from nextword_pipelines.runner import BeamExecutor, BeamSettings, LightExecutor
from nextword_serving.settings import OnnxSettings, ServeSettings
from nextword_training.recipes.named import with_recipe_keywords
from nextword_training.recipes.settings import Recipe
from nextword_training.settings import DiagnoseSettings, TrainSettings

if TYPE_CHECKING:
    from nextword_training.diagnose import Diagnosis


@accepts(PrepareSettings, BeamSettings)
def prepare(
    corpus: Locations = (),
    out: PathLike = "",
    *,
    sentences: Iterable[str] | None = None,
    **settings: Unpack[types.PrepareKeywords],
) -> Dataset:
    """Tokenise files, folders, globs or URLs, or else `sentences`, into the dataset `out`."""
    with _job(corpus, sentences, out, settings) as (corpus, given, executor):
        return preparing.prepare(
            corpus, out, read_settings(given, PrepareSettings), executor=executor
        )


@accepts(CountSettings, BeamSettings)
def count(
    sources: Locations,
    out: PathLike,
    *,
    source_weights: Sequence[float] = (),
    **settings: Unpack[types.CountKeywords],
) -> CountTables:
    """Count the n-grams of datasets, adding any count tables and count files among `sources`."""
    chosen, executor = read_settings(settings, CountSettings), _executor(settings)
    return counting.count(sources, out, chosen, executor=executor, source_weights=source_weights)


@accepts(NgramSettings, PrepareSettings, BeamSettings)
def build_ngram(
    sources: Locations = (),
    out: PathLike = "",
    *,
    sentences: Iterable[str] | None = None,
    name: str | None = None,
    promote: bool = False,
    quantize: bool = False,
    **settings: Unpack[types.NgramKeywords],
) -> MarkovModel:
    """Estimate a model from text files, datasets and counts, or else from `sentences`.

    `out` is a folder, an ARPA file such as `lm.arpa.gz`, or a KenLM file such as `lm.bin`.
    `quantize` stores its values in 8 bits. `name` registers the model, and `promote` makes it the
    champion if it is better.
    """
    with _job(sources, sentences, out, settings) as (sources, given, executor):
        chosen = read_ngram(given), read_settings(given, PrepareSettings)
        with built_ngram(sources, out, chosen, executor, name, promote, quantize) as stored:
            if is_model_file(out) and executor.is_embedded and not quantize:
                return NgramModel(temporary(stored.copy_to))
    return cast(MarkovModel, _written(out, quantize))


@accepts(TrainSettings, without_defaults=[Recipe])
def train(
    dataset: Locations,
    out: PathLike,
    *,
    weights: Sequence[float] = (),
    callbacks: Any = None,
    logger: Any = None,
    name: str | None = None,
    promote: bool = False,
    **settings: Unpack[types.TrainKeywords],
) -> LanguageModel:
    """Train a neural model, or resume its training, and track it in MLflow.

    Several datasets are read in the shares `weights`. `callbacks` and `logger` are Lightning's.
    `name` registers it, and `promote` makes it the champion if it is better. A setting whose
    default is `Ellipsis` comes from the recipe unless it is given.
    """
    more: dict[str, Any] = {"weights": weights, "callbacks": callbacks, "logger": logger}
    tracked.train_and_register(
        dataset, out, _training(settings), name=name, promote=promote, **more
    )
    return load(out)


@accepts(PrepareSettings, NgramSettings, TrainSettings, BeamSettings, without_defaults=[Recipe])
def run(
    corpus: Locations = (),
    out: PathLike = "",
    *,
    sentences: Iterable[str] | None = None,
    name: str | None = None,
    promote: bool | None = None,
    **settings: Unpack[types.RunKeywords],
) -> list[Result]:
    """Go from text to an n-gram model, an LSTM and their mixture, and compare the three.

    `corpus` may be a `job.toml`, which the other arguments then override. Each result stands for
    its model wherever one is wanted, as in `nextword.load(results[-1])`.
    """
    own = {"out": out or None, "name": name, "promote": promote}
    own = {key: value for key, value in own.items() if value is not None}
    job = with_job_file({**settings, **own, "corpus": as_list(corpus)})
    out = job.get("out", "")
    with _job(job["corpus"] or (), sentences, out, job) as (corpus, given, executor):
        return stages.run(
            corpus,
            out,
            preparing=read_settings(given, PrepareSettings),
            ngram=read_ngram(given, skip=VOCABULARY_LIMITS),
            training=_training(job),
            name=job.get("name"),
            promote=job.get("promote", False),
            executor=executor,
        )


def mix(
    models: Sequence[PathLike],
    out: PathLike,
    *,
    weights: Sequence[float] | None = None,
    tune: Text | None = None,
    context: Context = "sentence",
    exact: bool = False,
    workers: int | None = None,
) -> LanguageModel:
    """Interpolate models by `weights`, or by the weights that suit the file or sentences `tune`.

    N-gram models become one back-off model, unless `exact`. `context` is how `tune` is read.
    """
    how: dict[str, Any] = {"weights": weights, "tune": tune, "context": context, "exact": exact}
    executor = LightExecutor(workers)
    write = partial(mixing.mix, models, **how, is_for_file=is_model_file(out), executor=executor)
    return _made(out, write, executor)


@accepts(PruneSettings, BeamSettings)
def prune(
    model: PathLike,
    out: PathLike,
    *,
    tokenizer: str | None = None,
    **settings: Unpack[types.PruneKeywords],
) -> LanguageModel:
    """Drop words, the n-grams that matter least, or those above an order.

    `tokenizer` is for a model that is a file.
    """
    chosen, executor = read_settings(settings, PruneSettings), _executor(settings, LightExecutor)
    write = partial(toolkit.prune, model, settings=chosen, tokenizer=tokenizer, executor=executor)
    if executor.is_embedded and not (chosen.max_bytes or chosen.quantize):
        return _made(out, write, executor)
    write(out)
    return _written(out, chosen.quantize)


@accepts(OnnxSettings, BeamSettings)
def convert(
    source: PathLike,
    out: PathLike,
    *,
    nemo: bool = False,
    tokenizer: str | None = None,
    **settings: Unpack[types.ConvertKeywords],
) -> LanguageModel | None:
    """Write a folder, ARPA, a KenLM file, ONNX, or counts, as the ending of `out` says.

    Returns the model that was written; None for ONNX and counts. `nemo` spells subwords in NeMo's
    coding, and `tokenizer` is for a source that is a file.
    """
    executor = _executor(settings, LightExecutor)
    # Returning the source saves parsing the ARPA file.
    if is_arpa(out) and toolkit.kind_of(source) != "ngram":
        source, tokenizer = load(source, tokenizer), None
    onnx = read_settings(settings, OnnxSettings)
    conversion.convert(
        source,
        out,
        quantize=onnx.quantize,
        nemo=nemo,
        tokenizer=tokenizer,
        onnx=onnx if settings.keys() - {"quantize", "workers", "beam_options"} else None,
        executor=executor,
    )
    if is_model_file(out):
        return _written(source if is_arpa(out) and not nemo else out, onnx.quantize)
    return None if Folder.at(out).info().is_file else _written(out)


@accepts(FilterSettings, BeamSettings)
def filter_corpus(
    model: PathLike, corpus: Locations, out: PathLike, **settings: Unpack[types.FilterKeywords]
) -> Stored:
    """Score each document, and keep a band of them. The result can be given as a corpus."""
    chosen = read_settings(settings, FilterSettings)
    return filtering.filter_corpus(model, corpus, out, chosen, executor=_executor(settings))


@accepts(SelectSettings, BeamSettings)
def select(
    in_domain: Locations, pool: Locations, out: PathLike, **settings: Unpack[types.SelectKeywords]
) -> Stored:
    """Keep the documents of `pool` that are most like `in_domain`. The result is a corpus."""
    chosen = read_settings(settings, SelectSettings)
    return filtering.select(in_domain, pool, out, chosen, executor=_executor(settings))


@accepts(DiagnoseSettings, ReadSettings)
def diagnose(
    models: Locations, text: PathLike, out: PathLike, **settings: Unpack[types.DiagnoseKeywords]
) -> "list[Diagnosis]":
    """Chart how far the gradients of neural models flow back through a text."""
    chosen = read_settings(settings, DiagnoseSettings), read_settings(settings, ReadSettings)
    return tracked.diagnose_and_attach(as_list(models), text, out, *chosen)


@accepts(ServeSettings)
def serve(model: PathLike, **settings: Unpack[types.ServeKeywords]) -> None:
    """Serve a model over HTTP until SIGINT or SIGTERM, under the key in NEXTWORD_API_KEY."""
    from nextword_serving import server

    server.serve(model, read_settings(settings, ServeSettings))


@contextmanager
def _job(
    files: Locations, sentences: Iterable[str] | None, out: PathLike, settings: Mapping[str, Any]
) -> Iterator[tuple[Locations, Mapping[str, Any], BeamExecutor]]:
    """Yield a Beam job's input, settings and executor. `sentences` become a temporary file."""
    executor = _executor(settings)
    if not os.fspath(out) or (files == ()) == (sentences is None):
        raise UserError("Give `out`, and either the files to read or `sentences`.")
    if sentences is None:
        yield files, settings, executor
        return
    if isinstance(sentences, str) or not executor.is_embedded:
        raise UserError("`sentences` is a list of strings, for this machine; else give a file.")
    with tempfile.TemporaryDirectory() as folder:
        with open(path := f"{folder}/sentences.txt", "wb") as file:
            file.write(codecs.BOM_UTF8)  # so that no sentence is taken for a format's magic bytes
            file.writelines(to_utf8(re.sub("[\r\n]", " ", line) + "\n") for line in sentences)
        yield path, {**settings, "format": "text", "encoding": "utf-8"}, executor


def _training(settings: Mapping[str, Any]) -> TrainSettings:
    return with_recipe_keywords(read_settings(settings, TrainSettings), settings)


def _executor(settings: Mapping[str, Any], kind: type[BeamExecutor] = BeamExecutor) -> BeamExecutor:
    beam = read_settings(settings, BeamSettings)
    return kind(beam.workers, beam.beam_options)


def _written(model: PathLike, is_quantized: bool = False) -> LanguageModel:
    """Return a model that a job has written. A cluster's is fetched or parsed at its first use."""
    if isinstance(model, LanguageModel):
        return model
    if is_arpa(model) or (is_binary(model) and is_quantized):
        return deferred(NgramModel, partial(load, Folder.at(model).uri), model)
    family = {"ngram": NgramModel, QUANTIZED: QuantizedModel}.get(toolkit.kind_of(model) or "")
    return family.of_job(open_stored(model)) if family else load(model)


def _made(out: PathLike, write: Callable[[PathLike], object], executor: Executor) -> LanguageModel:
    """Run `write` and return its model. For a file, write a temporary folder and convert that."""
    if not is_model_file(out):
        write(out)
        return _written(out)
    toolkit.check_destination(out)

    def store(folder: Folder) -> Stored:
        write(folder.uri)
        toolkit.convert(folder.uri, out, executor=executor)
        return open_stored(folder)

    return NgramModel(temporary(store))
