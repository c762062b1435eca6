"""Tokens a second through `nextword train`, beside the plain loop at the same model and batch.

    python benchmarks train_speed DATASET --width 650 [--lanes 20] [--bptt 35] [--steps N]

It uses the GPU if there is one. `--zipf` makes a missing DATASET from random text.
On a CPU each baseline runs as it is, and then, in turns with ours, helped by the setting that we
give malloc. On a GPU our widths are padded for the tensor cores, so the baselines' vocabulary is
padded too, and where it matters they also run with a padded width.
"""

import argparse
import gc
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torch.utils.benchmark
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import LambdaCallback

from neural.plain_loop import AdaptiveLstm, PlainLoop, PlainLstm, aligned
from nextword.arrays.memory import keep_freed_memory
from nextword.executor import ThreadExecutor
from nextword.storage.dataset import Dataset
from nextword_cli.main import main as nextword_command
from nextword_pipelines.prepare import PrepareSettings, prepare
from nextword_training.corpus import Corpus
from nextword_training.hardware import has_fast_bf16
from nextword_training.lightning import LanguageModelModule, TokenStreams
from nextword_training.settings import TrainSettings

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ON_GPU = DEVICE.type == "cuda"


def make_zipf_dataset(out: str, words: int) -> None:
    """`words` counts `</s>` and the unknown word, but not `<s>`, which is never predicted."""
    rng, ranks = np.random.default_rng(0), np.arange(1, words - 1)
    scale = max(1, words // 50_000)
    drawn = rng.choice(ranks, 1_000_000 * scale, p=1 / ranks / (1 / ranks).sum())
    lines = np.array_split(rng.permutation(np.concatenate([drawn, ranks, ranks])), 50_000 * scale)
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as text:
        text.writelines(" ".join(f"w{word}" for word in line) + "\n" for line in lines)
        text.flush()
        settings = PrepareSettings(tokenizer="whitespace", hold_out="none")
        prepare([text.name], out, settings, executor=ThreadExecutor())


def logged_rate(dataset: str, recipe: str, steps: int, changes: list[str], *options: str) -> float:
    """The command's tokens over the clock's seconds, after the first few steps, from its log."""
    options += ("--recipe", recipe, "--max-steps", str(steps), "--set=validate_every=1000000")
    options += tuple(f"--set={change}" for change in changes)
    with tempfile.TemporaryDirectory() as folder:
        if nextword_command(["train", dataset, "--out", folder, *options]):
            raise SystemExit(1)
        rows = map(json.loads, Path(folder, "log/metrics.jsonl").read_text().splitlines())
        first, *_, last = [row for row in rows if "epoch" in row and row["step"] > 3]
    tokens = (last["epoch"] - first["epoch"]) * Dataset.open(dataset).tokens("train")
    return tokens / (last["time"] - first["time"])


def our_values(args: argparse.Namespace) -> dict:
    values = {"hidden_dim": args.width, "batch_size": args.lanes, "bptt_steps": args.bptt}
    values |= {"dropout": args.dropout, "tied": True, "learning_rate": 20, "clip_norm": 0.25}
    adaptive = {"tied": False, "softmax": "adaptive"} if args.adaptive else {}
    return values | {"schedule": "constant"} | adaptive | dict(c.split("=") for c in args.set)


def our_rate(args: argparse.Namespace) -> float:
    changes = [f"{key}={value}" for key, value in our_values(args).items()]
    words = [f"--vocab-size={args.vocab_size}"] if args.vocab_size else []
    return logged_rate(args.dataset, "zaremba-medium", args.steps, changes, *words)


def stock_rate(args: argparse.Namespace) -> float:
    """The same model under a stock `Trainer`, from its fourth step on."""
    times, values = [], our_values(args)
    is_narrow = values.pop("precision", "bf16") == "bf16" and has_fast_bf16(DEVICE)
    data = TokenStreams(args.dataset, vocab_size=args.vocab_size)
    clock = LambdaCallback(
        on_train_batch_end=lambda trainer, _, out, *__: (
            trainer.global_step in (3, args.steps)
            and times.append((float(out["loss"]), time.perf_counter())[1])  # waits for the device
        )
    )
    Trainer(
        max_steps=args.steps,
        precision="bf16-mixed" if is_narrow else "32-true",
        devices=1,
        callbacks=[clock],
        limit_val_batches=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(LanguageModelModule(data, "zaremba-medium", **values), datamodule=data)
    return (args.steps - 3) * args.lanes * args.bptt / (times[1] - times[0])


def with_peak_memory(measure) -> tuple[float, float]:
    gc.collect()
    if not ON_GPU:
        return measure(), float("nan")
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return measure(), torch.cuda.max_memory_allocated() / 2**30


def matrix_peak() -> float:
    """Operations a second in a large bf16 product."""
    size = 8192 if ON_GPU else 2048
    matrix = torch.randn(size, size, device=DEVICE).bfloat16()
    timer = torch.utils.benchmark.Timer(
        "m @ m", globals={"m": matrix}, num_threads=torch.get_num_threads()
    )
    return 2 * size**3 / timer.timeit(20).median


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--words", type=int, help="how many the models predict")
    parser.add_argument("--zipf", action="store_true")
    parser.add_argument("--adaptive", action="store_true", help="an adaptive softmax")
    parser.add_argument("--stock", action="store_true", help="time a stock Trainer too")
    parser.add_argument("--width", type=int, default=650)
    parser.add_argument("--lanes", type=int, default=20)
    parser.add_argument("--bptt", type=int, default=35)
    parser.add_argument("--dropout", type=float, default=0.5)
    parser.add_argument("--steps", type=int, default=3000 if ON_GPU else 150)
    parser.add_argument("--turns", type=int, default=1 if ON_GPU else 3, help="for the median")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--profile", action="store_true", help="list our costliest kernels too")
    args = parser.parse_args(argv)
    args.vocab_size = args.words and args.words + 1
    if args.zipf and not Path(args.dataset).exists():
        make_zipf_dataset(args.dataset, args.words or 50_000)
    dataset = Dataset.open(args.dataset)
    kept = Corpus([dataset], (), TrainSettings(vocab_size=args.vocab_size)).words
    words = len(kept.counts) - 1  # the baseline has no use for <s>
    ids = torch.from_numpy(kept.model_ids[0][np.concatenate(dataset.shards("train"))]).long()
    ids = (ids - (ids > kept.codec.vocabulary.bos_id).long()).to(DEVICE)
    if args.adaptive:
        ids = ids.bincount(minlength=words).argsort(descending=True).argsort()[ids]

    def baseline(autocast, width=args.width):
        shape = (
            aligned(words, 64) if ON_GPU else words,
            width,
            args.lanes,
            args.bptt,
            args.dropout,
        )
        model = AdaptiveLstm if args.adaptive else PlainLstm
        return lambda: PlainLoop(ids, *shape, autocast, model).tokens_per_second(seconds=3)

    loops = {"plain": baseline(None)}
    if has_fast_bf16(DEVICE):
        loops["autocast bf16"] = baseline(torch.bfloat16)
    if ON_GPU:
        loops["autocast fp16"] = baseline(torch.float16)
        if (width := aligned(args.width, 16)) != args.width:
            for name, kind in (("plain", None), ("bf16", torch.bfloat16), ("fp16", torch.float16)):
                loops[f"{name}, width {width}"] = baseline(kind, width)

    def medians(loops):
        turns = [[with_peak_memory(loop) for loop in loops.values()] for _ in range(args.turns)]
        return dict(zip(loops, np.median(turns, axis=0), strict=True))

    results = medians(loops)
    keep_freed_memory(of_any_size=True)
    helped = {} if ON_GPU else {f"{name}, helped": loop for name, loop in loops.items()}
    stock = {"stock Trainer": lambda: stock_rate(args)} if args.stock else {}
    results |= medians(helped | stock | {"nextword": lambda: our_rate(args)})
    ours = results["nextword"][0]
    per_token, peak = 6 * args.width * (16 * args.width + words), matrix_peak()
    print(f"2×{args.width}, batch {args.lanes} × {args.bptt}, {words:,} words")
    print(f"loop{'tokens/s':>32}  ours / it  peak GiB  share of {peak / 1e12:.3g} TFLOP/s")
    for name, (rate, memory) in results.items():
        share = "" if args.adaptive else f"{rate * per_token / peak:.0%}"
        print(f"{name:<24}{rate:>12,.0f}{ours / rate:>11.2f}{memory:>10.2f}  {share}")
    if args.profile:
        args.steps = 40
        with torch.profiler.profile() as profile:
            our_rate(args)
        cost = "self_device_time_total" if ON_GPU else "self_cpu_time_total"
        for event in sorted(profile.key_averages(), key=lambda e: -getattr(e, cost))[:16]:
            each = getattr(event, cost) / args.steps
            print(f"{each:9.0f} µs a step {event.count / args.steps:7.1f} calls  {event.key[:90]}")


if __name__ == "__main__":
    main()
