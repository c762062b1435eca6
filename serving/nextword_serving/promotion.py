"""Moves a name's `champion` alias, and keeps each decision in the registry."""

from __future__ import annotations

import dataclasses
import json
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Literal

from nextword.errors import UserError
from nextword.evaluation import evaluate
from nextword.loading import load
from nextword.progress import note
from nextword.registry.names import (
    CHALLENGER,
    CHAMPION,
    Version,
    alias_numbers,
    get_registered,
    get_version,
    require_store,
)
from nextword.registry.store import connect
from nextword.registry.tags import MOST_TAGS, is_unity_catalog, tag_key
from nextword.storage.folder import PathLike
from nextword_serving import pinned_text

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import RegisteredModel

_DECISION_TAG = "nextword.decision."  # then the time in nanoseconds, so that writers never collide


@dataclass(frozen=True, kw_only=True)
class Decision:
    """`version` was weighed against `champion`; a rollback puts `version` in its place again."""

    name: str
    outcome: Literal["promoted", "forced", "rejected", "rolled back"]
    version: int
    champion: int
    bits_per_byte: float | None = None
    champion_bits_per_byte: float | None = None
    text: str | None = None  # "pinned", or the file that was given
    time: str = dataclasses.field(
        default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds")
    )

    def __str__(self) -> str:
        if self.outcome == "rolled back":
            return f"{self.name}: rolled back from version {self.champion} to {self.version}."
        verdict = {
            "promoted": f"version {self.version} replaces {self.champion} as champion",
            "forced": f"version {self.version} replaces {self.champion} as champion, by force",
            "rejected": f"version {self.version} is no better, so {self.champion} stays champion",
        }[self.outcome]
        if self.text is None:
            return f"{self.name}: {verdict}."
        text = "the pinned text" if self.text == "pinned" else self.text
        return (
            f"{self.name}: {verdict} ({self.bits_per_byte:.4f} against "
            f"{self.champion_bits_per_byte:.4f} bits per byte on {text})."
        )


def promote(
    name: str, version: int | None = None, *, text: PathLike | None = None, force: bool = False
) -> Decision:
    """Make `version` (by default the challenger) the champion if it needs fewer bits per byte.

    Both are scored on `text`, or else on the text pinned to the name. `force` moves the alias
    whatever the figures, and also where there is no text to give any.
    """
    require_store(name)
    with connect() as client:
        registered = get_registered(client, name)
        champion = _champion(registered)
        version = alias_numbers(registered).get(CHALLENGER) if version is None else version
        if version is None:
            raise UserError(f"{name} has no challenger; register one, or give a version number.")
        if version == champion:
            raise UserError(f"Version {version} is already the champion of {name}; give another.")
        rivals = [get_version(client, name, number) for number in (version, champion)]
        decision = Decision(name=name, outcome="forced", version=version, champion=champion)
        with suppress(*[pinned_text.NoFairTextError] if force else []):
            scored = pinned_text.unseen_lines(registered, rivals) if text is None else text
            ours, theirs = _compare([Version(name, n) for n in (version, champion)], scored)
            decision = dataclasses.replace(
                decision,
                outcome="promoted" if ours < theirs else "forced" if force else "rejected",
                bits_per_byte=ours,
                champion_bits_per_byte=theirs,
                text="pinned" if text is None else str(text),
            )
        _carry_out(client, decision)
    return decision


def rollback(name: str) -> Decision:
    """Undo the promotion that made the present champion. Repeat it to go further back."""
    require_store(name)
    with connect() as client:
        registered = get_registered(client, name)
        champion = _champion(registered)
        standing: list[Decision] = []
        for past in decisions(registered):
            if past.outcome in ("promoted", "forced"):
                standing.append(past)
            elif past.outcome == "rolled back" and standing:
                standing.pop()
        if not standing:
            raise UserError(f"{name} has no promotion to undo; version {champion} stays champion.")
        if standing[-1].version != champion:
            raise UserError(
                f"The champion of {name} was moved to version {champion} outside nextword; choose "
                f"one with `nextword promote {name} VERSION --force`."
            )
        earlier = standing[-1].champion
        get_version(client, name, earlier)
        decision = Decision(name=name, outcome="rolled back", version=earlier, champion=champion)
        _carry_out(client, decision)
    return decision


