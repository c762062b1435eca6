import gzip
import io
import json
import random
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from nextword.errors import UserError
from nextword.executor import ThreadExecutor
from nextword.storage.dataset import SPLITS, Dataset
from nextword_cli.rank_frequency import plot_rank_frequency
from nextword_pipelines import corpus
from nextword_pipelines.prepare import PrepareSettings, planning, prepare
from text_support import write


def random_lines(count, seed=0):
    rng = random.Random(seed)
    words = [f"w{n}" for n in range(300)] + ["<unk>", "naïve", "中文", "a-long-word,"]
    weights = [1 / (1 + n % 100) for n in range(len(words))]
    return [" ".join(rng.choices(words, weights, k=rng.randrange(3, 15))) for _ in range(count)]


LINES = random_lines(2000)


def run(source, out="out", *, workers=2, exclude_lines=(), **options):
    settings = PrepareSettings(**{"tokenizer": "whitespace"} | options)
    executor = ThreadExecutor(workers)
    return prepare(source, out, settings, executor=executor, exclude_lines=exclude_lines)


def stream(dataset, split="train"):
    return np.concatenate([np.empty(0, np.uint32), *dataset.shards(split)]).tolist()


def sentences(dataset, split="train"):
    words = list(dataset.codec.vocabulary)
    text = " ".join(words[word] for word in stream(dataset, split))
    return [sentence.strip() for sentence in text.split("</s>")[:-1]]


def content(dataset):
    return list(dataset.codec.vocabulary), [stream(dataset, split) for split in SPLITS]


@pytest.mark.parametrize("chunk_bytes", [None, 1000])  # the second needs a merge of word lists
@pytest.mark.parametrize("tokenizer", ["whitespace", "word", "char"])
def test_the_dataset_agrees_with_a_plain_count(tokenizer, chunk_bytes):
    source = write("a.txt", LINES)
    dataset = run(source, tokenizer=tokenizer, hold_out="none", chunk_bytes=chunk_bytes)

    tokens = [t for line in LINES for t in [*dataset.codec.tokenizer.tokenize(line), "</s>"]]
    counts, markers = Counter(tokens), ["<unk>", "<s>", "</s>"]
    words = markers + sorted(counts.keys() - set(markers), key=lambda w: (-counts[w], w))
    assert list(dataset.codec.vocabulary) == words
    assert [words[word] for word in stream(dataset)] == tokens
    assert dataset.word_counts.tolist() == [counts[word] for word in words]
    assert (dataset.tokens("train"), dataset.sentences("train")) == (len(tokens), len(LINES))
    assert dataset.shard_tokens("train") == [len(shard) for shard in dataset.shards("train")]


def test_the_text_rules_hold():
    Path("a.txt").write_bytes(
        "\ufeff<s> x  <unk> y </s>\r\n\r\n a\0b </s> <s> c \r\n\t\nd".encode()
    )
    expected = ["x <unk> y", "a b <unk> <unk> c", "d"]
    assert sentences(run("a.txt")) == expected
    assert sentences(run("a.txt", keep_empty_lines=True)) == [expected[0], "", expected[1], "", "d"]


@pytest.mark.parametrize("hold_out", ["none", "auto"])
def test_a_chunk_with_no_words_adds_nothing(hold_out):
    lines = ["a"] * 50  # a block of 3 bytes spans the chunks between two lines
    source = write("a.txt", [line + "\n" * 520 for line in lines])
    dataset = run(source, chunk_bytes=256, hold_out=hold_out)
    assert [line for split in SPLITS for line in sentences(dataset, split)] == lines


def test_a_sentence_ends_where_a_long_line_is_cut():
    dataset = run(write("a.txt", ["好。 " * 200]), chunk_bytes=256, split_sentences=True)
    assert sum(map(dataset.sentences, SPLITS)) == 200


def test_a_byte_order_mark_outranks_the_named_encoding_in_every_chunk():
    write("a.txt", ["\ufeffcafé", *["café"] * 199])
    assert set(sentences(run("a.txt", encoding="cp1252", chunk_bytes=256))) == {"café"}


