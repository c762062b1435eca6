"""Tokens a second through `train`, beside the plain PyTorch loop at the same model and batch.

    python benchmarks/train_speed.py DATASET --width 650 [--lanes 20] [--bptt 35] [--steps N]

It uses the GPU if there is one. `--zipf WORDS` first makes DATASET from random text.
"""

import argparse
import gc
import json
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.utils.benchmark

from nextword.executor import ThreadExecutor
from nextword.storage.dataset import Dataset
from nextword_pipelines.prepare import PrepareSettings, prepare
from nextword_training.settings import TrainSettings
from nextword_training.train import train
from plain_loop import PlainLoop

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ON_GPU = DEVICE.type == "cuda"


def make_zipf_dataset(out: str, words: int) -> None:
    """`words` counts the three markers."""
    rng, ranks = np.random.default_rng(0), np.arange(1, words - 2)
    drawn = rng.choice(ranks, 1_000_000, p=1 / ranks / (1 / ranks).sum())
    lines = np.array_split(rng.permutation(np.concatenate([drawn, ranks, ranks])), 50_000)
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as text:
        text.writelines(" ".join(f"w{word}" for word in line) + "\n" for line in lines)
        text.flush()
        settings = PrepareSettings(tokenizer="whitespace", hold_out="none")
        prepare([text.name], out, settings, executor=ThreadExecutor())


def our_rate(dataset: Dataset, args: argparse.Namespace) -> float:
    """Over the steps after the first few, from the run's own log."""
    values = {"hidden_dim": args.width, "batch_size": args.lanes, "bptt_steps": args.bptt}
    with tempfile.TemporaryDirectory() as folder:
        recipe = Path(folder, "recipe.toml")
        recipe.write_text(
            'base = "zaremba-medium"\ntied = true\nlearning_rate = 20\nclip_norm = 0.25'
        )
        changes = [f"{key}={value}" for key, value in (values | {"dropout": args.dropout}).items()]
        changes += ["schedule=constant", "validate_every=1000000", *args.set]
        settings = TrainSettings(recipe=str(recipe), set=tuple(changes), max_steps=args.steps)
        train(dataset, f"{folder}/model", settings)
        rows = map(json.loads, Path(folder, "model/log/metrics.jsonl").read_text().splitlines())
        rows = [row for row in rows if "tokens_per_second" in row and row["step"] > 3]
    return (
        (rows[-1]["step"] - rows[0]["step"])
        * args.lanes
        * args.bptt
        / (rows[-1]["time"] - rows[0]["time"])
    )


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
    parser.add_argument("--zipf", type=int, metavar="WORDS")
    parser.add_argument("--width", type=int, default=650)
    parser.add_argument("--lanes", type=int, default=20)
    parser.add_argument("--bptt", type=int, default=35)
    parser.add_argument("--dropout", type=float, default=0.5)
    parser.add_argument("--steps", type=int, default=3000 if ON_GPU else 150)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--profile", action="store_true", help="list our costliest kernels too")
    args = parser.parse_args(argv)
    if args.zipf:
        make_zipf_dataset(args.dataset, args.zipf)
    dataset = Dataset.open(args.dataset)
    words = len(dataset.codec.vocabulary) - 1  # the baseline has no use for <s>
    ids = torch.from_numpy(np.concatenate(dataset.shards("train")).astype(np.int64))
    ids = (ids - (ids > dataset.codec.vocabulary.bos_id).long()).to(DEVICE)

    def baseline(autocast):
        shape = (words, args.width, args.lanes, args.bptt, args.dropout)
        return lambda: PlainLoop(ids, *shape, autocast).tokens_per_second(seconds=3)

    loops = {"plain": baseline(None), "autocast bf16": baseline(torch.bfloat16)}
    if ON_GPU:
        loops["autocast fp16"] = baseline(torch.float16)
    results = {name: with_peak_memory(loop) for name, loop in loops.items()}
    results["nextword"] = ours, _ = with_peak_memory(lambda: our_rate(dataset, args))
    per_token, peak = 6 * args.width * (16 * args.width + words), matrix_peak()
    print(f"2×{args.width}, batch {args.lanes} × {args.bptt}, {words:,} words")
    print(f"loop{'tokens/s':>23}  ours / it  peak GiB  share of {peak / 1e12:.3g} TFLOP/s")
    for name, (rate, memory) in results.items():
        share = rate * per_token / peak
        print(f"{name:<15}{rate:>12,.0f}{ours / rate:>11.2f}{memory:>10.2f}  {share:.0%}")
    if args.profile:
        args.steps = 40
        with torch.profiler.profile() as profile:
            our_rate(dataset, args)
        cost = "self_device_time_total" if ON_GPU else "self_cpu_time_total"
        for event in sorted(profile.key_averages(), key=lambda e: -getattr(e, cost))[:16]:
            each = getattr(event, cost) / args.steps
            print(f"{each:9.0f} µs a step {event.count / args.steps:7.1f} calls  {event.key[:90]}")


if __name__ == "__main__":
    main()
