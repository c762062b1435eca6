"""The MLflow model: rows of text in, and scores, suggestions or generated text out.

This file travels inside each registered model as a top-level module, beside a copy of the
`nextword` package, so it imports nothing else of ours.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, get_type_hints

import pandas as pd
from mlflow import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import Array

from nextword import UserError
from nextword.errors import unknown_name
from nextword.loading import load
from nextword.query.subword_search import spells_words
from nextword.query.warm_up import warm_up
from nextword.query_settings import Sampling, SuggestSettings
from nextword.safety.blocking import BlockList
from nextword.sampling import generate_each
from nextword.scoring import finite
from nextword.settings import without_none
from nextword.suggestion import Query, complete, suggest_tokens

TASKS = ("score", "suggest", "generate")
INPUTS = ("text", "prefix", "typed")

Columns = dict[str, list[str | None]]  # by the names in INPUTS

_TYPES = {bool: DataType.boolean, int: DataType.long, float: DataType.double, str: DataType.string}


def signature() -> ModelSignature:
    """Each task fills its own output columns. The parameters are those of the Python calls."""
    params = [
        ParamSpec("task", DataType.string, "score"),
        ParamSpec("context", DataType.string, ""),
        ParamSpec("eos", DataType.boolean, True),
        ParamSpec("block", DataType.string, [], shape=(-1,)),
        ParamSpec("raw", DataType.boolean, False),
    ]
    for settings in (SuggestSettings, Sampling):
        hints = get_type_hints(settings)
        params += [
            ParamSpec(field.name, _TYPES[without_none(hints[field.name])], field.default)
            for field in dataclasses.fields(settings)
        ]
    outputs = {
        "logprob": DataType.double,
        "tokens": DataType.long,
        "suggestions": Array(DataType.string),
        "probabilities": Array(DataType.double),
        "prefix": DataType.string,
        "inserts": Array(DataType.string),
        "generated": DataType.string,
    }
    return ModelSignature(
        inputs=Schema([ColSpec(DataType.string, name, required=False) for name in INPUTS]),
        outputs=Schema([ColSpec(kind, name, required=False) for name, kind in outputs.items()]),
        params=ParamSchema(params),
    )


class PyfuncModel:
    def __init__(self, folder: str) -> None:
        self.model = load(folder)
        warm_up(self.model)  # MLflow reports a server as healthy as soon as this returns.

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any]) -> pd.DataFrame:
        """Return a row for each text. MLflow fills in the defaults of `params` beforehand."""
        try:
            frame = _one_value_a_cell(model_input)
            columns = {name: _strings(frame, name) for name in INPUTS}
            index = frame.index if frame.index.is_unique else None
            return pd.DataFrame(self._answer(columns, params), index=index)
        except UserError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from error

    def _answer(self, columns: Columns, params: dict[str, Any]) -> dict[str, list[Any]]:
        if params["task"] == "suggest":
            return self._suggest(columns, _given(SuggestSettings, params) | _withheld(params))
        if any(columns["prefix"]) or any(typed is not None for typed in columns["typed"]):
            raise UserError("`prefix` and `typed` are for suggestions; set `task` to suggest.")
        texts = [_required(text) for text in columns["text"]]
        model, task = self.model, params["task"]
        if task == "score":
            lines = model.explain(texts, params["context"], params["eos"], per_token=False)
            return {
                "logprob": [finite(line.logprob) for line in lines],
                "tokens": [line.tokens for line in lines],
            }
        if task == "generate":
            sampling = Sampling(**_given(Sampling, params))
            return {"generated": generate_each(model, texts, sampling, **_withheld(params))}
        raise unknown_name("task", task, TASKS)

    def _suggest(self, columns: Columns, settings: dict[str, Any]) -> dict[str, list[Any]]:
        """A row has a context and perhaps its own prefix, or else the text of an input box."""
        model, k, words = self.model, settings["k"], settings["words"]
        raw, block = settings["raw"], settings["block"]
        queries, boxes = dict[int, Query](), dict[int, str]()
        for row, (text, prefix, typed) in enumerate(zip(*columns.values(), strict=True)):
            if typed is None or (not typed and (text or prefix)):  # a table's empty cell
                context = _required(text) if prefix is None else text or ""
                queries[row] = Query(context, k, settings["prefix"] if prefix is None else prefix)
            elif text or prefix or settings["prefix"]:
                raise UserError("A row has `typed` beside `text` or `prefix`; give just one.")
            else:
                boxes[row] = typed
        if words == 1 and not spells_words(model.codec.tokenizer):
            found = suggest_tokens(model, list(queries.values()), raw, block)
        else:
            others = {key: value for key, value in settings.items() if key != "prefix"}
            found = [model.suggest(q.context, prefix=q.prefix, **others) for q in queries.values()]
        offers: dict[int, Sequence[tuple[Any, ...]]] = dict(zip(queries, found, strict=True))
        prefixes = {row: query.prefix for row, query in queries.items()}
        for row, typed in boxes.items():
            prefixes[row], offers[row] = complete(model, typed, k, words, raw=raw, block=block)
        rows = range(len(offers))
        answer: dict[str, list[Any]] = {
            "suggestions": [[offer[0] for offer in offers[row]] for row in rows],
            "probabilities": [[offer[1] for offer in offers[row]] for row in rows],
        }
        if boxes:
            answer["prefix"] = [prefixes[row] for row in rows]
            answer["inserts"] = [[o[2 if row in boxes else 0] for o in offers[row]] for row in rows]
        return answer


def _one_value_a_cell(frame: pd.DataFrame) -> pd.DataFrame:
    """MLflow reads {"text": [...], "prefix": [...]} as a single row of lists."""
    if not set(INPUTS) & set(frame.columns):
        raise UserError("The input has no column `text` or `typed`; name its columns.")
    listed = [name for name in frame if frame[name].map(pd.api.types.is_list_like).any()]
    try:
        return frame.explode(listed) if listed else frame
    except ValueError:
        raise UserError(f"{' and '.join(listed)} differ in length; give a value a row.") from None


def _strings(frame: pd.DataFrame, name: str) -> list[str | None]:
    values = frame[name].tolist() if name in frame else [None] * len(frame)
    if not all(isinstance(value, str) or pd.isna(value) is True for value in values):
        raise UserError(f"A value of `{name}` is not text; give a string.")
    return [value if isinstance(value, str) else None for value in values]


def _required(text: str | None) -> str:
    if text is None:
        raise UserError("A value of `text` is missing; give a string in every row.")
    return text


def _given(settings: type[Any], params: dict[str, Any]) -> dict[str, Any]:
    return {field.name: params[field.name] for field in dataclasses.fields(settings)}


def _withheld(params: dict[str, Any]) -> dict[str, Any]:
    return {"raw": params["raw"], "block": BlockList.from_caller(list(params["block"]))}


def _load_pyfunc(data_path: str) -> PyfuncModel:
    """MLflow's entry point."""
    return PyfuncModel(data_path)
