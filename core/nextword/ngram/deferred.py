"""Stands in for a model that a job has just written, and that may be too large to fetch."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

M = TypeVar("M")

_OPENER = "_deferred_opener"
_opening = threading.RLock()


def deferred(kind: type[M], opener: Callable[[], object], place: object, **known: Any) -> M:
    """Return a `kind` that calls `opener` when any attribute is read, but for the `known` ones."""
    model: Any = object.__new__(_stand_in(cast(Any, kind)))
    object.__getattribute__(model, "__dict__").update(known, **{_OPENER: (opener, place)})
    return model


@cache
def _stand_in(kind: type) -> type:
    def attribute(self: Any, name: str) -> Any:
        own = object.__getattribute__(self, "__dict__")
        if not (name in own or name in ("__class__", "__fspath__")):
            with _opening:
                if _OPENER in own:
                    own |= vars(own[_OPENER][0]())
                    self.__class__ = kind
                    del own[_OPENER]
        return object.__getattribute__(self, name)

    def describe(self: Any) -> str:
        return f"<n-gram model in {getattr(self, _OPENER)[1]}>"

    return type(kind.__name__, (kind,), {"__getattribute__": attribute, "__repr__": describe})