def decisions(registered: RegisteredModel) -> list[Decision]:
    """Oldest first. A killed command leaves a pending record, which counts if the alias moved."""
    records = [json.loads(registered.tags[key]) for key in _decision_keys(registered)]
    after = [
        *(record["champion"] for record in records[1:]),
        alias_numbers(registered).get(CHAMPION),
    ]
    return [
        Decision(**record)
        for record, champion in zip(records, after, strict=False)
        if not record.pop("is_pending", False) or champion != record["champion"]
    ]


def _decision_keys(registered: RegisteredModel) -> list[str]:
    return sorted(key for key in registered.tags if key.startswith(tag_key(_DECISION_TAG)))


def was_weighed(version: Version) -> bool:
    """Whether any decision concerned this version."""
    with connect() as client:
        past = decisions(get_registered(client, version.name))
    return any(version.number in (decision.version, decision.champion) for decision in past)


def _compare(versions: list[Version], text: PathLike | list[str]) -> list[float]:
    """Return each version's bits per byte."""
    figures, tokenizers = [], []
    for version in versions:
        result = evaluate(model := load(version.uri), text)
        if result.bits_per_byte is None:
            raise pinned_text.NoFairTextError(
                f"{version.uri} has no bits per byte on this text, as its scores are not "
                "probabilities or some are zero; give --force to promote without a comparison."
            )
        for remark in result.notes:
            note(f"{version.uri}: {remark}")
        figures.append(result.bits_per_byte)
        tokenizers.append(model.codec.tokenizer)
    both = "; ".join(map(str, tokenizers))
    if len({(each.alphabet, each.replacements) for each in tokenizers}) > 1:
        raise pinned_text.NoFairTextError(
            f"The versions rewrite the text differently ({both}), and pay nothing for what they "
            "drop from it; give --force to promote without a comparison."
        )
    if len({each.lowercase or each.uppercase for each in tokenizers}) > 1:
        note(f"Only one version predicts the text's case ({both}), so the other pays fewer bits.")
    return figures


def _champion(registered: RegisteredModel) -> int:
    champion = alias_numbers(registered).get(CHAMPION)
    if champion is None:
        raise UserError(f"{registered.name} has no champion; the next one registered will be it.")
    return champion


def _carry_out(client: MlflowClient, decision: Decision) -> None:
    name = decision.name
    registered = client.get_registered_model(name)
    if _champion(registered) != decision.champion:
        raise UserError(f"The champion of {name} changed meanwhile; repeat the command.")
    # Clocks differ between machines, so a key also never sorts before an earlier one.
    keys, prefix = _decision_keys(registered), tag_key(_DECISION_TAG)
    moment = max([time.time_ns(), *(int(key.removeprefix(prefix)) + 1 for key in keys)])
    key, record = f"{prefix}{moment}", dataclasses.asdict(decision)
    if is_unity_catalog() and keys and len(registered.tags) >= MOST_TAGS:
        client.delete_registered_model_tag(name, keys[0])  # the oldest decision makes room
    if decision.outcome != "rejected":  # recorded first, so that any move can be rolled back
        client.set_registered_model_tag(name, key, json.dumps(record | {"is_pending": True}))
        client.set_registered_model_alias(name, CHAMPION, str(decision.version))
        if alias_numbers(registered).get(CHALLENGER) == decision.version:
            client.delete_registered_model_alias(name, CHALLENGER)
    client.set_registered_model_tag(name, key, json.dumps(record))
