"""Single files and temporary models leave nothing behind, even after a kill."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from nextword import UserError
from nextword.storage.folder import Folder
from nextword.storage.large_file import create_file
from nextword.storage.output import Output
from nextword.storage.temporary import temporary


def killed_in(code):
    prelude = "import os; from nextword.storage import folder, large_file, temporary\n"
    assert subprocess.run([sys.executable, "-c", prelude + code]).returncode == -9


def test_a_file_replaces_its_forerunner_and_what_a_killed_job_left():
    Path("m.arpa").write_text("old")
    killed_in("with large_file.create_file(folder.Folder.at('m.arpa')): os.kill(os.getpid(), 9)")
    assert Path("m.arpa").read_text() == "old"
    assert len(os.listdir()) > 1

    with create_file(Folder.at("m.arpa")) as stream:
        stream.write(b"new")
        with pytest.raises(UserError, match="Another job"), create_file(Folder.at("m.arpa")):
            pass

    assert Path("m.arpa").read_text() == "new"
    assert os.listdir() == ["m.arpa"]


def test_the_model_of_a_killed_process_is_cleared_and_one_in_use_is_not(tmp_path, monkeypatch):
    def build(folder):
        with Output(folder, "ngram", {}, {}) as output:
            return output.commit({}, {})

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    in_use = temporary(build)
    killed_in("temporary.temporary(lambda _: os.kill(os.getpid(), 9))")
    assert len(os.listdir()) == 2
    for name in os.listdir():
        os.utime(name, (0, 0))

    temporary(build)

    assert list(tmp_path.iterdir()) == [Path(in_use.root.uri).parent]


def test_any_file_clears_what_a_killed_writer_left_of_it():
    killed_in("with folder.Folder.at('side.json').create(''): os.kill(os.getpid(), 9)")
    assert os.listdir()

    Folder.at("side.json").write_bytes("", b"new")

    assert os.listdir() == ["side.json"]


def test_a_writer_spares_the_unfinished_file_of_a_living_one():
    file = Folder.at("side.json")
    with file.create("") as stream:
        stream.write(b"slow")
        file.write_bytes("", b"quick")
        assert file.read_bytes("") == b"quick"

    assert file.read_bytes("") == b"slow"
    assert os.listdir() == ["side.json"]