def test_packaging_changes_neither_the_streams_nor_the_held_out_blocks():
    expected = content(run(write("a.txt", LINES)))
    for number in range(100):
        write(f"small/{number:03d}.txt", LINES[20 * number : 20 * number + 20])
    Path("messy.txt").write_bytes("".join(f" {line}  \r\n\r\n" for line in LINES).encode())
    Path("mac.txt").write_bytes("\r".join(LINES).encode())
    Path("a.gz").write_bytes(gzip.compress(Path("a.txt").read_bytes()))
    write("a.jsonl", [json.dumps({"id": 1, "text": line}) for line in LINES])
    parquet.write_table(pa.table({"text": LINES}), "a.parquet", row_group_size=300)
    feather.write_feather(pa.table({"text": LINES}), "a.arrow", chunksize=300)

    for source in ["small", "messy.txt", "mac.txt", *Path().glob("a.*")]:
        dataset = run(source, chunk_bytes=9000)
        assert content(dataset) == expected, source
        assert len(dataset.shard_names("train")) > 4, source
    assert content(run("small")) == expected


def test_workers_and_paths_do_not_change_the_manifest(monkeypatch):
    one = run(write("a.txt", LINES), "one", workers=1, chunk_bytes=9000)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("a.txt").read_bytes())))
    piped = run("-", "piped", workers=3, chunk_bytes=9000)
    assert one.stored.manifest == piped.stored.manifest
    assert not list(Path("piped").glob("work-*"))


def test_held_out_blocks_are_a_few_percent_contiguous_and_unseen_by_the_vocabulary():
    lines = [f"{line} n{number}" for number, line in enumerate(LINES)]
    dataset = run(write("a.txt", lines), chunk_bytes=5000)

    valid, test = map(dataset.held_out_lines, ["valid", "test"])
    assert sentences(dataset) == [line for line in lines if line not in {*valid, *test}]
    assert len(sentences(dataset)) + len(valid) + len(test) == len(lines)
    for split, held in ("valid", valid), ("test", test):
        numbers = [lines.index(line) for line in held]
        assert 0.02 < len(held) / len(lines) < 0.05
        assert 2 < np.count_nonzero(np.diff(numbers) != 1) < len(held) / 6
        assert f"n{numbers[0]}" not in dataset.codec.vocabulary
        assert stream(dataset, split) == dataset.codec.encode(held).ids.tolist()


def test_held_out_text_is_bounded(monkeypatch):
    monkeypatch.setattr(planning, "_HELD_OUT_BYTES", 500)
    assert 400 < len("\n".join(run(write("a.txt", LINES)).held_out_lines("test"))) < 600


@pytest.mark.parametrize("lines", [["a b"] * 500, LINES[:20]], ids=["all alike", "few"])
def test_awkward_corpora_still_get_all_three_splits(lines):
    dataset = run(write("a.txt", lines))
    assert all(map(dataset.tokens, SPLITS))
    assert sum(map(dataset.sentences, SPLITS)) == len(lines)


@pytest.mark.parametrize("name", ["a.txt", "a.gz", "a.jsonl"])
@pytest.mark.parametrize("tokenizer", ["whitespace", "char"])
def test_a_corpus_of_one_line_is_cut_into_shards_and_stays_one_sentence(name, tokenizer):
    line = " ".join(random_lines(40_000 if name == "a.gz" else 2000))
    text = (json.dumps({"text": line}) if name == "a.jsonl" else line).encode()
    Path(name).write_bytes(gzip.compress(text, 1) if name == "a.gz" else text)
    dataset = run(name, tokenizer=tokenizer, hold_out="none", chunk_bytes=20_000)
    assert len(dataset.shard_names("train")) > 1
    assert stream(dataset) == dataset.codec.encode([line]).ids.tolist()


def test_blocks_are_set_aside_from_within_a_long_line():
    words = [f"w{number}" for number in range(60_000)]
    dataset = run(write("a.txt", [" ".join(words)]), chunk_bytes=50_000)
    held = [line for split in SPLITS[1:] for line in dataset.held_out_lines(split)]
    runs = [line.split() for line in [*sentences(dataset), *held]]
    assert [w for found in sorted(runs, key=lambda r: int(r[0][1:])) for w in found] == words
    assert 1000 < dataset.tokens("valid") < 3000


