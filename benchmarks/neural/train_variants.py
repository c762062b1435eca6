"""Tokens a second of each family, batching and softmax, at one width and batch.

python benchmarks train_variants DATASET [--width 256] [--steps 120] [--first N]
"""

import argparse

from neural.train_speed import logged_rate

VARIANTS = {
    "LSTM": [],
    "LSTM, capped input gate": ["capped_input_gate=true"],
    "Mogrifier, 5 rounds of rank 32": ["capped_input_gate=true", "mogrifier_rounds=5"],
    "LSTM, 2 dropout samples": ["dropout_samples=2"],
    "GRU": ["family=gru"],
    "Elman": ["family=elman"],
    "Window": ["family=window"],
    "LSTM, sentence batches": ["batching=sentence"],
    "LSTM, whole softmax": ["softmax=full"],
    "LSTM, adaptive softmax": ["softmax=adaptive"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--steps", type=int, default=120)
    parser.add_argument("--first", type=int, metavar="N", help="run only the first N variants")
    args = parser.parse_args()
    shared = [f"hidden_dim={args.width}", "batch_size=64", "bptt_steps=32", "dropout=0.2"]
    shared += ["calibrate=false", "capped_input_gate=false", "mogrifier_rounds=0"]
    for name, changes in list(VARIANTS.items())[: args.first]:
        rate = logged_rate(args.dataset, "default", args.steps, [*shared, *changes])
        print(f"{name:<32}{rate:>10,.0f} tokens/s", flush=True)


if __name__ == "__main__":
    main()
