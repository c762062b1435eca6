"""Times `prepare` beside a word-by-word Beam pipeline and Hugging Face tokenizers, in one run.

python benchmarks prepare_speed TEXT --work DIR [--only peers given files dask codec sizes]
"""

import argparse
import os
import runpy
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from measuring import NEXTWORD, measure, remove, timed
from peers import encoder, words_encoder

SMALL_FILES = 10_000
BEAM_LINES = 30_000  # its rate is taken on the start of the text, as the whole would take minutes
TOKENIZERS = ("whitespace", "word")


def word_by_word(text, out):
    """Count the words, number them by frequency, and write each line's ids."""
    import apache_beam as beam

    def number(counts):
        ranked = sorted(counts, key=lambda pair: (-pair[1], pair[0]))
        return {word: rank for rank, (word, _) in enumerate(ranked)}

    options = ["--runner=FnApiRunner", "--direct_running_mode=in_memory", "--direct_num_workers=2"]
    with beam.Pipeline(argv=options) as pipeline:
        lines = pipeline | beam.io.ReadFromText(str(text))
        counts = lines | beam.FlatMap(str.split) | beam.combiners.Count.PerElement()
        ids = beam.pvalue.AsSingleton(counts | beam.combiners.ToList() | beam.Map(number))
        encoded = lines | beam.Map(lambda line, ids: [ids[word] for word in line.split()], ids)
        encoded | beam.io.WriteToText(str(out))


def hugging_face(text, out, name, dataset):
    import pyarrow as pa

    (path,) = Path(dataset).glob("data-*/vocabulary.arrow")
    words = pa.ipc.open_file(path).read_all()["word"].to_pylist()
    encode = words_encoder(words, name)
    with open(text, encoding="utf-8") as lines, open(out, "wb") as stream:
        while batch := list(islice(lines, 20_000)):
            stream.write(encode(batch).data)


def command(name, text, out, *options):
    return [*NEXTWORD, name, text, "--out", out, "--workers", 2, *options], out


def show(name, size, seconds, remark=""):
    print(f"{name:<52}{seconds:>7.2f} s{size / seconds / 1e6:>8.1f} MB/s   {remark}", flush=True)


def peers(args):
    from nextword_pipelines.prepare import PrepareSettings, prepare
    from nextword_pipelines.runner import BeamExecutor

    size, out, start = args.text.stat().st_size, args.work / "dataset", args.work / "start.txt"
    with open(args.text, "rb") as text:
        start.write_bytes(b"".join(islice(text, BEAM_LINES)))
    remove(out)
    prepare(start, out)  # imports Beam, and fills the cache of compiled kernels
    beam_seconds = timed(word_by_word, start, args.work / "beam")
    show("word-by-word Beam, less its imports", start.stat().st_size, beam_seconds)
    beam_seconds *= size / start.stat().st_size
    for name in TOKENIZERS:
        calls = []
        for _ in range(args.runs):
            remove(out)
            os.sync()
            settings = PrepareSettings(tokenizer=name)
            calls.append(
                timed(partial(prepare, executor=BeamExecutor(2)), args.text, out, settings)
            )
        show(f"{name}: prepare() in a running process", size, statistics.median(calls))
        ours, memory = measure(*command("prepare", args.text, out, "--tokenizer", name), args.runs)
        remark = f"{memory:.2f} GB; {beam_seconds / ours:.0f} times as fast as Beam"
        show(f"{name}: nextword prepare, whole process", size, ours, remark)
        words = [sys.executable, __file__, "peer", args.text, args.work / "ids", name, out]
        seconds = timed(subprocess.check_call, words)
        remark = f"nextword is {seconds / ours:.1f} times as fast"
        show(f"{name}: tokenizers, encoding only", size, seconds, remark)


def given(args):
    """Time each `tokenizer.json` once, from opening it: a second run would find its words known."""
    from tokenizers import Tokenizer

    import nextword

    def library(file):
        encoder(Tokenizer.from_file(file))(args.text.read_text("utf-8").split("\n"))

    def ours(file, text=args.text):
        nextword.prepare(text, out, tokenizer=file, format="text")

    out, start = args.work / "dataset", args.work / "start.txt"
    start.write_text("Some words load the kernels, café.\n" * 5000, "utf-8")
    for file in map(str, args.tokenizers):
        remove(out)
        (other := args.work / "other.json").write_bytes(Path(file).read_bytes() + b" ")
        ours(str(other), start)
        remove(out)
        for call in library, ours:
            before, seconds = time.process_time(), timed(call, file)
            remark = f"{time.process_time() - before:.2f} CPU s"
            show(f"{Path(file).name}: {call.__name__}", args.text.stat().st_size, seconds, remark)


