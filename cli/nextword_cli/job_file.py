"""`job.toml`: the sources of a `run` and the settings of its stages, in one file.

A job is handled as flat keywords, like those of `nextword.run`.
"""

import json
import os
import posixpath
import re
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any, get_args, get_origin

from nextword.errors import UserError, unknown_name
from nextword.ngram.settings import NgramSettings
from nextword.settings import convert_values, field_names, to_dict, type_hints
from nextword.storage.folder import Folder, read_file
from nextword_cli.options import VOCABULARY_LIMITS
from nextword_pipelines.prepare import PrepareSettings
from nextword_training.recipes.settings import Recipe
from nextword_training.settings import TrainSettings

JOB_FILE = "job.toml"
STAGES: dict[str, type[Any]] = {
    "prepare": PrepareSettings,
    "ngram": NgramSettings,
    "train": TrainSettings,
}

_OWN_KEYS = {
    "corpus": list,
    "out": str,
    "name": str,
    "promote": bool,
    "workers": int,
    "beam_options": list,
}
_WANTED = {list: "a list of strings", str: "a string", bool: "true or false", int: "a whole number"}
_LARGEST_BYTES = 16 << 20
_BACKSLASHES = "put a path with backslashes in 'single quotes'"


def with_job_file(given: Mapping[str, Any]) -> dict[str, Any]:
    """If `corpus` begins with a job file, return its values, overridden by the `given` ones."""
    first, *others = given["corpus"] or [""]
    if not os.fspath(first).lower().endswith(".toml") or given.get("format"):
        return dict(given)
    job = _read(Folder.at(first))
    merged = job | dict(given) | {"corpus": others or job.get("corpus", [])}
    merged["set"] = [*job.get("set", ()), *given.get("set", ())]
    if "smoothing" in given and given["smoothing"] != "add-delta" and "delta" not in given:
        merged.pop("delta", None)
    if not merged["corpus"]:
        raise UserError(f'{first} names no text; add corpus = ["PATH"] above its first table.')
    return merged


def job_text(own: Mapping[str, Any], *settings: Any) -> bytes:
    """Return the file for a job's own keys and the settings of each of the `STAGES`."""
    lines = ["# `nextword run` takes this file in place of a corpus. Flags override it."]
    lines += _assignments(own, "")
    for stage, chosen in zip(STAGES, settings, strict=True):
        values = {key: value for key, value in to_dict(chosen).items() if _is_kept(chosen, key)}
        changes = [change.partition("=") for change in values.pop("set", ())]
        lines += ["", f"[{stage}]", *_assignments(values, stage)]
        if stage == "train":
            recipe = {key.strip().replace("-", "_"): text.strip() for key, _, text in changes}
            typed = convert_values(Recipe, recipe).items()
            lines += ["", "[train.set]"]
            lines += [f"{key} = {_toml('none' if v is None else v)}" for key, v in typed]
    return "\n".join([*lines, ""]).encode(errors="replace")  # a file's name may not be UTF-8


def _is_kept(settings: Any, key: str) -> bool:
    """`restart` belongs to one command: kept, it would discard the work of each later one."""
    if isinstance(settings, NgramSettings):
        return key not in VOCABULARY_LIMITS and (
            key != "delta" or settings.smoothing == "add-delta"
        )
    return key != "restart"


def _assignments(values: Mapping[str, Any], stage: str) -> Iterator[str]:
    for key, value in values.items():
        placed = _placed(stage, key, value, os.getcwd())
        yield f"# {key} =" if value is None else f"{key} = {_toml(placed)}"


