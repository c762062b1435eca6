"""`import nextword` alone does every command's work."""

import inspect
import os
import pydoc
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import nextword
from manual import DOCS, ROOT
from nextword import UserError
from registry_support import copy_empty_store
from small_models import sentences

TEXT, HELD = sentences(300), sentences(20, seed=1)
TINY = {"max_steps": 5, "hidden_dim": 8, "batch_size": 4, "devices": 1}


def test_importing_it_and_listing_its_names_loads_no_library():
    script = "import sys; before = {*sys.modules}; import nextword; dir(nextword)\n"
    script += "print(*{n.split('.')[0] for n in {*sys.modules} - before} - sys.stdlib_module_names)"
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"nextword"]


def test_dir_help_and_signatures_show_every_function_and_setting():
    assert [name for name in dir(nextword) if name[0] != "_"] == sorted(nextword.__all__)
    shown = pydoc.render_doc(nextword, renderer=pydoc.plaintext)
    assert all(f"{name}(" in shown for name in ("prepare", "train", "load", "evaluate", "rollback"))
    assert "lowercase: lower-case the text" in nextword.prepare.__doc__
    assert inspect.signature(nextword.build_ngram).parameters["smoothing"].default == "kneser-ney"


def test_the_types_of_the_keywords_are_current_and_are_those_that_the_functions_take():
    generator = runpy.run_path(str(DOCS / "write_keywords.py"))
    assert generator["TARGET"].read_text() == generator["source"](), "Run `make docs`."
    wrapped = [
        f for name in nextword.__all__ if hasattr(f := getattr(nextword, name), "__wrapped__")
    ]
    assert len(wrapped) > 8
    for function in wrapped:
        *own, settings = inspect.signature(function.__wrapped__).parameters.values()
        taken = inspect.signature(function).parameters.keys() - {each.name for each in own}
        assert taken == settings.annotation.__args__[0].__annotations__.keys(), function


def test_a_type_checker_knows_the_keywords_and_the_results():
    Path("program.py").write_text(
        "import nextword\n"
        "model = nextword.build_ngram(nextword.prepare('c', 'd', lowercase=True), 'm', order=3)\n"
        "total: float = nextword.mix([model, 'other'], 'x', weights=[0.5, 0.5]).score('a')\n"
        "nextword.train('d', 'n', hiden_dim=8)\n"
        "nextword.prune(model, 'p', order='2')\n"
        "nextword.lode('m')\n"
    )
    # The types of torch and the other libraries would take most of the time, and play no part.
    options = ["--follow-imports=silent", "--no-site-packages", f"--cache-dir={os.devnull}"]
    command = [sys.executable, "-m", "mypy", *options, Path("program.py").absolute()]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert {line.split(":")[1] for line in printed.splitlines() if ": error" in line} == {
        "4",
        "5",
        "6",
    }


def test_a_wrong_keyword_or_value_is_named_before_any_work():
    with pytest.raises(TypeError, match="did you mean 'lowercase'"):
        nextword.prepare("missing.txt", "data", lower_case=True)
    with pytest.raises(UserError, match="order=high; give a whole number"):
        nextword.build_ngram(sentences=TEXT, out="m", order="high")
    with pytest.raises(UserError, match="either the files"):
        nextword.build_ngram("corpus.txt", "m", sentences=TEXT)
    assert not list(Path().iterdir())


def test_sentences_from_memory_are_taken_as_they_are():
    odd = ["%PDF-1.4 is a header", "two\nlines", '{"text": "a"}', "of the\t7"]
    Path("same.txt").write_text("\n".join(["first", *odd[:1], "two lines", *odd[2:]]))

    model = nextword.build_ngram(sentences=iter([*odd, "first"]), out="m", order=2)

    expected = nextword.build_ngram("same.txt", "same", order=2, format="text")
    assert model.score(odd).tolist() == expected.score(odd).tolist()


