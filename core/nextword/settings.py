"""Settings are declared once, as frozen dataclasses; flags, recipes and manifests derive from them.

A field is a bool, int, float, str, PathLike, Literal or `tuple[X, ...]` of those, or `X | None`,
where None means off.
"""

import dataclasses
import math
import operator
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from pkgutil import resolve_name
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from nextword.errors import UserError, unknown_name

T = TypeVar("T")

PathLike = str | os.PathLike[str]  # or a URL; stored models, datasets and counts are such paths too
type_hints: Callable[[Any], dict[str, Any]] = cache(get_type_hints)

_BOOLEANS = {"true": True, "false": False}
_BOUNDS = {
    "least": (operator.ge, "{} or more"),
    "above": (operator.gt, "more than {}"),
    "most": (operator.le, "at most {}"),
    "below": (operator.lt, "less than {}"),
}


def setting(
    default: T,
    help: str,
    *,
    metavar: str | None = None,
    choices: Collection[str] = (),
    **bounds: float,
) -> T:
    """A dataclass field with its help text, and its `choices` or the `bounds` of `check_range`."""
    metadata = {"help": help, "metavar": metavar, "choices": choices, "bounds": bounds}
    return dataclasses.field(default=default, metadata=metadata)


def check_range(name: str, value: float | None, **bounds: float) -> None:
    """Refuse a value outside `bounds`, whose keys are `least`, `most`, `above` and `below`."""
    if value is not None and not all(
        _BOUNDS[key][0](value, bound) for key, bound in bounds.items()
    ):
        wanted = " and ".join(_BOUNDS[key][1].format(bound) for key, bound in bounds.items())
        if bounds.keys() == {"least", "most"}:
            wanted = "a value from {least} to {most}".format(**bounds)
        raise UserError(f"{name}={value}; give {wanted}.")


def choices_of(cls: type[Any], field: dataclasses.Field[Any]) -> Collection[str]:
    """The names in a field's table or its Literal. Empty if any will do."""
    kind = without_none(type_hints(cls)[field.name])
    return get_args(kind) if get_origin(kind) is Literal else field.metadata.get("choices", ())


def implementation(what: str, table: Mapping[str, str], name: str) -> Any:
    """Import what a table of "module:name" lists under `name`. So `--help` stays quick."""
    if name not in table:
        raise unknown_name(what, name, table)
    return resolve_name(table[name])


@dataclasses.dataclass(frozen=True)
class Settings:
    """Checks each field against its declaration, and makes a path or a model a string."""

    def __post_init__(self) -> None:
        for name, choices, bounds in _rules(cast(Any, type(self))):
            _check(name, value := getattr(self, name), choices, bounds)
            if hasattr(value, "__fspath__"):
                object.__setattr__(self, name, os.fspath(value))


def _check(name: str, value: Any, choices: Collection[str], bounds: dict[str, float]) -> None:
    if bounds:
        check_range(name, value, **bounds)
    elif choices and value is not None and value not in choices:
        raise unknown_name(name, str(value), choices)


@cache
def _rules(cls: Any) -> list[tuple[str, Collection[str], dict[str, float]]]:
    return [
        (f.name, choices_of(cls, f), f.metadata.get("bounds", {})) for f in dataclasses.fields(cls)
    ]


def to_dict(settings: Any) -> dict[str, Any]:
    """The settings as JSON holds them."""
    values = dataclasses.asdict(settings)
    return {
        key: list(value) if isinstance(value, tuple) else value for key, value in values.items()
    }


def from_dict(cls: type[T], values: Mapping[str, Any]) -> T:
    """Build settings from JSON or TOML values, or from the text of a command line."""
    return cls(**convert_values(cls, values))


def as_list(locations: PathLike | Sequence[PathLike]) -> Sequence[PathLike]:
    return [locations] if isinstance(locations, str | os.PathLike) else locations


def field_names(cls: type[Any]) -> list[str]:
    return [field.name for field in dataclasses.fields(cls)]


def settings_among(cls: type[T], values: Mapping[str, Any], skip: Collection[str] = ()) -> T:
    """As `from_dict`, for `values` that also hold other classes' settings."""
    names = (name for name in field_names(cls) if name in values and name not in skip)
    return from_dict(cls, {name: values[name] for name in names})


def convert_values(cls: type[Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Each of `values` as the type of its field in `cls`."""
    hints = type_hints(cls)
    for key in values:
        if key not in hints:
            raise unknown_name("setting", key, hints)
    converted = {key: _convert(key, value, hints[key]) for key, value in values.items()}
    for name, choices, bounds in _rules(cast(Any, cls)):
        _check(name, converted.get(name), choices, bounds)
    return converted


def without_none(hint: Any) -> Any:
    """`X` for the annotation `X | None`; any other annotation unchanged."""
    if get_origin(hint) in (Union, UnionType):
        return next(option for option in get_args(hint) if option is not NoneType)
    return hint


def _convert(key: str, value: Any, hint: Any) -> Any:
    kind = without_none(hint)
    if kind is not hint and (value is None or (kind is not str and str(value).lower() == "none")):
        return None
    if get_origin(kind) is tuple:
        items = value if isinstance(value, list | tuple) else str(value).split(",")
        return tuple(_convert(key, item, get_args(kind)[0]) for item in items)
    if get_origin(kind) is Literal:
        return value
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    try:
        converted = _BOOLEANS[str(value).lower()] if kind is bool else kind(str(value))
        if kind is float and not math.isfinite(converted):
            raise ValueError(converted)
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number", float: "a finite number"}[kind]
        raise UserError(f"{key}={value}; give {wanted}.") from None
    return converted
