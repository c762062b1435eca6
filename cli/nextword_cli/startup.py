"""Loads Numba and Beam for the command's own process, without the extras that it never uses.

Each library tries to import its extras, and does without those that are missing. They are hidden
only meanwhile, so anything else can still import them.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

# The modules in which Numba looks for SciPy's linear algebra and for CFFI.
_NUMBA_MODULES = ("numba.np.arraymath", "numba.core.typing.cffi_utils")


@contextmanager
def _hiding(*extras: str) -> Iterator[None]:
    hidden = [name for name in extras if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


def load_numba() -> None:
    with _hiding("scipy", "scipy.linalg.cython_blas", "cffi"):
        for name in _NUMBA_MODULES:
            with suppress(ModuleNotFoundError):  # if Numba moves one, it only starts more slowly
                import_module(name)


def load_beam() -> None:
    from nextword_pipelines.runners.importing import import_beam

    with _hiding("pandas", "pymongo", "apache_beam.io.gcp.bigquery"):
        import_beam()
