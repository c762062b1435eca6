"""The baseline: the LSTM training loop that most people copy, and its autocast version."""

import copy
import math
import time

import numpy as np
import torch
from torch import nn

from nextword.neural.config import NetworkConfig
from nextword.storage.dataset import Dataset
from nextword_training.corpus import Corpus
from nextword_training.settings import TrainSettings


def aligned(size: int, multiple: int) -> int:
    """A GPU's fastest products need sizes that are multiples of 16 bytes or more."""
    return size + -size % multiple


class PlainLstm(nn.Module):
    def __init__(self, vocab_size: int, width: int, dropout: float) -> None:
        super().__init__()
        self.drop = nn.Dropout(dropout)
        self.embedding = nn.Embedding(vocab_size, width)
        self.lstm = nn.LSTM(width, width, 2, dropout=dropout)
        self.output = nn.Linear(width, vocab_size)
        self.output.weight = self.embedding.weight
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        nn.init.zeros_(self.output.bias)

    def forward(self, ids, state):
        hidden, state = self.lstm(self.drop(self.embedding(ids)), state)
        return self.output(self.drop(hidden)).flatten(0, 1).log_softmax(1), state

    def loss(self, ids, targets, state):
        logprobs, state = self(ids, state)
        return nn.functional.nll_loss(logprobs, targets.flatten()), state


class AdaptiveLstm(nn.Module):
    """With torch's adaptive softmax, in nextword's clusters. Ids must fall in frequency.

    The clusters begin a few ranks earlier, so that the head and every tail have aligned sizes.
    """

    def __init__(self, vocab_size: int, width: int, dropout: float) -> None:
        super().__init__()
        self.drop = nn.Dropout(dropout)
        self.embedding = nn.Embedding(vocab_size, width)
        self.lstm = nn.LSTM(width, width, 2, dropout=dropout)
        ranks = [rank for rank in NetworkConfig().cutoffs if rank < vocab_size]
        cutoffs = [rank - len(ranks) for rank in ranks]
        classes = cutoffs[-1] + aligned(vocab_size - cutoffs[-1], 16)
        self.output = nn.AdaptiveLogSoftmaxWithLoss(width, classes, cutoffs, 2.0, head_bias=True)
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)

    def loss(self, ids, targets, state):
        hidden, state = self.lstm(self.drop(self.embedding(ids)), state)
        return self.output(self.drop(hidden).flatten(0, 1).float(), targets.flatten()).loss, state


def in_lanes(ids: torch.Tensor, lanes: int) -> torch.Tensor:
    return ids[: len(ids) // lanes * lanes].view(lanes, -1).T.contiguous()


class PlainLoop:
    """SGD at rate 20, clipped at 0.25. With `autocast`, the optimiser is fused as well, and the
    loop does not read the loss back at each step, so it never waits for a GPU."""

    def __init__(
        self, ids, vocab_size, width, lanes, bptt_steps, dropout, autocast=None, model=PlainLstm
    ) -> None:
        self.text, self.bptt_steps, self.autocast = in_lanes(ids, lanes), bptt_steps, autocast
        self.model = model(vocab_size, width, dropout).to(ids.device)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=20, fused=bool(autocast))
        self.scaler = torch.amp.GradScaler(ids.device.type, enabled=autocast == torch.float16)
        self.steps_per_epoch = (len(self.text) - 1) // bptt_steps
        self.steps, self.state = 0, None

    def step(self) -> None:
        start = self.steps % self.steps_per_epoch * self.bptt_steps
        window = self.text[start : start + self.bptt_steps + 1]
        self.optimizer.zero_grad()
        with torch.autocast(window.device.type, self.autocast, enabled=bool(self.autocast)):
            loss, state = self.model.loss(window[:-1], window[1:], self.state if start else None)
        self.state = tuple(part.detach() for part in state)
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.model.parameters(), 0.25)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.steps += 1
        if not self.autocast:
            loss.item()

    def tokens_per_second(self, seconds: float) -> float:
        def run(count: int) -> float:
            for _ in range(count):
                self.step()
            self.model.embedding.weight[0, 0].item()  # waits for the device
            return time.perf_counter()

        warm, began = run(3), run(3)
        steps = max(10, round(3 * seconds / (began - warm)))
        return steps * self.bptt_steps * self.text.shape[1] / (run(steps) - began)

    @torch.no_grad()
    def perplexity(self, ids: torch.Tensor) -> float:
        self.model.eval()
        text, state, total = in_lanes(ids, 10), None, 0.0
        for inputs, targets in zip(text[:-1].split(35), text[1:].split(35), strict=True):
            logprobs, state = self.model(inputs, state)
            total += nn.functional.nll_loss(logprobs, targets.flatten(), reduction="sum").item()
        self.model.train()
        return math.exp(total / text[1:].numel())


class PlainRun:
    """The tied 2×200 loop with dropout 0.2, on the words that `nextword train` would keep.

    It validates after each epoch, keeps the best weights, and quarters its rate otherwise.
    """

    def __init__(self, dataset: Dataset) -> None:
        words = Corpus([dataset], (), TrainSettings()).words
        self.ids = {
            split: torch.from_numpy(
                words.model_ids[0][np.concatenate(dataset.shards(split))]
            ).long()
            for split in ("train", "valid", "test")
        }
        torch.manual_seed(0)
        self.loop = PlainLoop(self.ids["train"], len(words.counts), 200, 20, 35, 0.2)
        self.best, self.best_loop = math.inf, self.loop

    def step(self) -> None:
        self.loop.step()
        if self.loop.steps % self.loop.steps_per_epoch == 0 and not self.validate():
            self.loop.optimizer.param_groups[0]["lr"] /= 4

    def validate(self) -> bool:
        """Whether the weights are the best so far."""
        perplexity = self.loop.perplexity(self.ids["valid"])
        if is_best := perplexity < self.best:
            self.best, self.best_loop = perplexity, copy.deepcopy(self.loop)
        return is_best
