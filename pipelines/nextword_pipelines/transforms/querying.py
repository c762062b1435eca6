"""Transforms that tokenise or score each element, and a model for Beam's `RunInference`."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.ml.inference.base import ModelHandler, PredictionResult
from apache_beam.utils.shared import Shared

from nextword.errors import UserError
from nextword.keywords import accepts
from nextword.loading import load
from nextword.model import LanguageModel
from nextword.scoring import LineScore
from nextword.settings import PathLike, settings_among
from nextword.storage.folder import Folder
from nextword.text.reading import document_lines
from nextword.text.settings import ReadSettings
from nextword.text.tokenizers import TRAINED, Tokenizer
from nextword.text.vocabulary.spellings import to_utf8
from nextword_pipelines.prepare.codec import supplied_codec
from nextword_pipelines.prepare.codec_settings import CodecSettings

_BATCH = {"min_batch_size": 256, "max_batch_size": 2048}


class Tokenize(beam.PTransform):
    """Turn texts into a list of tokens for each of their lines that is not blank."""

    @accepts(CodecSettings)
    def __init__(self, **settings: Any) -> None:
        """Take the tokenizer that the settings name; `like` names a model that has it."""
        super().__init__()
        self._tokenizer, _ = supplied_codec(settings_among(CodecSettings, settings))
        if self._tokenizer.name in TRAINED and not self._tokenizer.model:
            raise UserError(
                f"The tokenizer {self._tokenizer.name} must first learn from a corpus; give it to "
                "WriteDataset or BuildNgram, and name their output here as `like`."
            )

    def expand(self, texts: beam.PCollection) -> beam.PCollection:
        return texts | beam.BatchElements(**_BATCH) | beam.FlatMap(_tokenize, self._tokenizer)


def _tokenize(texts: list[str], tokenizer: Tokenizer) -> list[list[str]]:
    reading = ReadSettings(split_sentences=tokenizer.split_sentences)
    lines = [line for text in texts for line in document_lines(text, reading)]
    spaced = tokenizer.separate(tokenizer.tidy(to_utf8("\n".join([*lines, ""])), True))
    rows = (line.split(" ") for line in spaced.tobytes().decode().split("\n"))
    sentences = [tokens for row in rows if (tokens := list(filter(None, row)))]
    Metrics.counter("nextword", "tokenized tokens").inc(sum(map(len, sentences)))
    return sentences


def _address(model: PathLike) -> str:
    """Return an address that means the same model on every worker, for as long as the job runs."""
    if not (address := os.fspath(model)).startswith("models:/"):
        return Folder.at(address).uri
    from nextword.registry.names import find_version

    return find_version(address).uri


def _scores(model: LanguageModel, texts: Sequence[str], per_token: bool) -> list[LineScore]:
    scores = model.explain(texts, per_token=per_token)
    Metrics.counter("nextword", "scored texts").inc(len(scores))
    Metrics.counter("nextword", "scored tokens").inc(sum(score.tokens for score in scores))
    Metrics.counter("nextword", "unknown tokens").inc(sum(score.oovs for score in scores))
    return scores


class Score(beam.PTransform):
    """Pair each element with its `LineScore`: `logprob`, `tokens`, `oovs` and `per_token`.

    `model` is a model, its address, or the result of `BuildNgram` in the same pipeline. `text`
    gives the sentence of an element that is not itself one.
    """

    def __init__(
        self,
        model: PathLike | beam.PCollection,
        *,
        text: Callable[[Any], str] | None = None,
        per_token: bool = False,
    ) -> None:
        super().__init__()
        is_built_here = isinstance(model, beam.PCollection)
        self._model = beam.pvalue.AsSingleton(model) if is_built_here else _address(model)
        self._text, self._per_token = text, per_token

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        scoring = beam.ParDo(_Scoring(self._text, self._per_token), self._model)
        return elements | beam.BatchElements(**_BATCH) | scoring


class _Scoring(beam.DoFn):
    def __init__(self, text: Callable[[Any], str] | None, per_token: bool) -> None:
        self._text, self._per_token = text, per_token
        self._shared = Shared()  # one model for all the threads of a process
        self._model: LanguageModel | None = None

    def process(self, batch: list[Any], address: Any) -> Iterator[tuple[Any, LineScore]]:
        if self._model is None:
            self._model = self._shared.acquire(lambda: load(address))
        texts = list(map(self._text, batch)) if self._text else batch
        yield from zip(batch, _scores(self._model, texts, self._per_token), strict=True)


class NextwordModelHandler(ModelHandler[str, PredictionResult, LanguageModel]):
    """Scores sentences under `RunInference`. Each result's `inference` is a `LineScore`."""

    def __init__(self, model: PathLike, *, per_token: bool = False) -> None:
        super().__init__()
        self._address, self._per_token = _address(model), per_token

    def load_model(self) -> LanguageModel:
        return load(self._address)

    def run_inference(
        self, batch: Sequence[str], model: LanguageModel, inference_args: Any = None
    ) -> Iterable[PredictionResult]:
        scores = zip(batch, _scores(model, batch, self._per_token), strict=True)
        return [PredictionResult(text, score, self._address) for text, score in scores]

    def update_model_path(self, model_path: str | None = None) -> None:
        self._address = model_path or self._address

    def batch_elements_kwargs(self) -> dict[str, int]:
        return _BATCH

    def get_metrics_namespace(self) -> str:
        return "nextword"
