"""Declares a command's arguments, derives flags from settings classes, and reads them back."""

import argparse
import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from nextword.settings import choices_of, settings_among, type_hints, without_none

T = TypeVar("T")
Argument = Callable[[Any], object]  # adds one or more arguments to a parser or to a group
Given = argparse.Namespace | Mapping[str, Any]  # parsed flags, or a function's keywords
Run = Callable[[argparse.Namespace], None]


@dataclasses.dataclass
class Command:
    arguments: tuple[Argument, ...]
    run: Run


def command(*arguments: Argument) -> Callable[[Run], Command]:
    """Make the decorated function a command that takes `arguments`, in the order of its help."""
    return lambda run: Command(arguments, run)


def argument(
    name: str, metavar: str | tuple[str, ...] | None, help: str, **details: Any
) -> Argument:
    return lambda parser: parser.add_argument(name, metavar=metavar, help=help, **details)


def switch(flag: str, help: str, action: Any = "store_true") -> Argument:
    return lambda parser: parser.add_argument(flag, action=action, help=help)


def epilog(text: str) -> Argument:
    return lambda parser: setattr(parser, "epilog", text)


def one_of(*arguments: Argument, required: bool = False) -> Argument:
    def add_all(parser: argparse.ArgumentParser) -> None:
        group = parser.add_mutually_exclusive_group(required=required)
        for add in arguments:
            add(group)

    return add_all


def flags_for(
    cls: type[Any],
    *,
    title: str | None = None,
    only: Collection[str] | None = None,
    skip: Collection[str] = (),
    repeated: Collection[str] = (),
) -> Argument:
    """Declare a flag for each field: `min_counts` becomes `--min-counts`, and `k` becomes `-k`.

    A tuple is given with commas, or if it is among `repeated`, with one flag for each item.
    """

    def add_all(parser: argparse.ArgumentParser) -> None:
        group, hints = parser.add_argument_group(title) if title else parser, type_hints(cls)
        for field in dataclasses.fields(cls):
            if field.name in skip or (only is not None and field.name not in only):
                continue
            kind, text = without_none(hints[field.name]), field.metadata.get("help", "")
            flag = ("-" if len(field.name) == 1 else "--") + field.name.replace("_", "-")
            metavar = field.metadata.get("metavar") or ("N" if kind is int else None)
            more: dict[str, Any] = {"metavar": metavar}
            if kind is bool:
                action = "store_true" if field.default is False else argparse.BooleanOptionalAction
                more = {"action": action}
            elif choices := choices_of(cls, field):
                more["metavar"] = "{" + ",".join(choices) + "}"
            elif field.name in repeated:
                more["action"] = "append"
            default: Any = field.default
            if default is not False and default not in (None, (), ""):
                shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
                text += f" (default: {shown})"
            text = text.replace("%", "%%")
            group.add_argument(flag, default=argparse.SUPPRESS, help=text, **more)

    return add_all


def read_settings(args: Given, cls: type[T], skip: Collection[str] = ()) -> T:
    """Build settings from flags or keywords. A field that was not given keeps its default."""
    return settings_among(cls, args if isinstance(args, Mapping) else vars(args), skip)
