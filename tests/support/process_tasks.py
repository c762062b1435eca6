"""Tasks that another process can import."""

import os
import time
from pathlib import Path

from nextword import UserError


def refuse():
    raise UserError("no good")


def in_child(parent, seen, action, _):
    """Dawdle in the parent until a child has run `action`. Return this process's id."""
    if os.getpid() != parent:
        action()
        Path(seen).touch()
    elif not Path(seen).exists():
        time.sleep(0.2)
    return os.getpid()
