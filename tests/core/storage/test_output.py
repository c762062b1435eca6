import json
from pathlib import Path

import numpy as np
import pytest

from nextword import UserError
from nextword.storage.folder import Folder
from nextword.storage.manifest import open_stored
from nextword.storage.output import CHECKPOINT, Output


def build(content, kind="dataset", out="out"):
    with Output(out, kind, {"content": content}, {}) as job:
        if job.finished:
            return "skipped"
        job.scratch.write_bytes("half", b"x")
        return job.commit({"a.bin": job.data.write_bytes("a.bin", content.encode())}, {})


def test_a_checkpoint_is_not_lost_to_another_job_in_its_folder():
    with Output("out", "neural", {}, {}, keep_if_refused=True) as training:
        training.scratch.write_bytes(CHECKPOINT, b"days of work")
    with pytest.raises(UserError, match="unfinished training"):
        build("other weights", "neural")
    assert training.scratch.exists(CHECKPOINT)


def test_arrays_of_any_type_and_length_come_back_read_only():
    arrays = {t: np.arange(n, dtype=t) for n, t in enumerate(["u1", "f2", "f4", "f8", "i8", "u4"])}
    Folder.at("f").write_arrays("a.arrow", arrays)
    for key, array in Folder.at("f").read_arrays("a.arrow").items():
        np.testing.assert_array_equal(array, arrays[key], strict=True)
        assert not array.flags.writeable


def test_a_rerun_is_skipped_and_new_settings_replace_only_our_files():
    build("one")
    Path("out/notes.txt").write_text("mine")
    assert build("one") == "skipped"
    stored = build("two")
    visible = {name for name in stored.root.names() if not name.startswith(".")}
    assert visible == {"manifest.json", "notes.txt", Path(stored.data.uri).name}


def test_a_failed_job_leaves_the_earlier_output_whole():
    build("one")
    with pytest.raises(RuntimeError), Output("out", "dataset", {}, {}) as job:
        job.data.write_bytes("a.bin", b"two")
        raise RuntimeError
    assert open_stored("out").data.read_bytes("a.bin") == b"one"


def test_a_folder_with_other_files_or_another_kind_is_refused():
    Path("theirs").mkdir()
    Path("theirs/manifest.json").write_text("{}")
    with pytest.raises(UserError, match="holds other files"):
        build("one", out="theirs")
    assert Folder.at("theirs").names() == ["manifest.json"]
    build("one")
    with pytest.raises(UserError, match="'dataset'"):
        build("one", kind="ngram")


def test_two_jobs_cannot_share_a_folder():
    with Output("out", "dataset", {}, {}), pytest.raises(UserError, match="Another job"):
        build("one")


def test_an_altered_file_is_named_and_then_rebuilt():
    stored = build("one")
    Path(stored.data.path("a.bin")).write_text("eno")
    with pytest.raises(UserError, match=r"a\.bin has changed"):
        stored.check(checksums=True)
    assert build("one").data.read_bytes("a.bin") == b"one"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99, "new_field": 1}, "upgrade nextword"),
        ({"files": {"../../secret": {"size": 1, "xxh3": "0"}}}, "damaged"),
        ({"fingerprint": "x/../.."}, "damaged"),
        ({"files": {"a.bin": {"size": 9, "xxh3": "0"}}}, "has 3 bytes"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(change, message):
    build("one")
    path = Path("out/manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change | {"checksum": None}))
    with pytest.raises(UserError, match=message):
        open_stored("out")


def test_an_altered_manifest_is_named_and_then_rebuilt_but_a_newer_one_is_left():
    path = Path(build("one").root.path("manifest.json"))
    sound = path.read_text()
    for altered in sound[:50], sound.replace('"info": {', '"info": {"order": 3, '):
        path.write_text(altered)
        with pytest.raises(UserError, match=r"manifest\.json (is damaged|has changed)"):
            open_stored("out")
        build("one")
        assert path.read_text() == sound
    path.write_text(sound.replace('"format_version": 1', '"format_version": 3'))
    with pytest.raises(UserError, match="upgrade nextword"):
        build("one")