def _toml(value: Any) -> str:
    """JSON's strings, numbers, booleans and lists are TOML's too, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _read(file: Folder) -> dict[str, Any]:
    if (file.info().size or 0) > _LARGEST_BYTES:
        raise UserError(f"{file} is too large for a job file; if it is text, add --format text.")
    content = read_file(file.uri, "job file")
    encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    try:
        table = tomllib.loads(content.decode(encoding))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        hint = f"; {_BACKSLASHES}" * (b"\\" in content)
        raise UserError(f"{file} is not TOML in UTF-8: {error}{hint}.") from None
    job, seen = dict[str, Any](), set[str]()
    try:
        for stage, key, value in _entries(table, ""):
            if key in seen:
                raise UserError(f"{key} is given twice; keep one.")
            seen.add(key)
            if stage == "set":
                text = ",".join(map(str, value)) if isinstance(value, list) else value
                job["set"] = [*job.get("set", ()), f"{key}={text}"]
            else:
                _check_paths(stage, key, value := _checked(stage, key, value))
                job[key] = _placed(stage, key, value, file.uri + "/..")
    except UserError as error:
        raise UserError(f"In {file}: {error}") from None
    return job


def _entries(table: Mapping[str, Any], within: str) -> Iterator[tuple[str, str, Any]]:
    """Yield each value with its key and its stage, which is "set" for a recipe's settings."""
    stages = dict.fromkeys(field_names(Recipe), "set") | dict.fromkeys(_OWN_KEYS, "")
    stages |= {key: stage for stage, cls in STAGES.items() for key in field_names(cls)}
    for written, value in table.items():
        key = written.replace("-", "_").lower()
        key = "corpus" if key == "sources" else key  # as `ngram` and the lineage call them
        if key == "set" and within in ("", "train") and isinstance(value, list):
            for change in map(str, value):
                yield from _entries(dict([change.partition("=")[::2]]), "set")
        elif isinstance(value, dict):
            tables = {"": [*STAGES, "set"], "train": ["set"]}.get(within, [])
            if key not in tables:
                raise unknown_name("table", written, tables or STAGES)
            yield from _entries(value, key)
        elif key in STAGES:
            raise UserError(f"{written} is a stage; write [{key}] once, with its settings below.")
        elif key not in stages:
            raise unknown_name("setting", written, stages)
        elif within in ("", stages[key]) or (within, stages[key]) == ("train", "set"):
            yield stages[key], key, value
        else:
            stage = "train.set" if stages[key] == "set" else stages[key]
            place = f"to [{stage}]" if stage else "above the first table"
            raise UserError(f"{written} is no setting of [{within}]; move it {place}.")


def _checked(stage: str, key: str, value: Any) -> Any:
    if stage:
        if isinstance(value, list) and get_origin(type_hints(STAGES[stage])[key]) is not tuple:
            raise UserError(f"{key} is a list; give one value.")
        return convert_values(STAGES[stage], {key: value})[key]
    kind = _OWN_KEYS[key]
    value = [value] if kind is list and isinstance(value, str) else value
    items = value if isinstance(value, list) else []
    if type(value) is not kind or not all(isinstance(item, str) for item in items):
        raise UserError(f"{key} = {value}; give {_WANTED[kind]}.")
    return value


def _is_path(stage: str, key: str, value: Any) -> bool:
    if not isinstance(value, str):
        return False
    if key == "recipe":
        return value.lower().endswith(".toml")
    if key == "tokenizer":  # a file's name may be followed by options
        return bool(set("./") & set(value.split(",")[0]))
    if stage:
        return os.PathLike[str] in get_args(type_hints(STAGES[stage])[key])
    return key in ("corpus", "out")


def _check_paths(stage: str, key: str, value: Any) -> None:
    r"""An empty path would mean the file's own folder, and TOML reads "a\new" with a line break."""
    for path in value if isinstance(value, list | tuple) else [value]:
        if _is_path(stage, key, path) and min(path, default="") < " ":
            remedy = _BACKSLASHES if path else "give one, or leave the key out"
            raise UserError(f"{key} = {_toml(path)} is not a path; {remedy}.")


def _placed(stage: str, key: str, value: Any, folder: str) -> Any:
    """Return `value`, with each relative path in it taken from `folder`."""
    if isinstance(value, list | tuple):
        return [_placed(stage, key, item, folder) for item in value]
    if not _is_path(stage, key, value) or re.match("-$|models:|.*://", value):
        return value
    name, *options = value.split(",") if key == "tokenizer" else [value]
    scheme, _, base = folder.rpartition("://")
    path = posixpath.normpath(posixpath.join(base, os.path.expanduser(name)))
    return ",".join([f"{scheme}://{path}" if scheme and path[0] != "/" else path, *options])
