"""Decorators for every Numba function. `nextword.jit.cache` says where compiled code is kept."""

from collections.abc import Callable
from typing import Any

from numba import TypingError, config, njit, types

from nextword.jit.cache import kernel_cache


def _compiled(function: Any, **options: Any) -> Any:
    """Decorate a function so that the kernels that call it share one compiled version.

    By default Numba compiles it again for each constant argument, and for the first value of each
    loop's counter. That makes compiling slower and gains nothing, as LLVM propagates constants
    once it has inlined the function. A Numba without this hook would only compile more.
    """
    compiled = njit(**{"nogil": True, "no_cfunc_wrapper": True} | options)(function)
    if resolve := getattr(compiled, "get_call_template", None):

        def resolve_for_any_value(arguments: Any, keywords: Any) -> Any:
            try:
                return resolve(tuple(map(types.unliteral, arguments)), keywords)
            except TypingError:  # It needs the constant, as an index into a mixed tuple does.
                return resolve(arguments, keywords)

        compiled.get_call_template = resolve_for_any_value
    return compiled


def cached_jit(*, allocates: bool, **options: Any) -> Callable[[Any], Any]:
    """Return a decorator that compiles a function to run without the GIL, and caches the code.

    With `allocates=False` it may create no array, and skips Numba's reference counting, which costs
    an atomic operation for each array that is passed to a helper.
    """

    def decorate(function: Any) -> Any:
        # Numba reads this setting as it decorates. Other libraries keep their own folder.
        theirs, config.CACHE_DIR = config.CACHE_DIR, kernel_cache() or ""
        try:
            chosen = {"cache": bool(config.CACHE_DIR), "_nrt": allocates} | options
            return _compiled(function, **chosen)
        finally:
            config.CACHE_DIR = theirs

    return decorate


kernel = cached_jit(allocates=False)
allocating_kernel = cached_jit(allocates=True)


def helper(function: Any) -> Any:
    """Decorate a function that is inlined into kernels, and that Python cannot call."""
    return _compiled(function, _nrt=False, forceinline=True, no_cpython_wrapper=True)