@pytest.mark.parametrize(
    "names",
    [
        ("train.txt", "dev.txt", "test.txt"),
        ("wiki.train.tokens", "wiki.valid.tokens", "wiki.test.tokens"),
        ("train-00000-of-00001.txt", "validation-00000-of-00001.txt", "test-00000-of-00001.txt"),
        ("train/a.txt", "val/a.txt", "test/a.txt"),
        ("train/pos/a.txt", "val/pos/a.txt", "test/neg/a.txt"),
        ("news.txt", "valid.txt", "test.txt"),
    ],
)
def test_files_are_taken_as_the_splits_that_they_name(names):
    for name, split in zip(names, SPLITS, strict=True):
        write(f"c/{name}", [split] * 30)
    dataset = run("c")
    assert sentences(dataset) == ["train"] * 30
    assert [dataset.held_out_lines(split) for split in SPLITS[1:]] == [
        ["valid"] * 30,
        ["test"] * 30,
    ]
    assert run("c", hold_out="none").sentences("train") == 90


def test_a_title_or_a_lone_file_names_no_split():
    for name in "a", "b", "c", "the-train-robbery", "acid-test":
        write(f"c/{name}.txt", [name])
    assert run("c").sentences("train") == 5
    assert sentences(run(write("test.txt", ["a"]))) == ["a"]


def test_given_held_out_text_leaves_train_whole_unless_asked():
    write("c/a.txt", LINES)
    test = write("c/b.txt", [LINES[0], "x " * (3 * len(LINES[0].split()) + 2)])
    dataset = run("c", test=test)
    assert (sentences(dataset), dataset.tokens("valid")) == (LINES, 0)
    assert dataset.stored.manifest.info["splits"]["test"]["in_train"] == 0.25
    assert run("c", test=test, hold_out="missing").tokens("valid") > 0


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("tokenizer", ["word", "whitespace"])
def test_held_out_lines_match_the_stream_where_a_line_has_only_wide_blanks(tokenizer, keep):
    test = write("b.txt", ["a", "\u3000", "", "\u200b", "!"])
    dataset = run(write("a.txt", ["a"]), test=test, tokenizer=tokenizer, keep_empty_lines=keep)
    encoded = dataset.codec.encode(dataset.held_out_lines("test"))
    assert encoded.ids.tolist() == stream(dataset, "test")


def test_a_guessed_column_and_a_missing_one_are_reported(capsys):
    run(write("a.jsonl", [json.dumps({"body": line}) for line in LINES[:50]]), chunk_bytes=1000)
    assert capsys.readouterr().err.count("from the column 'body'") == 1
    run(write("a.txt", ["id,body", "1,a"]), text_field="bdy", hold_out="none")
    assert "No file has a column 'bdy'" in capsys.readouterr().err


def test_a_supplied_vocabulary_keeps_its_ids_and_its_unseen_words():
    dataset = run(write("a.txt", ["b a z b"]), vocabulary=write("words.txt", "abc"))
    assert list(dataset.codec.vocabulary) == ["a", "b", "c", "<unk>", "<s>", "</s>"]
    assert (stream(dataset), dataset.word_counts.tolist()) == ([1, 0, 3, 1, 5], [1, 2, 0, 1, 0, 1])
    assert dataset.stored.manifest.info["closed_vocabulary"]


def test_like_reuses_a_tokenizer_and_its_ids():
    first = run(write("a.txt", ["Hello, world"]), "first", tokenizer="word", lowercase=True)
    second = run(write("b.txt", ["WORLD, again"]), tokenizer=None, like="first")
    assert second.codec == first.codec
    assert sentences(second) == ["world , <unk>"]


def test_pretokenized_text_is_not_split_again_but_queries_are():
    dataset = run(write("a.txt", ["U.S. Cafe\u0301 ,"]), tokenizer="word", pretokenized=True)
    assert sentences(dataset) == ["U.S. Café ,"]
    assert dataset.codec.encode(["Café,"]).ids.tolist() == stream(dataset)[1:]


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_subwords_are_trained_on_train_alone(kind):
    valid = write("v.txt", ["Ж" * 50] * 50)
    dataset = run(
        write("a.txt", LINES), tokenizer=kind, subwords=60, valid=valid, chunk_bytes=30_000
    )
    assert len(dataset.codec.vocabulary) == 60
    assert "Ж" not in dataset.codec.vocabulary
    assert stream(dataset) == dataset.codec.encode(LINES).ids.tolist()


