"""Command-line flags derived from the settings classes, and the flags that commands share."""

import argparse
import dataclasses
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from nextword.settings import from_dict, without_none

if TYPE_CHECKING:
    from nextword.executor import Executor

T = TypeVar("T")


def add_settings(
    parser: argparse.ArgumentParser,
    cls: type[Any],
    *,
    title: str | None = None,
    skip: Collection[str] = (),
    repeated: Collection[str] = (),
) -> None:
    """A flag for each field: `min_counts` becomes `--min-counts`, and `k` becomes `-k`.

    A tuple is given with commas, or if it is among `repeated`, with one flag for each item.
    """
    group = parser.add_argument_group(title) if title else parser
    hints = get_type_hints(cls)
    for field in dataclasses.fields(cls):
        if field.name in skip:
            continue
        kind, text = without_none(hints[field.name]), field.metadata.get("help", "")
        flag = ("-" if len(field.name) == 1 else "--") + field.name.replace("_", "-")
        extras: dict[str, Any] = {"metavar": field.metadata.get("metavar")}
        if kind is bool:
            action = "store_true" if field.default is False else argparse.BooleanOptionalAction
            extras = {"action": action}
        elif get_origin(kind) is Literal:
            extras["metavar"] = "{" + ",".join(get_args(kind)) + "}"
        elif field.name in repeated:
            extras["action"] = "append"
        if field.default is dataclasses.MISSING:
            extras["required"] = True
        elif field.default is not False and field.default not in (None, (), ""):
            is_list = isinstance(field.default, tuple)
            shown = ",".join(map(str, field.default)) if is_list else field.default
            text += f" (default: {shown})"
        group.add_argument(flag, default=argparse.SUPPRESS, help=text.replace("%", "%%"), **extras)


def given_settings(args: argparse.Namespace, cls: type[Any]) -> dict[str, Any]:
    """The fields of `cls` that the user set, as typed."""
    return {f.name: getattr(args, f.name) for f in dataclasses.fields(cls) if f.name in args}


def read_settings(args: argparse.Namespace, cls: type[T]) -> T:
    return from_dict(cls, given_settings(args, cls))


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object per result")


def add_executor(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workers", type=int, metavar="N", help="default: the usable cores")
    parser.set_defaults(beam_options=[])
    parser.epilog = "Options after -- go to Beam as pipeline options."


def read_executor(args: argparse.Namespace) -> "Executor":
    from nextword_cli.startup import load_embedded_libraries
    from nextword_pipelines.runner import BeamExecutor

    executor = BeamExecutor(args.workers, args.beam_options)
    if executor.is_embedded:
        load_embedded_libraries()
    return executor
