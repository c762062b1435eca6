"""The services of infra/stack.py, for a test module."""

import os
import runpy
from contextlib import contextmanager
from pathlib import Path

import pytest

from nextword.storage import object_stores

STACK = runpy.run_path(str(Path(__file__).parents[2] / "infra/stack.py"))
HAS_S3 = bool(STACK["find_program"]("weed"))

needs_s3 = pytest.mark.skipif(not HAS_S3, reason="SeaweedFS is missing; run `make tools`")


@contextmanager
def running(folder, *services):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        stack = STACK["Stack"](folder)
        stack.start([*services, *["s3"] * HAS_S3])
        for name, value in stack.variables.items():
            patch.setenv(name, value)
        yield stack
        stack.stop()
        object_stores.connect.cache_clear()
