"""Imports Beam quickly and quietly."""

import gc
import logging
import os
from functools import cache
from typing import Any


@cache
def import_beam() -> Any:
    """Beam logs to the root logger as it loads, and loads faster with no garbage collection."""
    root, was_collecting = logging.getLogger(), gc.isenabled()
    root.addHandler(silence := logging.NullHandler())
    gc.disable()
    try:
        import apache_beam
        import apache_beam.runners.portability.fn_api_runner
    finally:
        root.removeHandler(silence)
        if was_collecting:
            gc.enable()
    logging.getLogger("apache_beam").setLevel(logging.ERROR)
    if hasattr(os, "register_at_fork"):  # or a child would wait for its parent's idle threads
        pool = apache_beam.utils.thread_pool_executor.shared_unbounded_instance()
        os.register_at_fork(after_in_child=pool.__init__)
    return apache_beam
