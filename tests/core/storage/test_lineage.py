import json
import shutil
from pathlib import Path

import pytest
import xxhash

import nextword
from nextword.storage.lineage import read_lineage, source_files
from nextword.storage.manifest import open_stored
from small_models import sentences


def write(name, seed):
    Path(name).write_text("\n".join(sentences(60, seed=seed)) + "\n")
    return name


def described(name, role="train"):
    content = Path(name).read_bytes()
    checksum = f"xxh128:{xxhash.xxh3_128_hexdigest(content)}"
    uri = str(Path(name).absolute())
    return {"uri": uri, "size": len(content), "checksum": checksum, "role": role}


def files_behind(folder):
    return source_files(read_lineage(open_stored(folder)))


def test_a_model_names_its_source_files_after_every_folder_between_is_gone():
    nextword.prepare([write("train.txt", 0), write("test.txt", 1)], "data")
    nextword.count("data", "counts", order=2)
    nextword.build_ngram("counts", "first")
    nextword.build_ngram(write("other.txt", 2), "second", order=2)
    nextword.mix(["first", "second"], "both", weights=[0.5, 0.5], exact=True)
    for folder in ("data", "counts", "first", "second"):
        shutil.rmtree(folder)

    steps = read_lineage(open_stored("both"))

    assert [step["kind"] for step in steps] == ["mixture", "ngram", "counts", "dataset", "ngram"]
    assert steps[0]["made_from"] == [
        {"role": "member", "fingerprint": steps[at]["fingerprint"]} for at in (1, 4)
    ]
    expected = [described("train.txt"), described("test.txt", "test"), described("other.txt")]
    assert source_files(steps) == expected


@pytest.mark.parametrize("chunk_bytes", [256, 300, 2500])
def test_a_large_files_checksum_is_of_its_blocks_however_it_is_cut(monkeypatch, chunk_bytes):
    monkeypatch.setattr("nextword_pipelines.corpus.chunks.BLOCK_BYTES", 512)
    content = Path(write("a.txt", 0)).read_bytes()
    blocks = [content[at : at + 512] for at in range(0, len(content), 512)]
    listing = "".join(xxhash.xxh3_128_hexdigest(block) + "\n" for block in blocks)

    nextword.prepare("a.txt", "data", chunk_bytes=chunk_bytes)

    checksum = f"xxh128-64MiB:{xxhash.xxh3_128_hexdigest(listing.encode())}"
    assert files_behind("data") == [described("a.txt") | {"checksum": checksum}]


def test_a_dataset_has_one_fingerprint_and_a_rerun_follows_its_moved_source():
    dataset = nextword.prepare(write("a.txt", 0), "data")
    written = Path("data/manifest.json").stat().st_mtime_ns
    Path("a.txt").rename("b.txt")

    nextword.prepare("b.txt", "data")

    assert Path("data/manifest.json").stat().st_mtime_ns == written
    assert files_behind("data") == [described("b.txt")]
    assert [path.name for path in Path("data").glob("data-*")] == [f"data-{dataset.fingerprint}"]
    assert json.loads(Path("data/manifest.json").read_text())["fingerprint"] == dataset.fingerprint
    assert nextword.describe("data")[0].facts["fingerprint"] == dataset.fingerprint


def test_an_edited_record_or_that_of_other_content_is_not_believed(capsys):
    nextword.prepare(write("a.txt", 0), "a")
    nextword.prepare(write("b.txt", 1), "b")
    shutil.copy("a/lineage.json", "b")
    Path("a/lineage.json").write_text(Path("a/lineage.json").read_text().replace("a.txt", "c.txt"))

    assert files_behind("a") == files_behind("b") == []
    assert capsys.readouterr().err.count("damaged or out of date") == 2


def test_the_trail_runs_through_merging_pruning_and_an_arpa_file():
    nextword.build_ngram(write("a.txt", 0), "first", order=2)
    nextword.build_ngram(write("b.txt", 1), "second.arpa", order=2)
    nextword.mix(["first", "second.arpa"], "both", weights=[0.5, 0.5])
    nextword.prune("both", "small", order=1)

    roles = [[link["role"] for link in s["made_from"]] for s in read_lineage(open_stored("small"))]

    assert roles == [["parent"], ["member", "member"], [], []]
    assert files_behind("small") == [described("a.txt"), described("second.arpa", "arpa")]