def test_what_makes_a_model_returns_it_and_any_function_takes_it(tmp_path_factory):
    copy_empty_store(tmp_path_factory)
    dataset = nextword.prepare(sentences=TEXT, out="data", lowercase=True, workers=1)
    ngram = nextword.build_ngram(
        nextword.count(dataset, "counts", order=3), "ngram", min_counts=[1, 2]
    )
    lstm = nextword.train(dataset, "lstm", **TINY, cutoffs=[3, 9], clip_norm=None)
    more = nextword.train(
        nextword.prepare(sentences=HELD, out="new", like=lstm), "more", init=lstm, max_steps=2
    )
    both = nextword.mix([ngram, "lstm"], "both", tune=HELD)
    made = [
        both,
        more,
        nextword.prune(ngram, "pruned", order=2),
        nextword.convert(ngram, "q", quantize=True),
    ]

    for model, folder in zip(made, ["both", "more", "pruned", "q"], strict=True):
        assert nextword.evaluate(model, HELD) == nextword.evaluate(folder, HELD)
    assert (lstm.network.config.cutoffs, more.network.config.hidden_dim) == ((3, 9), 8)
    assert repr(ngram) == f"<3-gram model of 27 tokens (word, lower case) in {Path.cwd()}/ngram>"
    assert "3-gram model + " in repr(both) and "1×8 lstm" in repr(both) and "train" in repr(dataset)
    assert nextword.register(both, "news").version.number == 1
    assert nextword.describe(lstm)[0].facts["kind"] == "neural"
    assert nextword.convert(lstm, "lstm.onnx") is None
    Path("held.txt").write_text("\n".join(HELD))
    assert nextword.diagnose(lstm, "held.txt", "chart", distance=3)[0].reach <= 3
    kept = nextword.filter_corpus(ngram, "held.txt", "kept", max=100)
    assert (
        nextword.build_ngram(kept, "again").facts["tokens"] == nextword.evaluate(ngram, HELD).tokens
    )


def test_a_model_that_is_written_as_arpa_comes_back_too():
    first = nextword.build_ngram(sentences=TEXT, out="first.arpa", order=3)
    made = {
        "first.arpa": first,
        "pruned.arpa.gz": nextword.prune(first, "pruned.arpa.gz", order=2),
        "mixed.arpa": nextword.mix([first, "pruned.arpa.gz"], "mixed.arpa", weights=[0.5, 0.5]),
        "copy.lm": nextword.convert("first.arpa", "copy.lm"),
    }
    for name, model in made.items():
        assert model.score(HELD) == pytest.approx(nextword.load(name).score(HELD), abs=1e-4)


def test_the_results_of_a_run_stand_for_its_models(tmp_path_factory):
    copy_empty_store(tmp_path_factory)
    results = nextword.run(sentences=TEXT, out="work", order=2, **TINY)
    assert [repr(nextword.load(result))[:7] for result in results] == [
        "<2-gram",
        "<1×8 ls",
        "<mixtur",
    ]


def test_a_model_whose_folder_was_rebuilt_is_not_taken_for_the_new_one():
    old = nextword.build_ngram(sentences=TEXT, out="m")
    nextword.build_ngram(sentences=HELD, out="m")
    with pytest.raises(UserError, match="replaced"):
        nextword.prepare(sentences=TEXT, out="data", like=old)


def test_a_mixture_that_has_no_arpa_form_is_refused_by_the_names_that_were_given(zoo):
    ngram, lstm = zoo.path("ngram"), zoo.path("lstm")
    with pytest.raises(UserError, match="drop --exact"):
        nextword.mix([ngram, ngram], "lm.arpa", weights=[0.5, 0.5], exact=True)
    with pytest.raises(UserError, match=f"{lstm} is not an n-gram model"):
        nextword.mix([ngram, lstm], "lm.arpa", weights=[0.5, 0.5])
