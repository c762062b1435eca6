"""Settings are declared once, as frozen dataclasses; flags, recipes and manifests derive from them.

A field is a bool, int, float, str, Literal or `tuple[X, ...]` of those, or `X | None`, where
None means off.
"""

import dataclasses
import math
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from nextword.errors import UserError, unknown_name

T = TypeVar("T")

_BOOLEANS = {"true": True, "false": False}


def setting(default: T, help: str, *, metavar: str | None = None) -> T:
    """A dataclass field that carries its own help text."""
    return dataclasses.field(default=default, metadata={"help": help, "metavar": metavar})


def to_dict(settings: Any) -> dict[str, Any]:
    """The settings as JSON holds them."""
    values = dataclasses.asdict(settings)
    return {
        key: list(value) if isinstance(value, tuple) else value for key, value in values.items()
    }


def from_dict(cls: type[T], values: Mapping[str, Any]) -> T:
    """Build settings from JSON or TOML values, or from the text of a command line."""
    return cls(**convert_values(cls, values))


def convert_values(cls: type[Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Each of `values` as the type of its field in `cls`."""
    hints = get_type_hints(cls)
    for key in values:
        if key not in hints:
            raise unknown_name("setting", key, hints)
    return {key: _convert(key, value, hints[key]) for key, value in values.items()}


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
        if value not in get_args(kind):
            raise unknown_name(key, str(value), get_args(kind))
        return value
    try:
        converted = _BOOLEANS[str(value).lower()] if kind is bool else kind(str(value))
        if kind is float and not math.isfinite(converted):
            raise ValueError(converted)
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number", float: "a finite number"}[kind]
        raise UserError(f"{key}={value}; give {wanted}.") from None
    return converted
