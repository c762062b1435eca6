"""Writes core/nextword/keywords/types.py from the settings classes. `make docs` runs it."""

import dataclasses
import os
from pathlib import Path
from typing import get_args, get_origin

from nextword.ngram.prune_settings import PruneSettings
from nextword.ngram.settings import CountSettings, NgramSettings
from nextword.query_settings import AdaptSettings, Sampling
from nextword.settings import choices_of, type_hints, without_none
from nextword.text.settings import ReadSettings
from nextword_pipelines.filter import FilterSettings, SelectSettings
from nextword_pipelines.prepare import PrepareSettings
from nextword_pipelines.runner import BeamSettings
from nextword_serving.settings import OnnxSettings, ServeSettings
from nextword_training.recipes.settings import Recipe
from nextword_training.settings import DiagnoseSettings, TrainSettings

TARGET = Path(__file__).parents[1] / "core/nextword/keywords/types.py"
HEAD = '''\
"""The settings as keywords, for type checkers. `make docs` writes this file; do not edit it."""
# fmt: off
# ruff: noqa: E501

from collections.abc import Sequence
from typing import Literal, TypedDict

from nextword.settings import PathLike
'''
QUOTE, PASS = '"', "    pass\n"
# Each type's bases, and the settings classes whose further fields it adds.
TYPES = {
    "Beam": ([], [BeamSettings]),
    "Read": ([], [ReadSettings]),
    "Adapt": ([], [AdaptSettings]),
    "Eval": (["Adapt", "Read"], []),
    "Prepare": (["Read", "Beam"], [PrepareSettings]),
    "Count": (["Beam"], [CountSettings]),
    "Ngram": (["Count", "Prepare"], [NgramSettings]),
    "Train": ([], [TrainSettings, Recipe]),
    "Run": (["Ngram", "Train"], []),
    "Prune": (["Beam"], [PruneSettings]),
    "Convert": (["Beam"], [OnnxSettings]),
    "Filter": (["Read", "Beam"], [FilterSettings]),
    "Select": (["Read", "Beam"], [SelectSettings]),
    "Diagnose": (["Read"], [DiagnoseSettings]),
    "Serve": ([], [ServeSettings]),
    "Sampling": ([], [Sampling]),
}


def annotation(cls, field):
    hint = type_hints(cls)[field.name]
    kind = without_none(hint)
    if choices := choices_of(cls, field):
        text = f"Literal[{', '.join(f'{QUOTE}{choice}{QUOTE}' for choice in choices)}]"
    elif os.PathLike[str] in get_args(hint):
        text = "PathLike"
    elif get_origin(kind) is tuple:
        text = f"Sequence[{get_args(kind)[0].__name__}]"
    else:
        text = kind.__name__
    return text + " | None" * (type(None) in get_args(hint))


def source():
    blocks, known = [HEAD], {}
    for name, (bases, classes) in TYPES.items():
        known[name] = set().union(*(known[base] for base in bases))
        lines = []
        for cls in classes:
            for field in dataclasses.fields(cls):
                if field.name not in known[name] and (cls, field.name) != (Sampling, "seed"):
                    known[name].add(field.name)
                    lines.append(f"    {field.name}: {annotation(cls, field)}\n")
        parents = ", ".join(f"{base}Keywords" for base in bases) or "TypedDict"
        blocks.append(f"class {name}Keywords({parents}, total=False):\n{''.join(lines) or PASS}")
    return "\n\n".join(blocks)


if __name__ == "__main__":
    TARGET.write_text(source())
