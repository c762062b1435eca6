"""A real Dask scheduler, two workers and an S3 server, as infra/stack.py starts them."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import nextword
from batch_jobs import commands, content, leftovers, run_undisturbed
from nextword.ngram import slabs
from nextword.storage.folder import Folder
from nextword_cli.main import main
from relay import relayed
from stack_support import HAS_S3, needs_s3, running

CORPUS = "s3://nextword/corpus/a.jsonl"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with running(tmp_path_factory.mktemp("stack"), "dask") as stack:
        yield stack


@pytest.fixture(scope="module")
def whole(stack, tmp_path_factory):
    """The corpus, also in S3, and the embedded runner's outputs."""
    place = tmp_path_factory.mktemp("whole")
    run_undisturbed(place / "a.jsonl")
    if HAS_S3:
        Folder.at(CORPUS).write_bytes("", (place / "a.jsonl").read_bytes())
    return place


@pytest.fixture
def on_dask(stack):
    address = stack.variables["DASK_SCHEDULER"]
    return ["--", "--runner=DaskRunner", f"--dask_client_address={address}"]


def test_the_stack_listens_only_on_loopback(stack):
    listening = [c for p in stack.processes().values() for c in p.net_connections()]
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}


@pytest.mark.parametrize("store", ["disk", pytest.param("s3", marks=needs_s3)])
def test_dask_gives_the_content_of_the_embedded_run(cli, whole, on_dask, store, tmp_path):
    corpus, out = (CORPUS, "s3://nextword/out") if store == "s3" else (whole / "a.jsonl", tmp_path)
    for stage, words in commands(corpus, out, out).items():
        assert "distributed" not in cli(*words, *on_dask).err
        assert content(f"{out}/{stage}") == content(whole / stage), stage
        assert leftovers(f"{out}/{stage}") == []


def test_a_mistake_that_a_worker_finds_reaches_the_user_as_it_is(cli, on_dask):
    Path("a.txt").write_bytes(b"a\n\xff\n")
    error = cli("prepare", "a.txt", "--out", "out", *on_dask, status=2).err
    assert error.startswith(f"nextword: {Path('a.txt').absolute()}, line 2:")
    assert error.count("\n") == 1


def test_a_scheduler_that_does_not_answer_is_named(cli):
    Path("a.txt").write_text("a")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"--dask_client_address=tcp://127.0.0.1:{deaf.getsockname()[1]}"
        options = ["--runner=DaskRunner", address, "--dask_connection_timeout=1"]
        assert "Cannot reach" in cli("prepare", "a.txt", "--out", "o", "--", *options, status=2).err


@needs_s3
def test_the_corpus_does_not_pass_through_the_driver(cli, on_dask, monkeypatch):
    words = np.random.default_rng(0).choice(list(b"abcdefgh"), (2_000_000, 8)).astype(np.uint8)
    words[:, 1::2], words[::5, -1] = ord(" "), ord("\n")
    place = Folder.at("s3://nextword/large")
    place.write_bytes("a.txt", words.tobytes())
    with relayed("AWS_ENDPOINT_URL", monkeypatch) as relay:
        sizes = ["--chunk-bytes", 4_000_000, "--shard-tokens", 4_000_000, "--order", 2]
        cli("ngram", place / "a.txt", "--out", place / "model", *sizes, *on_dask)
    assert 0 < relay["bytes"] < words.nbytes / 8


@needs_s3
def test_a_cluster_shrinks_and_exports_a_model_that_the_driver_never_fetches(on_dask, monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_BYTES", 400_000)
    words = np.random.default_rng(0).choice([f"w{n}" for n in range(200)], (1000, 20))
    sentences = map(" ".join, words.tolist())
    model = nextword.build_ngram(sentences=sentences, out="m", order=4, shard_tokens=8000)
    model.stored.copy_to(remote := Folder.at("s3://nextword/shrink/m"))

    def outputs(source, place, **options):
        small = nextword.prune(source, f"{place}/pruned", threshold=1e-6, **options)
        compact = nextword.convert(source, f"{place}/compact", quantize=True, **options)
        nextword.convert(source, f"{place}/m.arpa", **options)
        return small, compact

    fetched, open_remote = [], Folder.open_remote

    def watched(folder, name=""):
        fetched.append(name)
        return open_remote(folder, name)

    monkeypatch.setattr(Folder, "open_remote", watched)
    found = outputs(remote.uri, "s3://nextword/shrink", beam_options=on_dask[1:])
    assert "root.arrow" in fetched
    assert not [name for name in fetched if name.startswith(("shard-", "piece-", "part-", "slab-"))]
    for ours, expected in zip(found, outputs(model, "."), strict=True):
        assert ours.stored.manifest.files == expected.stored.manifest.files
        assert ours.score("w1 w2 w3") == expected.score("w1 w2 w3")
    place = Folder.at("s3://nextword/shrink")
    assert place.read_bytes("m.arpa") == Path("m.arpa").read_bytes()
    files = [file.path for file in place.listing(recursive=True) if file.is_file]
    assert not [path for path in files if "/shrink/." in path or "/work-" in path]


def test_a_job_outlives_a_killed_worker(stack, whole, on_dask):
    words = commands(whole / "a.jsonl", ".", ".")["text-to-ngram"]
    worker = stack.processes()["worker-0"]
    with ThreadPoolExecutor(1) as driver:
        job = driver.submit(main, words + on_dask)
        while not job.done() and not any(Path().glob("*/work-*/dataset/work-*/done-tokenise/*")):
            time.sleep(0.002)
        worker.kill()
        assert not job.done()
        assert job.result() == 0
    assert content("text-to-ngram") == content(whole / "text-to-ngram")
    assert leftovers("text-to-ngram") == []