def test_jieba_takes_its_dictionary_into_the_dataset():
    words = write("words.tsv", ["\ufeff云原生平台\t1000\r"])
    run(
        write("a.txt", ["我们喜欢云原生平台。好。"]),
        tokenizer="jieba",
        user_dictionary=words,
        split_sentences=True,
    )
    Path(words).unlink()
    dataset = Dataset.open("out")
    assert sentences(dataset) == ["我们 喜欢 云原生平台 。", "好 。"]
    assert dataset.codec.tokenizer.tokenize("云原生平台") == ["云原生平台"]


def test_dedupe_keeps_the_first_of_each_line_across_chunks():
    lines = random.Random(0).choices(LINES[:700], k=2000)
    source = write("a.txt", [line.replace(" ", "  ", n % 2) for n, line in enumerate(lines)])
    dataset = run(source, dedupe=True, hold_out="none", chunk_bytes=4000)
    assert sentences(dataset) == list(dict.fromkeys(lines))
    assert dataset.stored.manifest.info["skipped"] == {"repeated_lines": 2000 - len(set(lines))}
    splits = run(source, dedupe=True).stored.manifest.info["splits"]
    assert splits["valid"]["in_train"] == splits["test"]["in_train"] == 0


def test_excluded_lines_and_their_words_are_not_trained_on():
    source = write("a.txt", ["a b", "secret  word", "c", "a b c", "secret word"])
    dataset = run(source, exclude_lines=[" secret word"], exclude=write("x.txt", ["c"]))
    assert sentences(dataset) == ["a b", "a b c"]
    assert "secret" not in dataset.codec.vocabulary


def test_a_change_that_keeps_the_size_is_not_served_from_earlier_work():
    assert sentences(run(write("a.txt", ["a b"]))) == ["a b"]
    assert sentences(run(write("a.txt", ["a c"]))) == ["a c"]
    assert len(list(Path("out").glob("data-*"))) == 1


def test_the_output_is_never_read_as_corpus():
    write("c/a.txt", LINES)
    assert run("c", "c/out").fingerprint == run("c", "c/out").fingerprint


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl"])
def test_a_bad_line_in_a_later_chunk_is_named_by_its_place_in_the_file(name):
    Path(name).write_bytes(b'{"text": "a"}\r\n' * 1500 + b"\xff\n" + b'{"text": "b"}\n' * 500)
    with pytest.raises(UserError, match=f"{name}, line 1,501"):
        run(name, chunk_bytes=1000)
    info = run(name, chunk_bytes=1000, skip_bad_lines=True).stored.manifest.info
    assert (info["skipped"], info["documents"]) == (
        {"bad_lines": 1},
        1 if name == "a.txt" else 2000,
    )


def test_a_line_past_the_limit_is_refused_before_it_is_tokenised(monkeypatch):
    monkeypatch.setattr(corpus, "MAX_LINE_BYTES", 5000)
    monkeypatch.setattr(corpus.chunks, "MAX_LINE_BYTES", 5000)
    assert run(write("a.txt", ["a", "b " * 2500, "c"]), chunk_bytes=1000).tokens("train")
    with pytest.raises(UserError, match="which is the limit"):
        run(write("a.txt", ["a", "b " * 2501, "c"]), chunk_bytes=1000)