def files(args):
    lines = args.text.read_bytes().splitlines(keepends=True)
    one, many, out = args.work / "one.txt", args.work / "many", args.work / "dataset"
    for per_file in 10, len(lines) // SMALL_FILES:
        remove(many)
        many.mkdir()
        for at in range(SMALL_FILES):
            (many / f"{at:05}.txt").write_bytes(
                b"".join(lines[at * per_file : (at + 1) * per_file])
            )
        size = one.write_bytes(b"".join(lines[: SMALL_FILES * per_file]))
        single, small = (
            measure(*command("prepare", text, out), args.runs)[0] for text in (one, many)
        )
        show(f"{size / 1e6:.0f} MB in one file", size, single)
        show(
            f"the same in {SMALL_FILES:,} files", size, small, f"{small / single:.2f} times as long"
        )
    remove(many)


def dask(args):
    stack = runpy.run_path(str(Path(__file__).parents[2] / "infra/stack.py"))["Stack"](args.work)
    stack.start(["dask"])
    try:
        cluster = ["--", "--runner=DaskRunner"]
        cluster.append(f"--dask_client_address={stack.variables['DASK_SCHEDULER']}")
        size = args.text.stat().st_size
        for name in "prepare", "ngram":
            words, out = command(name, args.text, args.work / name, "--tokenizer", "whitespace")
            embedded, remote = (measure(words + more, out, args.runs)[0] for more in ([], cluster))
            show(f"{name}, embedded", size, embedded)
            show(
                f"{name}, two Dask workers", size, remote, f"{remote / embedded:.2f} times as long"
            )
            remove(out)
    finally:
        stack.stop()


def codec(args):
    from nextword_pipelines.prepare import PrepareSettings, prepare

    with open(args.text, encoding="utf-8") as text:
        lines = [line.rstrip("\n") for line in islice(text, 100_000)]
    for name in TOKENIZERS:
        encode = prepare(
            args.text, args.work / "dataset", PrepareSettings(tokenizer=name)
        ).codec.encode
        tokens = len(encode(lines).ids)
        together = min(timed(encode, lines) for _ in range(args.runs))
        alone = statistics.median(timed(encode, [line]) for line in lines[:20_000])
        print(
            f"{name}: Codec.encode, {tokens / together / 1e6:.0f}M tokens/s in a batch; "
            f"{alone * 1e6:.1f} µs for one sentence"
        )


def disk_use(folder):
    total = 0
    for place, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.path.getsize(os.path.join(place, name))
    return total


def sizes(args):
    """What one worker needs for each stage of a 5-gram model, with small shards and with large."""
    dataset, counts, model = (args.work / name for name in ("dataset", "counts", "model"))
    stages = [("prepare", args.text, dataset, "--tokenizer=whitespace", "--hold-out=none")]
    for shard in [], ["--shard-tokens=10000000"]:
        stages += [("count", dataset, counts, *shard), ("ngram", counts, model)]
    for name, source, out, *options in stages:
        remove(out)
        before, peak = os.times(), 0
        with ThreadPoolExecutor(1) as pool:
            job = pool.submit(measure, *command(name, source, out, *options, "--workers=1"))
            while not wait([job], 0.05).done:
                peak = max(peak, disk_use(out))
        seconds, final = sum(os.times()[2:4]) - sum(before[2:4]), disk_use(out)
        print(
            f"{name:<8}{seconds:>5.1f} CPU s{job.result()[1]:>6.2f} GB of memory; on disk "
            f"{final / 1e6:,.0f} MB, at most {max(peak, final) / 1e6:,.0f} MB   {' '.join(options)}"
        )
    remove(counts)
    remove(model)


def main():
    parts = {part.__name__: part for part in (peers, given, files, dask, codec, sizes)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="a folder for the outputs")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--runs", type=int, default=3, help="of nextword, which gets the median")
    parser.add_argument("--tokenizers", type=Path, nargs="+", default=[], help="JSON, for `given`")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    for name in args.only:
        parts[name](args)


if __name__ == "__main__":
    hugging_face(*sys.argv[2:]) if sys.argv[1:2] == ["peer"] else main()
