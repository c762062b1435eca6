"""Times an LSTM's batch scoring beside a plain PyTorch loop, and its answer to each keystroke.

    python benchmarks lstm_queries MODEL TEST

The loop scores one tokenised sentence at a time with `nn.LSTM` and `nn.Linear`, holding the
model's own weights, so the two must agree. MODEL has a full softmax, equal layers, no projection.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import nn

import nextword
from measuring import K, report_latency, time_each
from nextword.suggestion import complete


class PlainLstm(nn.Module):
    def __init__(self, network):
        super().__init__()
        config, output = network.config, network.output
        self.embedding = nn.Embedding.from_pretrained(network.embedding)
        self.lstm = nn.LSTM(config.input_dim, config.hidden_dim, config.layers)
        self.output = nn.Linear(config.hidden_dim, len(network.embedding))
        self.requires_grad_(False)
        for ours, (w_ih, w_hh, b_ih, b_hh) in zip(
            network.layers, self.lstm.all_weights, strict=True
        ):
            w_ih.copy_(ours.input_weight.flatten(0, 1))
            w_hh.copy_(ours.hidden_weight.flatten(0, 1))
            b_ih.copy_(ours.bias.flatten())
            b_hh.zero_()
        self.output.weight.copy_(output.weight * output.scale)
        self.output.bias.copy_(output.bias * output.scale)

    @torch.inference_mode()
    def score(self, line, ids):
        words = (ids.get(word, ids["<unk>"]) for word in line.split())
        tokens = torch.tensor([ids["</s>"], *words, ids["</s>"]])
        logits = self.output(self.lstm(self.embedding(tokens[:-1, None]))[0][:, 0])
        return -nn.functional.cross_entropy(logits, tokens[1:], reduction="sum").item()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("test", type=Path)
    parser.add_argument("--sentences", type=int, default=1000)
    parser.add_argument("--typed", type=int, default=10, help="sentences typed key by key")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    lines = [line.strip() for line in args.test.read_text().splitlines() if line.strip()]
    lines, model = lines[: args.sentences], nextword.load(args.model)
    plain, ids = PlainLstm(model.network), {word: at for at, word in enumerate(model.vocabulary)}
    tokens = len(model.codec.encode(lines).ids)

    def loop(batch):
        return np.array([plain.score(line, ids) for line in batch])

    error = np.abs(loop(lines[:200]) - model.score(lines[:200])).max()  # this also warms both up
    runs = [
        time_each(lambda score: score(lines), [[loop], [model.score]]) for _ in range(args.runs)
    ]
    their_rate, our_rate = tokens / np.median(runs, axis=0)
    print(
        f"plain loop {their_rate:,.0f} tokens/s, model.score {our_rate:,.0f} tokens/s: "
        f"{our_rate / their_rate:.2f} times as fast; a sentence differs by at most "
        f"{error:.1e} nats"
    )
    typed = [line[:end] for line in lines[: args.typed] for end in range(1, len(line) + 1)]
    seconds = time_each(complete, [(model, text, K) for text in typed])
    ends_word = np.array([text.endswith(" ") for text in typed])
    report_latency("any keystroke", seconds)
    report_latency("a keystroke that ends a word", seconds[ends_word])


if __name__ == "__main__":
    main()
