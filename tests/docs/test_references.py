"""What the manual names is real: commands, options, Python names, signatures and links."""

import ast
import inspect
import pkgutil
import re
import runpy
import shlex
from pathlib import Path

import pytest

from manual import DOCS, PAGES, ROOT, blocks
from nextword_cli.main import COMMANDS, command_parser
from registry_support import aliases, copy_empty_store
from small_models import sentences
from text_support import write

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda p: str(p.relative_to(ROOT)))


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def flags_of(command):
    return set(command_parser(command)._option_string_actions)


def test_the_command_reference_is_current_and_has_every_option():
    written = (DOCS / "reference/commands.md").read_text(encoding="utf-8")

    assert written == runpy.run_path(str(DOCS / "write_commands.py"))["page"](), "Run `make docs`."
    described = " ".join(re.findall(r"^\| `(.*?)` \| (?!None)\S", written, re.M))
    flags = set().union(*map(flags_of, COMMANDS)) - {"-h", "--help"}
    assert flags <= set(re.split("[ ,]", described))


def plain_signature(function):
    """Without annotations and `self`, and with `...` for a default that is no literal."""

    class Elided:
        def __repr__(self):
            return "..."

    def plain(parameter):
        is_literal = isinstance(parameter.default, str | int | float | tuple | None)
        is_kept = is_literal or parameter.default is parameter.empty
        default = parameter.default if is_kept else Elided()
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(getattr(function, "__wrapped__", function)).parameters.values()
    return str(inspect.Signature([plain(each) for each in parameters if each.name != "self"]))


def test_the_python_reference_has_every_command_and_real_signatures():
    text = prose(DOCS / "reference/python.md")
    names = re.findall(r"`((?:nextword\w*|model)\.[\w.]+)(\(.*?\))?`", text)

    assert len(names) > 50
    for name, signature in names:
        found = pkgutil.resolve_name(re.sub(r"^model\.", "nextword.LanguageModel.", name))
        assert not signature or signature == plain_signature(found), name
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", text, re.M))
    assert set(COMMANDS) <= set(re.findall(r"`(\w+)`", first_cells))


def test_the_python_references_example_runs(tmp_path_factory):
    copy_empty_store(tmp_path_factory)
    write("corpus.txt", sentences(400))
    (example,), made = blocks(DOCS / "reference/python.md", "python"), {}

    exec(example, made)

    assert made["best"] == "books"
    assert 1 < made["perplexity"] < 5
    assert aliases("news") == {"champion": 1}


@for_each_page
def test_examples_use_real_options_and_imports(page):
    for block in [*blocks(page, "sh"), *blocks(page, "")]:
        for line in re.findall(r"^nextword (\w.*)", block.replace("\\\n", " "), re.M):
            command, *words = shlex.split(line.partition(" -- ")[0], comments=True)
            used = {word.strip("[]") for word in words if re.match(r"\[?--?[a-z]", word)}
            assert {flag.partition("=")[0] for flag in used} <= flags_of(command), line
    for block in blocks(page, "python"):
        for node in ast.walk(ast.parse(block)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("nextword"):
                for alias in node.names:
                    pkgutil.resolve_name(f"{node.module}.{alias.name}")


def test_the_table_of_other_toolkits_flags_gives_real_ones_of_ours():
    rows = re.findall(r"([^|]*)\|$", prose(DOCS / "reference/from-kenlm-and-srilm.md"), re.M)
    spans = [span.split() for row in rows for span in re.findall("`(.*?)`", row)]

    assert len(spans) > 20
    for words in spans:
        commands = [words[0]] if words[0] in COMMANDS else ["ngram", "score"]
        known = set().union(*map(flags_of, commands))
        assert {word for word in words if word.startswith("-")} <= known, words


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@for_each_page
def test_every_relative_link_resolves(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = Path(page.parent, path) if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
