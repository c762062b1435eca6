"""Loads Beam and Numba for the command's own process, without the extras that it never uses."""

import sys
from importlib import import_module

from nextword_pipelines.runners.importing import import_beam

# Each library tries to import these and does without them. Together they take a quarter second.
_EXTRAS = ("pandas", "pymongo", "apache_beam.io.gcp.bigquery", "scipy.linalg.cython_blas")


def load_embedded_libraries() -> None:
    hidden = [name for name in _EXTRAS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        import_beam()
        import_module("numba.np.arraymath")
    finally:
        for name in hidden:
            del sys.modules[name]
