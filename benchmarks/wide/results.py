"""The figures so far, which are saved after each one, and their tables in Markdown."""

import json
from collections import defaultdict
from pathlib import Path

from nextword.storage.staging import staged
from wide import INTERFACES

STEEP = 15  # times as long, for ten times the input
CALLS = [name for name in INTERFACES if name != "command"]


def short(number):
    return f"{float(f'{number:.2g}'):,.10g}"


def table(heading, rows):
    """Without the rows and columns that have no figure."""
    rows = [row for row in rows if any(row[1:])]
    kept = [at for at in range(len(heading)) if any(row[at] for row in rows)]
    lines = [heading, ["---"] * len(heading), *rows] if rows else []
    return "".join(f"| {' | '.join(line[at] for at in kept)} |\n" for line in lines)


class Results:
    """By (case, interface, size): `failed`, or `seconds`, `peak_gb`, `items` and `peer`."""

    def __init__(self, path: Path, resumes: bool):
        saved = json.loads(path.read_bytes()) if resumes and path.exists() else []
        self.path, self.found = path, {tuple(key): figures for key, figures in saved}

    def __contains__(self, key):
        return key in self.found

    def put(self, key, figures):
        """None takes the key out."""
        self.found = {key: each for key, each in (self.found | {key: figures}).items() if each}
        with staged(self.path) as hidden:
            hidden.write_text(json.dumps(list(self.found.items())))

    def failures(self):
        return [key for key, figures in self.found.items() if "failed" in figures]

    def figure(self, case, interface, size, name="seconds"):
        return self.found.get((case.name, interface, size), {}).get(name)

    def cell(self, case, interface, sizes, name="seconds", scale=1):
        """The sizes side by side."""
        shown = []
        for size in sizes:
            value = self.figure(case, interface, size, name)
            has_failed = name == "seconds" and self.figure(case, interface, size, "failed")
            shown.append("failed" if has_failed else "–" if value is None else short(value * scale))
        return " / ".join(shown) if set(shown) != {"–"} else ""

    def peer(self, case, sizes):
        ratios = (
            f"{text} {INTERFACES[name]}"
            for name in ("python", "command")
            if (text := self.cell(case, name, sizes, "peer"))
        )
        return f"{case.peer.name}: {text}" if (text := ", ".join(ratios)) else ""

    def items(self, case, size):
        return max(self.figure(case, name, size, "items") or 0 for name in INTERFACES)

    def whole(self, jobs, queries, words):
        """A row for each case. A time that grows steeply is in bold."""

        def row(case, scale):
            counts = [self.items(case, size) for size in words]
            cells = [case.name, " / ".join(f"{count:,}" for count in counts) * any(counts)]
            for name in INTERFACES:
                times = list(filter(None, (self.figure(case, name, size) for size in words)))
                mark = "**" * (len(times) == 2 and times[1] > STEEP * max(times[0], 0.001))
                cells.append(mark + self.cell(case, name, words, scale=scale) + mark)
            cells += [
                self.cell(case, name, words, "peak_gb", 1e3) for name in ("python", "command")
            ]
            return [*cells, self.peer(case, words)]

        heading = ["Items", *INTERFACES.values(), "Python MB", "Command MB", "Peer"]
        counts = " / ".join(f"{count:,}" for count in words.values())
        parts = [
            f"Each cell is {' / '.join(words)}: {counts} words of training text.\n",
            table(["Job, in seconds", *heading], [row(case, 1) for case in jobs]),
            table(["Query, in ms", *heading], [row(case, 1e3) for case in queries]),
        ]
        return "\n".join(filter(None, parts))

    def summary(self, jobs, queries, words):
        """At the largest size: the chief jobs, the range of the others, and each query's cost."""
        *_, size = words
        failed = sorted({f"{name} ({interface})" for name, interface, _ in self.failures()})
        parts = [
            f"On {words[size]:,} words of training text. A peer's figure is its time over ours.\n",
            *self._jobs(jobs, size),
            self._queries(queries, size),
            f"Failed: {'; '.join(failed)}.\n" * bool(failed),
        ]
        return "\n".join(filter(None, parts))

    def _jobs(self, jobs, size):
        rows, others, ways = [], defaultdict(list), ("python", "command", "beam")
        for case in jobs:
            if not case.is_variant or case.peer:
                times = [self.cell(case, name, [size]) for name in ways]
                memory = self.cell(case, "command", [size], "peak_gb", 1e3)
                rows.append([case.name, *times, memory, self.peer(case, [size])])
            elif seconds := self.figure(case, "python", size):
                others[case.name.split()[0].rstrip(":")].append((seconds, case.name))
        heading = ["Job, in seconds", *map(INTERFACES.get, ways), "Command MB", "Peer"]
        yield table(heading, rows)
        yield table(
            ["Other forms of", "Cases", "Seconds in Python", "The slowest"],
            [
                [f"`{name}`", str(len(found)), _range(found), max(found)[1]]
                for name, found in others.items()
            ],
        )

    def _queries(self, queries, size):
        """A row for each task: its first model through every interface, and the rest in Python."""
        tasks = defaultdict(dict)
        for case in queries:
            task, _, model = case.name.rpartition(": ")
            tasks[task][model] = case
        first, *others = dict.fromkeys(model for cases in tasks.values() for model in cases) or [""]

        def each(case, name):
            count = case and self.items(case, size)
            return self.cell(case, name, [size], scale=1e6 / count) if count else ""

        def peers(cases):
            found = ((model, self.peer(case, [size])) for model, case in cases.items())
            return "; ".join(f"{model} beside {text}" for model, text in found if text)

        heading = [f"{first}: {INTERFACES[name]}" for name in CALLS]
        return table(
            ["Query, in µs an item", *heading, "Its whole command, in s", *others, "Peer"],
            [
                [
                    task,
                    *(each(cases.get(first), name) for name in CALLS),
                    self.cell(cases[first], "command", [size]) if first in cases else "",
                    *(each(cases.get(model), "python") for model in others),
                    peers(cases),
                ]
                for task, cases in tasks.items()
            ],
        )


def _range(found):
    return " to ".join(dict.fromkeys(short(pick(found)[0]) for pick in (min, max)))
