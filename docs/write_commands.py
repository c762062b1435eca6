"""Writes reference/commands.md from the argument parsers. `make docs` runs it."""

import argparse
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from nextword_cli.main import COMMANDS, command_parser

GUIDES = {
    "run.md": "run info",
    "corpora.md": "prepare",
    "ngram-models.md": "ngram count convert",
    "arpa-and-kenlm.md": "convert",
    "onnx.md": "convert",
    "training.md": "train diagnose",
    "evaluation.md": "eval",
    "using-models.md": "score suggest generate",
    "safety.md": "block",
    "decoding.md": "decode score",
    "mix-prune-quantize.md": "mix prune convert",
    "filtering.md": "filter select",
    "registry.md": "register promote rollback",
    "serving.md": "serve",
}
INTRODUCTION = """\
# Commands

<!-- `make docs` writes this page from the argument parsers. -->

Results go to standard output, and progress and errors to standard error. The exit status is 0, or 2
with a message for bad input, or 130 after Ctrl-C. Each command is also a
[Python function](python.md). An argument that is not described under its command is under
[shared arguments](#shared-arguments).
"""
BEAM = "[-- BEAM_OPTION...]"


class Argument(NamedTuple):
    group: str  # the title that it has in --help; empty if it has none of its own
    name: str
    meaning: str


def arguments(parser: argparse.ArgumentParser) -> dict[Argument, argparse.Action]:
    found = {}
    for index, group in enumerate(parser._action_groups):
        title = "" if index < 2 else str(group.title)  # argparse's own two come first
        for action in group._group_actions:
            if action.dest != "help" and action.help != argparse.SUPPRESS:
                found[Argument(title, spelling(action), str(action.help) % {})] = action
    return found


def hidden_negations(parser: argparse.ArgumentParser) -> list[str]:
    hidden = (action for action in parser._actions if action.help == argparse.SUPPRESS)
    return [flag for action in hidden for flag in action.option_strings if flag.startswith("--no-")]


def spelling(action: argparse.Action) -> str:
    choices = action.choices and "{" + ",".join(action.choices) + "}"
    value = "" if action.nargs == 0 else action.metavar or choices or action.dest.upper()
    value = " ".join(value) if isinstance(value, tuple) else value
    return f"{', '.join(action.option_strings)} {value}".strip()


def synopsis(name: str, shared: dict[Argument, list[str]]) -> str:
    """Return a usage line with the required, positional and ungrouped shared arguments."""
    parser, required, optional = command_parser(name), [], []
    for argument, action in arguments(parser).items():
        text = argument.name + "..." * (action.nargs == "+")
        if action.required:
            required.append(text)
        elif not action.option_strings or (argument in shared and not argument.group):
            optional.append(f"[{text}]")
    for group in parser._mutually_exclusive_groups:
        if group.required:
            required.append(f"({' | '.join(map(spelling, group._group_actions))})")
    if parser.get_default("beam_options") is not None:
        optional.append(BEAM)
    return " ".join(["nextword", name, *required, *optional])


def table(heading: str, rows: Iterable[Iterable[str]]) -> str:
    columns = heading.split("|")
    lines = [columns, ["---"] * len(columns), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def cells(argument: Argument) -> list[str]:
    return [f"`{argument.name}`", argument.meaning.replace("<", "&lt;").replace("|", r"\|")]


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def command_section(name: str, shared: dict[Argument, list[str]]) -> str:
    taken, (_, purpose) = arguments(command_parser(name)), COMMANDS[name]
    guides = [
        f"[{page}](../guides/{page})" for page, names in GUIDES.items() if name in names.split()
    ]
    summary = f"{purpose[0].upper()}{purpose[1:]}. See {', '.join(guides)}."
    if groups := dict.fromkeys(each.group for each in taken if each in shared and each.group):
        links = (f"[{group}](#{group.replace(' ', '-')})" for group in groups)
        summary += f"\nIt takes the options for {', '.join(links)}."
    own = [cells(argument) for argument in taken if argument not in shared]
    if negations := hidden_negations(command_parser(name)):
        own.append([f"`{', '.join(negations)}`", "switch off what a job file switches on"])
    section = f"## {name}\n\n```\n{synopsis(name, shared)}\n```\n\n{summary}\n"
    return f"{section}\n{table('Argument|Meaning', own)}" if own else section


def shared_section(group: str, shared: dict[Argument, list[str]]) -> str:
    members = [argument for argument in shared if argument.group == group]
    if not group:
        beam = [f"`{BEAM[1:-1]}`", "Beam's pipeline options; see [clusters](../guides/cluster.md)"]
        return f"## Shared arguments\n\n{table('Argument|Meaning', [*map(cells, members), beam])}"
    users = {name for argument in members for name in shared[argument]}
    rows = []
    for argument in members:
        name, meaning = cells(argument)
        others = sorted(users - set(shared[argument]))
        rows.append([name, f"{meaning}; not in {listed(others)}" if others else meaning])
    return f"### {group.capitalize()}\n\n{table('Option|Meaning', rows)}"


def page() -> str:
    users: dict[Argument, list[str]] = defaultdict(list)
    for name in COMMANDS:
        for argument in arguments(command_parser(name)):
            users[argument].append(name)
    # `--out` and `--text` mean something else from command to command, so each keeps its own.
    shared = {
        argument: names
        for argument, names in users.items()
        if len(names) > 1 and argument.name.split()[0] not in ("--out", "--text")
    }
    groups = dict.fromkeys(["", *(argument.group for argument in shared)])
    sections = [command_section(name, shared) for name in COMMANDS]
    return "\n".join([INTRODUCTION, *sections, *(shared_section(g, shared) for g in groups)])


if __name__ == "__main__":
    (Path(__file__).parent / "reference/commands.md").write_text(page(), encoding="utf-8")