def test_the_command_reports_what_it_made(cli):
    write("a.txt", [f"{line} , and so on ." for line in LINES] + [LINES[0]] * 2)
    outcome = cli("prepare", "a.txt", "--out", "out", "--dedupe", "--json")

    dataset = Dataset.open("out")
    assert outcome.json[0]["splits"]["valid"]["unknown"] == stream(dataset, "valid").count(0)
    assert outcome.err.startswith("Dataset")
    for fact in f"{dataset.tokens('train'):,}", "repeated lines", "--tokenizer whitespace":
        assert fact in outcome.err
    plot_rank_frequency(dataset, "zipf.png")
    assert Path("zipf.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        (None, [], "a.txt does not exist"),
        (b"", [], "corpus is empty"),
        (b"\xef\xbb\xbf \r\n\n", ["--keep-empty-lines"], "corpus is empty"),
        (b"\n", ["--tokenizer", "bpe"], "corpus is empty"),
        (random.Random(0).randbytes(3000), [], "not UTF-8 text"),
        (b"a\n\xff", [], "a.txt, line 2"),
        (b"a", ["--valid", "v.txt"], "v.txt does not exist"),
        (b"a", ["--encoding", "base64"], "unknown"),
        (b"a", ["--encoding", "idna"], "unknown"),
        (b"a", ["--like", "m", "--lowercase"], "leave out --lowercase"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_gets_one_message_and_costs_nothing(cli, text, words, message):
    earlier = run(write("good.txt", ["a b"]), "old")
    if text is not None:
        Path("a.txt").write_bytes(text)
    for out in "new", "old":
        error = cli("prepare", "a.txt", "--out", out, *words, status=2).err
        assert message in error
        assert error.count("\n") == 1
    assert not Path("new").exists()
    assert Dataset.open("old") == earlier
    assert not list(Path("old").glob("work-*"))


def test_a_folder_of_other_files_is_left_alone(cli):
    write("out/notes.txt", ["mine"])
    assert "other files" in cli("prepare", write("a.txt", ["a"]), "--out", "out", status=2).err
    assert [path.name for path in Path("out").iterdir()] == ["notes.txt"]


def test_the_documented_example_reads_a_dataset_with_plain_pyarrow(capsys):
    run(write("a.txt", ["b a b"]), "data")
    page = (Path(__file__).parents[3] / "docs/reference/formats/dataset.md").read_text()
    exec(page.partition("```python")[2].partition("```")[0], {})
    assert capsys.readouterr().out.splitlines() == [
        "['b', 'a', 'b', '</s>']",
        "[{'word': 'b', 'count': 2}, {'word': '</s>', 'count': 1}, {'word': 'a', 'count': 1}]",
    ]


def test_a_shard_with_an_id_out_of_range_is_refused():
    dataset = run(write("a.txt", ["a b"]))
    shard = Path(dataset.stored.data.path(dataset.shard_names("train")[0]))
    ids = np.array([3, 4, 2], np.uint32).tobytes()
    shard.write_bytes(shard.read_bytes().replace(ids, b"\xff" * 12))
    with pytest.raises(UserError, match=f"{shard.name} is damaged"):
        dataset.shards("train")


def test_work_of_another_revision_is_not_reused(monkeypatch):
    source = write("a.txt", [" ".join(LINES[:50])])
    first = run(source, chunk_bytes=256).stored.manifest.info["job"]
    monkeypatch.setattr("nextword.storage.output._REVISIONS", {})
    assert run(source, chunk_bytes=256).stored.manifest.info["job"] != first


@pytest.mark.parametrize("chunk_bytes", [None, 20_000])
def test_the_held_out_share_is_of_the_text_that_dedupe_leaves(chunk_bytes):
    lines = [f"line number {number} of the text" for number in range(2000)]
    once = run(write("once.txt", lines), dedupe=True, chunk_bytes=chunk_bytes)
    sizes = [once.sentences(split) for split in ("train", "valid", "test")]

    repeated = run(write("repeated.txt", lines * 20), dedupe=True, chunk_bytes=chunk_bytes)

    assert [repeated.sentences(split) for split in ("train", "valid", "test")] == sizes
    assert sizes[0] > 1800 and sum(sizes) == 2000
    assert run(write("same.txt", ["a b"] * 20), dedupe=True).sentences("train") == 1


@pytest.mark.parametrize("tokenizer", ["word", "char", "bpe"])
def test_lines_are_compared_as_the_model_will_see_them(tokenizer):
    corpus, held = write("a.txt", ["The Cat.", "the cat.", "A dog."]), write("h.txt", ["THE  CAT."])
    settings = {"tokenizer": tokenizer, "lowercase": True, "subwords": 30}

    assert run(corpus, dedupe=True, **settings).sentences("train") == 2
    assert run(corpus, exclude=held, **settings).sentences("train") == 1
    assert run(corpus, test=held, **settings).facts["splits"]["test"]["in_train"] == 1


def test_lines_that_differ_only_in_the_spaces_between_tokens_are_the_same():
    assert (
        run(write("a.txt", ["Yes, sir.", "Yes , sir ."]), dedupe=True, tokenizer="word").sentences(
            "train"
        )
        == 1
    )
