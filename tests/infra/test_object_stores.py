"""The same storage tests against a real S3 server and a real emulator of Google's store."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import nextword
from batch_jobs import commands, content, leftovers, write_corpus
from neural_support import chain_dataset, train_small, weights_of
from nextword.errors import UserError
from nextword.storage import lease, object_stores
from nextword.storage.folder import Folder
from nextword.storage.output import Output
from nextword.text.reading.files import find_files
from nextword_training.lightning import TokenStreams
from nextword_training.logs.run_log import RunLog
from nextword_training.loop.checkpoint import Checkpoint
from relay import relayed
from stack_support import needs_s3, running

pytestmark = pytest.mark.usefixtures("without_charts")


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with running(tmp_path_factory.mktemp("stack"), "gcs") as stack:
        yield stack


@pytest.fixture(params=[pytest.param("s3", marks=needs_s3), "gs"])
def bucket(request, stack):
    return f"{request.param}://nextword"


@pytest.fixture
def relay(bucket, monkeypatch):
    with relayed(
        "AWS_ENDPOINT_URL" if bucket[0] == "s" else "STORAGE_EMULATOR_HOST", monkeypatch
    ) as relay:
        yield relay


def test_a_corpus_is_found_by_folder_and_by_glob(bucket):
    Folder.at(corpus := f"{bucket}/corpus/a.jsonl").write_bytes("", b"{}")
    assert [file.uri for file in find_files(f"{bucket}/corpus")] == [corpus]
    assert [file.uri for file in find_files(f"{bucket}/corpus/*.jsonl")] == [corpus]


def test_a_model_is_fetched_once_and_checked(bucket, zoo):
    local = nextword.load(zoo.path("ngram"))
    stored = local.stored.copy_to(Folder.at(f"{bucket}/served"))
    assert nextword.load(stored.root.uri).score(["w1 w2"]) == local.score(["w1 w2"])

    stored.data.write_bytes("codec.json", b" " * stored.manifest.files["codec.json"]["size"])
    assert nextword.load(stored.root.uri).score(["w1 w2"]) == local.score(["w1 w2"])
    next(Path(os.environ["XDG_CACHE_HOME"]).rglob("vocabulary.arrow")).unlink()
    with pytest.raises(UserError, match=r"://nextword.*codec\.json has changed"):
        nextword.load(stored.root.uri)


def test_a_kenlm_file_in_a_store_takes_a_tokenizer(bucket, zoo, cli):
    nextword.convert(zoo.path("ngram"), "lm.arpa")
    nextword.convert(zoo.path("ngram"), "trie.bin", quantize=True)
    Folder.at(remote := f"{bucket}/trie.bin").write_bytes("", Path("trie.bin").read_bytes())
    Path("text.txt").write_text("w1, w2\n")

    small = nextword.convert(remote, "small", quantize=True, tokenizer="word")
    assert small.codec.tokenizer.name == "word"
    rows = cli("eval", "lm.arpa", remote, "--text=text.txt", "--tokenizer=word", "--json").json
    assert [row["tokens"] for row in rows] == [4, 4]


def test_training_resumes_on_an_empty_disk(bucket, monkeypatch, tmp_path):

    local, write, saved = chain_dataset("chain"), Checkpoint.write, []
    dataset = local.stored.copy_to(Folder.at(f"{bucket}/chain")).root.uri
    options = {"steps": 12, "options": {"checkpoint_seconds": 1e-6}, "dropout": 0.2}

    def write_then_stop(checkpoint, place):
        write(checkpoint, place)
        saved.append(checkpoint.facts["position"]["step"])
        if len(saved) == 3:
            raise ConnectionError("the machine is gone")

    unbroken = train_small(local, "unbroken", **options)
    monkeypatch.setattr(Checkpoint, "write", write_then_stop)
    with pytest.raises(ConnectionError):
        train_small(dataset, f"{bucket}/lstm", **options)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    resumed = train_small(dataset, f"{bucket}/lstm", **options)

    assert saved == sorted(set(saved))
    expected, actual = weights_of(unbroken), weights_of(resumed.on_disk())
    assert all(actual[name].equal(weight) for name, weight in expected.items())


def first_batches(dataset, **options):
    data = TokenStreams(dataset, batch_size=2, bptt_steps=50, **options)
    return data.corpus.batches(data.recipe, 0, 1).rest_of_epoch(0)


@pytest.mark.parametrize("bucket", [pytest.param("s3", marks=needs_s3)], indirect=True)
def test_text_is_fetched_as_it_is_needed_once_and_within_the_caches_bound(
    bucket, relay, monkeypatch
):
    monkeypatch.setattr("nextword.storage.on_demand._PAGE_BYTES", 8192)
    monkeypatch.setattr("nextword_training.loop.batches._BLOCK_TOKENS", 1000)
    fetched = []
    for lines in (800, 8000):
        local = chain_dataset(f"chain-{lines}", lines)
        remote = local.stored.copy_to(Folder.at(f"{bucket}/chain-{lines}")).root.uri
        for _ in range(2):
            relay["bytes"] = 0
            next(first_batches(remote))
            fetched.append(float(relay["bytes"]))
    small, small_again, large, large_again = fetched
    assert large < 1.5 * small and large < local.stored.size_bytes / 3
    assert small_again < small - 8192 and large_again < large - 8192

    pages = Path(os.environ["XDG_CACHE_HOME"], "nextword/pages")
    for ours, expected in zip(
        first_batches(remote, cache_gb=1e-4), first_batches(local), strict=True
    ):
        np.testing.assert_array_equal(ours, expected)
    held = sum(page.stat().st_size for page in pages.glob("*.page"))
    assert 0 < held <= 100_000 < local.stored.size_bytes / 2


def test_weighted_text_is_fetched_in_part_too(bucket, monkeypatch):
    monkeypatch.setattr("nextword.storage.weight_blocks._UNINDEXED_TOKENS", 0)
    monkeypatch.setattr("nextword_training.loop.batches._BLOCK_TOKENS", 1000)
    rows = (f"a{row % 9} b{row % 50}\t{1 + row % 7}\n" for row in range(60_000))
    Path("log.txt").write_text("".join(rows))
    local = nextword.prepare("log.txt", "log", weight_field="last", workers=1)
    remote = local.stored.copy_to(Folder.at(f"{bucket}/weighted")).root.uri

    ours, expected = (next(first_batches(each)) for each in (remote, local))

    np.testing.assert_array_equal(ours, expected)
    fetched = Path(os.environ["XDG_CACHE_HOME"], "nextword").rglob("*.*")
    assert sum(file.stat().st_size for file in fetched) < local.stored.size_bytes / 4


def test_an_altered_shard_is_refused_once_it_has_been_fetched(bucket):
    local = chain_dataset("chain")
    stored, ids = local.stored.copy_to(Folder.at(f"{bucket}/altered")), local.shards("train")[0]
    content = stored.data.read_bytes("train-000000.arrow")
    stored.data.write_bytes("train-000000.arrow", content.replace(bytes(ids), ids[::-1].tobytes()))
    with pytest.raises(UserError, match=r"altered.*train-000000\.arrow has changed"):
        list(first_batches(stored.root.uri))


def test_two_jobs_cannot_share_a_folder(bucket, monkeypatch, tmp_path):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.2)
    with Output(f"{bucket}/shared", "dataset", {"job": 1}, {}) as first:
        for witnesses in None, tmp_path:  # from this machine, and as from another
            if witnesses:
                monkeypatch.setattr(lease.tempfile, "gettempdir", lambda: str(tmp_path))
            with pytest.raises(UserError, match="Another job"):
                Output(first.root, "dataset", {"job": 2}, {}).__enter__()
        first.commit({}, {})
    assert first.root.names() == [".nextword", "manifest.json"]


def test_a_dead_job_loses_its_lease_and_a_stalled_one_cannot_commit(bucket, monkeypatch, tmp_path):
    root = Folder.at(f"{bucket}/leased")
    script = (
        "import os; from nextword.storage.output import Output;"
        f"job = Output('{root}', 'dataset', {{}}, {{}}).__enter__(); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    monkeypatch.setattr(lease, "RENEW_SECONDS", 1000)
    monkeypatch.setattr(lease, "note", pytest.fail)  # its own machine need not wait
    with Output(root, "dataset", {"job": 1}, {}) as stalled:
        monkeypatch.setattr(lease.tempfile, "gettempdir", lambda: str(tmp_path))
        monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0)
        with Output(root, "dataset", {"job": 2}, {}) as successor:
            successor.commit({}, {})
        with pytest.raises(UserError, match="Another job"):
            stalled.commit({}, {})


def test_jobs_give_what_they_give_on_a_disk_and_sweep_older_work(bucket, cli):
    write_corpus("a.jsonl", lines=1500)
    Folder.at(corpus := f"{bucket}/jobs/a.jsonl").write_bytes("", Path("a.jsonl").read_bytes())
    cli("ngram", corpus, "--order", 2, "--out", out := f"{bucket}/jobs/ngram")
    remote, local = commands(corpus, *[f"{bucket}/jobs"] * 2), commands("a.jsonl", ".", ".")

    for stage in ("prepare", "count", "ngram", "filter"):
        cli(*remote[stage]), cli(*local[stage])
        assert content(f"{bucket}/jobs/{stage}") == content(stage), stage
    assert leftovers(out) == []


def test_a_prefix_with_the_users_files_in_a_subfolder_is_refused(bucket):
    Folder.at(f"{bucket}/mine").write_bytes("log/mine.txt", b"mine")
    with pytest.raises(UserError, match="holds other files, such as log"):
        train_small(chain_dataset("chain"), f"{bucket}/mine", 2)
    assert Folder.at(f"{bucket}/mine").read_bytes("log/mine.txt") == b"mine"


def test_an_interrupted_job_keeps_its_finished_tasks(bucket):
    with pytest.raises(KeyboardInterrupt), Output(f"{bucket}/stopped", "dataset", {}, {}) as job:
        job.scratch.write_bytes("done-a/0.json", b"1")
        raise KeyboardInterrupt
    assert job.scratch.read_bytes("done-a/0.json") == b"1"


def test_ctrl_c_during_an_upload_leaves_the_old_object(bucket, relay):
    (file := Folder.at(f"{bucket}/replaced")).write_bytes("", b"old")
    script = "from nextword.storage.folder import Folder\n"
    script += "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    script += f"Folder('{file}').write_bytes('', bytes(200 << 20))"
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and relay["bytes"] < 1 << 20:
            time.sleep(0.001)
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT
    assert file.read_bytes("") == b"old"


def test_a_store_that_is_away_for_a_while_is_waited_for(bucket, relay):
    (folder := Folder.at(f"{bucket}/patient")).write_bytes("a", b"before")
    relay["away_until"] = time.time() + 7
    folder.write_bytes("a", b"after")
    assert folder.read_bytes("a") == b"after"


def test_a_store_that_stays_away_is_not_called_damage_and_the_work_is_kept(
    bucket, relay, monkeypatch
):
    monkeypatch.setattr(object_stores, "_PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(object_stores, "_S3_ATTEMPTS", 1)
    monkeypatch.setattr(lease, "RENEW_SECONDS", 1000)
    with (
        pytest.raises(OSError, match="away/work") as failure,
        Output(f"{bucket}/away", "counts", {}, {}) as job,
    ):
        job.scratch.write_arrays("a", {"values": np.arange(3)})
        reader, relay["away_until"] = job.scratch.open_batches("a"), np.inf
        try:
            with job.scratch.reading("a"):
                reader.get_batch(0)
        finally:
            relay["away_until"] = 0
    assert not isinstance(failure.value, UserError)
    assert job.scratch.read_arrays("a")["values"].tolist() == [0, 1, 2]


def test_training_outlasts_a_failed_checkpoint_and_seldom_rewrites_its_metrics(bucket, monkeypatch):
    upload, paths = object_stores.upload, []

    def flaky(store, path, content):
        paths.append(name := path.rpartition("/")[2])
        if name.startswith("checkpoint"):
            raise OSError("503")
        upload(store, path, content)

    monkeypatch.setattr(object_stores, "upload", flaky)
    dataset, out = chain_dataset("chain"), f"{bucket}/flaky"
    assert (
        train_small(dataset, out, 8, options={"checkpoint_seconds": 0}).manifest.info["steps"] == 8
    )
    assert "checkpoint.safetensors" in paths

    paths.clear()
    log = RunLog(Folder.at(f"{bucket}/chatty"), "id", restart=False)
    for step in range(50):
        log.add_metrics(step, {"loss": 1})
    log.update(status="finished")
    assert paths.count("metrics.jsonl") == 2
    assert log.folder.read_bytes("metrics.jsonl").count(b"\n") == 50


def test_an_export_too_large_for_one_object_is_refused_at_its_start(bucket, zoo, monkeypatch):
    model = zoo("ngram")
    monkeypatch.setitem(object_stores.LARGEST_OBJECT_BYTES, bucket[:2], 3000)
    monkeypatch.setattr(Folder, "write_bytes", pytest.fail)  # which would be the upload
    with pytest.raises(UserError, match="one upload holds at most"):
        nextword.convert(model, f"{bucket}/large.arpa")
