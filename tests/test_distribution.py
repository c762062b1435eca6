import ast
import graphlib
import subprocess
import sys
import tomllib
import zipfile
from itertools import chain
from pathlib import Path

import grimp

from nextword_serving.mlflow_model import packaging

ROOT = Path(__file__).parent.parent
OURS = {marker.parent.name for marker in ROOT.glob("*/nextword*/py.typed")}


def files_of(package):
    paths = (path for path in package.rglob("*") if "__pycache__" not in path.parts)
    return [path.relative_to(package.parent).as_posix() for path in paths if path.is_file()]


def test_the_wheel_holds_every_file_of_every_package(tmp_path):
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run([*command, ROOT], check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}

    packages = [marker.parent for marker in ROOT.glob("*/nextword*/py.typed")]
    assert len(packages) == 5
    assert packed == set(chain(*map(files_of, packages)))


def test_a_registered_model_asks_for_every_library_that_the_bundled_code_imports():
    imported = set()
    for path in (ROOT / "core").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.split(".")[0])
    listed = {*packaging._LIBRARIES, *packaging._NEURAL_LIBRARIES}
    listed |= set(packaging._TOKENIZER_LIBRARIES.values())
    come_with_those = {"llvmlite", "mlflow", "requests", "sqlalchemy", "triton"}

    assert imported - sys.stdlib_module_names - come_with_those - OURS <= listed


CORE_ALONE = """
import pydoc, sys
for name in sys.argv[1].split():
    sys.modules[name] = None  # as if it were not installed
import nextword
assert "nextword-core" in pydoc.render_doc(nextword)
for model in map(nextword.load, [sys.argv[2] + "/ngram", sys.argv[2] + "/lstm-quantized"]):
    tokens = nextword.evaluate(model, ["a"]).tokens
    print(model.score("a") < 0, len(model.suggest("a", k=2)), tokens, end=";")
print()
neural = sys.argv[2] + "/lstm"
for call, *words in (("load", neural), ("load", "models:/a/1"), ("prepare", "a", "b")):
    try:
        getattr(nextword, call)(*words)
    except nextword.UserError as error:
        print(error)
"""


def test_the_core_alone_queries_ngram_and_int8_models_and_names_what_it_lacks(
    tmp_path, monkeypatch
):
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run([*command, ROOT / "core"], check=True, capture_output=True)
    wheel, package = zipfile.ZipFile(*tmp_path.glob("nextword_core-*.whl")), ROOT / "core/nextword"
    # As the wheel equals the checkout, the checkout is queried, whose kernels are compiled already.
    assert {name: wheel.read(name) for name in wheel.namelist() if ".dist-info/" not in name} == {
        name: (package.parent / name).read_bytes() for name in files_of(package)
    }
    absent = [*OURS - {"nextword"}, "torch", "safetensors", "mlflow", "apache_beam", "pandas"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///absent.db")

    command = [sys.executable, "-c", CORE_ALONE, " ".join(absent), ROOT / "tests/formats/v1"]
    queried, neural, registered, prepared = subprocess.check_output(command, text=True).splitlines()

    assert queried == "True 2 2;True 2 2;"
    assert "extra `neural`" in neural and "install the package `mlflow`" in registered
    assert "not part of nextword-core" in prepared


def test_the_core_asks_for_the_same_versions_as_the_whole_but_allows_numpy_1():
    whole, core = (
        tomllib.loads((ROOT / f / "pyproject.toml").read_text())["project"] for f in (".", "core")
    )
    asked = {*core["dependencies"], *chain(*core["optional-dependencies"].values())}
    assert asked - set(whole["dependencies"]) == {"numpy>=1.26", "pyarrow>=21,<26"}


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph(*OURS, cache_dir=None)
    # `nextword` itself imports the public names only when they are asked for.
    imports = {
        name: graph.find_modules_directly_imported_by(name) for name in graph.modules - {"nextword"}
    }
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 200
