"""`dask worker --preload` of this module makes the imports that the first task would wait for."""

from importlib import import_module
from typing import Any


def dask_setup(_: Any) -> None:
    import_module("apache_beam.runners.dask.dask_runner")
    import_module("nextword_pipelines.ngram")
