"""A share of the corpus in each form that a case reads, made when it is first needed."""

# ruff: noqa: B019 (the caches may keep the three instances alive)

import csv
import json
from collections import Counter
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
from pyarrow import feather, parquet

from measuring import queries, read_lines
from nextword.storage.compression import COMPRESSIONS

COMPRESSORS = {kind.endings.split("|")[0]: kind.compress for kind in COMPRESSIONS.values()}
DOCUMENT_LINES = 10
LINE_FORMS = {  # how each format holds a numbered line
    "kaldi": "utt-{} {}",
    "stm": "talk-{} 1 speaker 0.0 1.5 {}",
    "subtitles": "{}\n00:00:01,000 --> 00:00:02,000\n{}\n",
    "wiki": '<doc id="{}" url="" title="Title">\nTitle\n\n{}\n</doc>',
    "html": '<p id="{}">{}</p>',
}


def kept(make):
    """Make a file or folder once, and use it in later runs too."""

    @cache
    def path_of(inputs, argument):
        note = inputs.work / f".made-{make.__name__}-{argument}"
        if not note.exists():
            note.write_text(make(inputs, argument).name)
        return inputs.work / note.read_text()

    return path_of


class Texts:
    """`part_10` is a tenth of the training text, and `test_10` and `lines_10` of the test text."""

    def __init__(self, corpora, work, share):
        self.corpora, self.work, self.share = corpora, work, share

    def _lines(self, corpus):
        lines = read_lines(self.corpora / corpus)
        return lines[: max(round(len(lines) * self.share), 40)]

    def _write(self, name, lines):
        (path := self.work / name).write_text("\n".join([*lines, ""]), encoding="utf-8")
        return path

    @cached_property
    def train(self):
        return self._write("corpus.txt", self._lines("manuals/train.txt"))

    @cached_property
    def chinese(self):
        return self._write("chinese.txt", self._lines("chinese.txt"))

    @cache
    def part(self, divisor):
        lines = read_lines(self.train)
        return self._write(f"part-{divisor}.txt", lines[: max(len(lines) // int(divisor), 200)])

    @cache
    def lines(self, divisor):
        lines = self._lines("manuals/test.txt")
        return lines[: max(len(lines) // int(divisor), 2)]

    def size(self, divisor):
        return len(self.lines(divisor))

    @cache
    def test(self, divisor):
        return self._write(f"held-{divisor}.txt", self.lines(divisor))

    @cached_property
    def unbroken(self):
        """The training text as one line."""
        return self._write("unbroken.txt", [" ".join(read_lines(self.train))])

    @cache
    def asked(self, divisor):
        return list(queries(self.lines(1), len(self.lines(divisor))))

    @cache
    def nbest(self, divisor):
        rows = (f"u{at // 10}\t-{at % 10}\t{line}" for at, line in enumerate(self.lines(divisor)))
        return self._write(f"nbest-{divisor}.txt", rows)

    @cache
    def intended(self, divisor):
        """The references of `nbest`."""
        rows = (f"u{at}\t{line}" for at, line in enumerate(self.lines(divisor)[::10]))
        return self._write(f"intended-{divisor}.tsv", rows)

    @cache
    def mistyped(self, divisor):
        """Sentences up to their longest word, in lower case and with two letters swapped."""
        found = []
        for words in (line.split() for line in self.lines(divisor) if line.strip()):
            word = (longest := max(words, key=len)).lower()
            before = words[: words.index(longest)]
            found.append(" ".join([*before, word[:2] + word[3:4] + word[2:3] + word[4:6]]))
        return found

    @cached_property
    def hotwords(self):
        words = {word for line in self.lines("400") for word in line.split() if word.isalpha()}
        return self._write("hotwords.txt", sorted(words, key=lambda word: (-len(word), word))[:50])

    @cached_property
    def alphabet(self):
        return self._write("alphabet.txt", [*"ABCDEFGHIJKLMNOPQRSTUVWXYZÄÖÜÉÈ'"])

    @cached_property
    def replacements(self):
        return self._write("replacements.tsv", ["&\tand", "%\tpercent", "ß\tss"])

    @cached_property
    def frequencies(self):
        counts = Counter(self.train.read_text(encoding="utf-8").split()).most_common()
        return self._write("frequencies.txt", (f"{word} {count}" for word, count in counts))

    @cached_property
    def sentences(self):
        return read_lines(self.train)

    @cached_property
    def blocked(self):
        return self._write("blocked.txt", ["darn", "heck*"])

    @cached_property
    def labels(self):
        letters = sorted(set("".join(self.lines("400"))) | {" "})
        return self._write("labels.json", [json.dumps(["", *letters])])

    @cached_property
    def logits(self):
        """Made-up output of a recogniser: each letter and a blank, above some noise."""
        labels, rng, arrays = json.loads(self.labels.read_bytes()), np.random.default_rng(0), {}
        for at, line in enumerate(self.lines("400")):
            columns = [column for letter in line for column in (labels.index(letter), 0)]
            arrays[f"u{at}"] = rng.normal(0, 2, (len(columns), len(labels))).astype(np.float32)
            arrays[f"u{at}"][range(len(columns)), columns] += 11
        np.savez(path := self.work / "logits.npz", **arrays)
        return path

    @cached_property
    def references(self):
        rows = (f"u{at}\t{line}" for at, line in enumerate(self.lines("400")))
        return self._write("references.tsv", rows)

    def documents(self, text):
        lines = read_lines(text)
        starts = range(0, len(lines), DOCUMENT_LINES)
        return ["\n".join(lines[start : start + DOCUMENT_LINES]) for start in starts]

    @kept
    def text(self, form):
        """The training text in another format. A compressed one has a tenth of it."""
        path, documents = self.work / f"text.{form}", self.documents(self.train)
        if form in COMPRESSORS:
            path.write_bytes(COMPRESSORS[form](self.part("10").read_bytes()))
        elif form == "utf-16":
            path.write_text(self.train.read_text(encoding="utf-8"), encoding=form)
        elif form in LINE_FORMS:
            lines = (x.replace("<", "").replace("&", "") for x in read_lines(self.train))
            self._write(path.name, (LINE_FORMS[form].format(*row) for row in enumerate(lines, 1)))
        elif form == "jsonl":
            self._write(path.name, (json.dumps({"text": text}) for text in documents))
        elif form == "tsv-unquoted":
            self._write(path.name, ["id\ttext", *(f"0\t{x}" for x in read_lines(self.train))])
        elif form in ("csv", "tsv"):
            with open(path, "w", encoding="utf-8", newline="") as file:
                rows = [("id", "text"), *enumerate(documents)]
                csv.writer(file, "excel" if form == "csv" else "excel-tab").writerows(rows)
        elif form == "weighted":
            with open(path, "w", encoding="utf-8", newline="") as file:
                rows = ((x, 1 + at % 5) for at, x in enumerate(read_lines(self.train)))
                csv.writer(file).writerows([("query", "count"), *rows])
        elif form == "parquet":
            parquet.write_table(pa.table({"text": documents}), path, row_group_size=2000)
        elif form == "arrow":
            feather.write_feather(pa.table({"text": documents}), path, "uncompressed", None, 2000)
        elif form == "files":
            path.mkdir(exist_ok=True)
            for start in range(0, len(documents), 10):
                self._write(f"{path.name}/{start}.txt", documents[start : start + 10])
        return self.train if form == "text" else path

    @cache
    def crawl(self, divisor):
        rows = (json.dumps({"text": text}) for text in self.documents(self.test(divisor)))
        return self._write(f"crawl-{divisor}.jsonl", rows)
