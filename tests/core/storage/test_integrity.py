"""Damage never changes a score in silence, and a power cut leaves an output whole."""

import os
import random
import shutil
import time
from pathlib import Path

import pytest

import nextword
from nextword import UserError
from nextword.storage import manifest
from nextword.storage.output import Output
from small_models import for_each_family, sentences

LINES = sentences(30, seed=3)


@for_each_family
def test_any_flipped_bit_is_refused_even_after_the_model_has_been_opened(zoo, family):
    shutil.copytree(zoo.path(family), "m")
    rng = random.Random(0)
    time.sleep(0.06)  # so that the first opening is remembered
    nextword.load("m")
    for path in sorted(Path("m").glob("data-*/**/*.*")):
        whole, times = path.read_bytes(), path.stat()
        changed = bytearray(whole)
        changed[rng.randrange(len(whole))] ^= 1 << rng.randrange(8)
        path.write_bytes(changed)
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
        with pytest.raises(UserError, match="has changed since it was written"):
            nextword.load("m")
        path.write_bytes(whole)


def test_a_later_start_reads_no_file_for_its_checksum_until_the_machine_restarts(zoo, monkeypatch):
    path, check, checked = zoo.path("ngram"), manifest.Folder.entry, []
    time.sleep(0.06)
    nextword.load(path)
    monkeypatch.setattr(
        manifest.Folder, "entry", lambda *file: checked.append(file) or check(*file)
    )

    nextword.load(path)
    assert not checked
    monkeypatch.setattr("nextword.storage.verified.boot_id", lambda: "another")
    assert len(nextword.load(path).stored.manifest.files) == len(checked)


def test_every_file_is_on_the_disk_before_the_manifest_and_that_before_the_old_output_goes(
    monkeypatch,
):
    old = nextword.build_ngram(sentences=LINES, out="m", order=2).stored.data.uri
    fsync, flushed = os.fsync, {}

    def record(descriptor):
        fsync(descriptor)
        is_published = not Path("m/manifest.json").read_text().count('"order": 2')
        flushed.setdefault(os.fstat(descriptor).st_ino, []).append(
            (is_published, os.path.exists(old))
        )

    monkeypatch.setattr(os, "fsync", record)
    data = Path(nextword.build_ngram(sentences=LINES, out="m", order=3).stored.data.uri)

    for path in [*data.iterdir(), data, Path("m/manifest.json")]:
        assert (False, True) in flushed[path.stat().st_ino], path
    assert (True, True) in flushed[Path("m").stat().st_ino]


def test_work_from_before_a_restart_of_the_machine_is_not_trusted(monkeypatch):
    def finds_earlier_work():
        with Output("out", "counts", {}, {}) as job:
            found = job.scratch.exists("done") and job.data.exists("shard")
            job.scratch.write_bytes("done", b"1"), job.data.write_bytes("shard", b"1")
        return found

    assert [finds_earlier_work(), finds_earlier_work()] == [False, True]
    monkeypatch.setattr("nextword.storage.output.job_boot_id", lambda: "another")
    assert not finds_earlier_work()


@pytest.mark.parametrize("renames", [1, 2, 3, 4])
def test_an_arpa_file_keeps_its_own_tokenizer_wherever_its_export_is_killed(
    zoo, monkeypatch, renames
):
    models = [zoo("ngram"), zoo("ngram", tokenizer="char")]
    nextword.convert(models[0], "m.arpa")
    replace, done = Path.replace, []

    def die_after_enough(path, target):
        done.append(replace(path, target))
        if len(done) == renames:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", die_after_enough)
        nextword.convert(models[1], "m.arpa")

    expected = models[any(path.name == "m.arpa" for path in done)].score(LINES)
    assert nextword.load("m.arpa").score(LINES) == pytest.approx(expected, abs=1e-3)


def test_a_copy_never_writes_over_the_files_of_the_model_that_it_replaces(zoo):
    first, second = zoo("neural"), zoo("neural", spread=0.1)
    assert first.stored.manifest.fingerprint == second.stored.manifest.fingerprint
    assert nextword.convert(first, "m").stored.data != nextword.convert(second, "m").stored.data
