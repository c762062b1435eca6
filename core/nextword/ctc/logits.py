"""Checks a recogniser's output."""

from typing import Any

import numpy as np

from nextword.ctc.search import Logits
from nextword.errors import UserError
from nextword.jit.byte_ops import frozen


def as_logits(given: Any, columns: int, name: str = "") -> Logits:
    """Return an array, a nested list or a torch tensor as (frames, `columns`) float32."""
    if hasattr(given, "detach"):
        given = given.detach().float().cpu()
    try:
        logits = np.asarray(given)
    except ValueError:
        raise UserError(
            f"The frames of the logits{name} differ in length; give a 2-D array."
        ) from None
    if logits.ndim == 3 and len(logits) == 1:
        logits = logits[0]
    if logits.ndim != 2 or logits.dtype.kind not in "fiu":
        remedy = "; `decode_batch` takes several" if logits.ndim == 3 else ""
        raise UserError(
            f"The logits{name} are {logits.dtype} of shape {logits.shape}; give one utterance's "
            f"numbers, as (frames, labels){remedy}."
        )
    if logits.shape[1] != columns:
        remedy = "list every label, with any added tokens"
        if logits.shape[1] == columns - 1:
            remedy = "call the blank <pad> if it is listed, and delete stray blank lines"
        elif len(logits) == columns:
            remedy = "transpose them"
        raise UserError(
            f"The logits{name} have {logits.shape[1]:,} columns, but there are {columns:,} labels, "
            f"counting the blank; {remedy}."
        )
    return frozen(np.ascontiguousarray(logits, np.float32))
