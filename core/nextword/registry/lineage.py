"""Copies a model's lineage into MLflow: as an artifact, as the run's inputs, and as tags."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from nextword.registry.runs import MODEL_TAG, Runs, training_input
from nextword.registry.tags import MOST_CHARACTERS
from nextword.storage.lineage import Step, read_lineage, source_files
from nextword.storage.manifest import LINEAGE, Stored

if TYPE_CHECKING:
    from mlflow.entities import Run

VERSION_TAG = "nextword.version"  # on a run: the newest version that was made of it
MEMBERS_TAG = "nextword.members"

_MOST_INPUTS = 20  # the artifact lists them all


def record_lineage(runs: Runs, run: Run, stored: Stored) -> dict[str, str]:
    """Add the lineage to the model's run, and return the tags that it now has. Repeatable."""
    from mlflow.entities import RunTag

    steps, client, run_id = read_lineage(stored), runs.client, run.info.run_id
    sources, learned_from = source_files(steps), _nearest_texts(steps)
    datasets = [step for step in learned_from if step["kind"] == "dataset"]
    tags = {
        "nextword.lineage": f"{run.info.artifact_uri}/{LINEAGE}",
        "nextword.datasets": _listed(step["fingerprint"] for step in datasets),
        "nextword.sources": _listed(f"{file['uri']} {file['checksum']}" for file in sources),
    }
    for role, tag in ("parent", "nextword.parent"), ("member", MEMBERS_TAG):
        models = [link["fingerprint"] for link in steps[0]["made_from"] if link["role"] == role]
        its_runs = [found for model in models if (found := runs.find(MODEL_TAG, model))]
        tags[tag] = _listed(models)
        tags[f"nextword.{role}_runs"] = _listed(found.info.run_id for found in its_runs)
        versions = (found.data.tags.get(VERSION_TAG) for found in its_runs)
        tags[f"nextword.{role}_versions"] = _listed(filter(None, versions))
    tags = {key: value for key, value in tags.items() if value}

    inputs = [(step["uri"], step["fingerprint"]) for step in datasets] + [
        (file["uri"], (file["checksum"] or "none").partition(":")[2] or "none")
        for file in source_files(step for step in learned_from if step["kind"] != "dataset")
    ]
    if inputs:
        client.log_inputs(run_id, [training_input(*each) for each in inputs[:_MOST_INPUTS]])
    record = {"sources": sources, "steps": steps}
    client.log_text(run_id, json.dumps(record, indent=1), LINEAGE)
    client.log_batch(run_id, tags=[RunTag(*tag) for tag in tags.items()], synchronous=True)
    return tags


def _nearest_texts(steps: Sequence[Step]) -> list[Step]:
    """Return the steps that lead to the model's text, not looking behind a dataset.

    A model that has text of its own leaves out that of the model which it went on from.
    """
    by_fingerprint = {step["fingerprint"]: step for step in steps}
    found = {steps[0]["fingerprint"]: steps[0]}
    waiting = [steps[0]]
    while waiting:
        step = waiting.pop(0)
        has_text = any(link["role"] == "dataset" for link in step["made_from"])
        for link in step["made_from"] if step["kind"] != "dataset" else []:
            if link["fingerprint"] not in found and not (has_text and link["role"] == "parent"):
                found[link["fingerprint"]] = by_fingerprint[link["fingerprint"]]
                waiting.append(by_fingerprint[link["fingerprint"]])
    return list(found.values())


def _listed(items: Iterable[str]) -> str:
    """Join as many items as a tag holds, and count the rest."""
    items = list(items)
    ends = accumulate(len(item) + 2 for item in items)
    shown = [item for item, end in zip(items, ends, strict=True) if end < MOST_CHARACTERS - 30]
    rest = len(items) - len(shown)
    return ", ".join(shown + [f"{rest:,} more"] * bool(rest))
