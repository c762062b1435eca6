import json
import random

import numpy as np

from nextword.text.json_strings import json_escaped
from nextword.text.reading.json_scanning import scan_rows
from nextword.text.strings import Strings, joined

CHARACTERS = [*map(chr, range(130)), *"é\u07ff\u0800学\ufeff\uffff😀\U0010ffff", *"a " * 200]


def texts(count, seed=0):
    rng = random.Random(seed)
    sizes = rng.choices([0, 1, 7, 63, 64, 65, 300], k=count)
    return ["".join(rng.choices(CHARACTERS, k=size)) for size in sizes]


def test_escaping_and_joining_agree_with_json_dumps():
    given = texts(300)
    is_kept = np.arange(300) % 3 > 0

    quoted = joined(b'"', json_escaped(Strings.of(given)[is_kept]), b'"')

    assert list(quoted) == [
        json.dumps(t, ensure_ascii=False) for t in np.array(given, object)[is_kept]
    ]


def rows(count):
    rng = random.Random(1)
    others = [0, -1.5e-30, 10**30, True, False, None, [], {}, [[1, {"text": "no"}], "]"], {"a": {}}]
    for text in texts(count):
        items = [("text", text), *((key, rng.choice(others)) for key in ["é", "tex", "texts"])]
        row = dict(rng.sample(items, 4) if rng.random() < 0.5 else items[:1])
        separators = rng.choice([(",", ":"), (" ,\t", " : ")])
        yield json.dumps(row, ensure_ascii=rng.random() < 0.5, separators=separators)


def test_the_kernel_reads_the_rows_that_json_reads():
    lines = list(rows(300))

    found = scan_rows("".join(f" {line}\t\n\n" for line in lines).encode(), "text")

    assert list(found.texts) == [json.loads(line)["text"] for line in lines]
    assert (list(found.rows), found.header) == (lines, ["tex", "text", "texts", "é"])


def test_the_kernel_accepts_no_damaged_row_that_json_refuses():
    rng, accepted = random.Random(2), 0
    for line in [line for line in rows(300) if len(line) < 150] * 40:
        at = rng.randrange(len(line))
        line = line[:at] + rng.choice(["", *'{}[]",:\\u0d8e.-t ']) + line[at + rng.randrange(3) :]
        if found := scan_rows(f"{line}\n".encode(), "text"):
            accepted += 1
            assert list(found.texts) == [json.loads(line, strict=False)["text"]]
    assert accepted > 500
    for line in [r'{"text": "\ud800"}', r'{"text": "\udc00"}', '{"text": "a", "text": 1}']:
        assert scan_rows(f"{line}\n".encode(), "text") is None
