"""Writes the demo's corpus: the prose in this Python's docstrings and help topics.

    python -m nextword_cli.demo_corpus FILE

The standard library's source is parsed and never imported.
"""

import ast
import re
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

_NOT_THE_LIBRARY = {"site-packages", "dist-packages", "test", "tests", "idle_test"}
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+(?=[A-Z])")
_MIN_WORDS = 2
_MIN_LETTER_SHARE = 0.75  # below it, a line is code or a table


def _docstrings() -> Iterator[str]:
    library = Path(sysconfig.get_path("stdlib"))
    for path in sorted(library.rglob("*.py")):
        if _NOT_THE_LIBRARY.isdisjoint(path.relative_to(library).parts):
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(path.read_bytes())
            for node in ast.walk(tree):
                if isinstance(node, _DOCUMENTED) and (text := ast.get_docstring(node)):
                    yield text


def sentences() -> list[str]:
    """Each distinct sentence once, so that held-out text is not also training text."""
    found: dict[str, None] = {}
    for text in [*_docstrings(), *topics.values()]:
        for paragraph in re.split(r"\n\s*\n", text):
            if ">>>" in paragraph:
                continue
            for sentence in _SENTENCE_END.split(" ".join(paragraph.split())):
                letters = len(re.findall(r"[A-Za-z ]", sentence))
                is_prose = letters >= _MIN_LETTER_SHARE * len(sentence) and sentence.isprintable()
                if is_prose and len(sentence.split()) >= _MIN_WORDS:
                    found[sentence] = None
    return list(found)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text("\n".join(sentences()) + "\n", encoding="utf-8")
