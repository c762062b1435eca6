"""Scores a text statically and while adapting, by nextword and by plain PyTorch loops.

    python benchmarks adapting MODEL TEXT [--tokens N] [--tune OTHER] [--rows ROW...]

MODEL is an LSTM with a full softmax. Times are CPU seconds. The plain loops follow the papers: a
cache that is read token by token, and a dense RMSprop step on torch.nn.LSTM after every 20 tokens.
Their settings are not tuned, so they compare in speed only. The history rows learn each sentence
after they have scored it.
"""

import argparse
import time
from functools import partial

import numpy as np
import torch
from torch.nn.functional import cross_entropy

import nextword
from measuring import read_lines
from query.lstm_queries import PlainLstm


def stream_of(model, lines):
    return torch.tensor([model.vocabulary.eos_id, *model.codec.encode(lines).ids.tolist()])


@torch.inference_mode()
def plain_cache(model, lines, window=3000):
    plain, tokens = PlainLstm(model.network), stream_of(model, lines)
    states, targets = plain.lstm(plain.embedding(tokens[:-1]))[0], tokens[1:]
    blocks = zip(states.split(256), targets.split(256), strict=True)
    chances = torch.cat([cross_entropy(plain.output(h), y, reduction="none") for h, y in blocks])
    chances = (-chances).exp()
    for at in range(1, len(targets)):
        held = slice(max(at - window, 0), at)
        votes = (0.5 * states[held] @ states[at]).softmax(0)
        chances[at] = 0.9 * chances[at] + 0.1 * votes[targets[held] == targets[at]].sum()


def plain_dynamic(model, lines, segment=20):
    plain, tokens, state = PlainLstm(model.network), stream_of(model, lines), None
    plain.embedding.weight = plain.output.weight  # so that the peer updates one matrix, as we do
    weights = list(plain.requires_grad_().parameters())
    stored = [weight.detach().clone() for weight in weights]
    scales = [torch.full_like(weight, 1e-4) for weight in weights]  # stand for rate / RMS gradient
    for start in range(0, len(tokens) - 1, segment):
        part = tokens[start : start + segment + 1]
        outputs, state = plain.lstm(plain.embedding(part[:-1]), state)
        state, loss = (
            [own.detach() for own in state],
            cross_entropy(plain.output(outputs), part[1:]),
        )
        gradients = torch.autograd.grad(loss, weights)
        for weight, origin, scale, gradient in zip(weights, stored, scales, gradients, strict=True):
            weight.data.lerp_(origin, 0.01).addcmul_(gradient, scale, value=-1)


def ours(model, lines, **settings):
    return nextword.evaluate(model, lines, "stream", **settings).perplexity


def with_history(model, lines, **settings):
    user, loss_nats, tokens = nextword.personalize(model, **settings), 0.0, 0
    for line in lines:
        (score,) = user.explain([line], per_token=False)
        loss_nats, tokens = loss_nats - score.logprob, tokens + score.tokens
        user.learn(line)
    return np.exp(loss_nats / tokens)


ROWS = {
    "static": ours,
    "cache": partial(ours, adapt="cache"),
    "plain-cache": plain_cache,
    "dynamic": partial(ours, adapt="dynamic"),
    "plain-dynamic": plain_dynamic,
    "sentences": lambda model, lines: nextword.evaluate(model, lines).perplexity,
    "history-counts": partial(with_history, cached_tokens=0),
    "history-cache": with_history,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("text")
    parser.add_argument("--tokens", type=int, default=20_000)
    parser.add_argument("--tune", help="other text, on which the cache and dynamic rows tune")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    args = parser.parse_args()
    model, lines = nextword.load(args.model), list(filter(str.strip, read_lines(args.text)))
    offsets = model.codec.encode(lines).offsets
    lines = lines[: np.searchsorted(offsets, args.tokens)]
    for name in args.rows:
        ROWS[name](model, lines[:2])
        tuning = {"tune": args.tune} if name in ("cache", "dynamic") else {}
        began, perplexity = time.process_time(), ROWS[name](model, lines, **tuning)
        seconds = time.process_time() - began
        shown = f"perplexity {perplexity:.1f}" if perplexity else ""
        print(f"{name:15} {offsets[len(lines)] / seconds:8,.0f} tokens/s  {shown}", flush=True)


if __name__ == "__main__":
    main()
