"""Models of every family over toy English and Chinese, for what is written once on top of them."""

import random

import numpy as np
import pytest
import torch

import nextword
from nextword.executor import ThreadExecutor
from nextword.mixture import mix
from nextword.neural.config import NetworkConfig
from nextword.neural.model import blank_network, save_network
from nextword.ngram.settings import NgramSettings
from nextword.settings import to_dict
from nextword.storage.output import Output
from nextword_pipelines.ngram import build_ngram
from nextword_pipelines.prepare import PrepareSettings, prepare

for_each_family = pytest.mark.parametrize("family", ["ngram", "neural", "mixture"])

RECURRENT_SHAPES = [
    {},
    {"narrow_last": True, "embed_dim": 8},
    {"capped_input_gate": True, "mogrifier_rounds": 3, "mogrifier_rank": 4, "embed_dim": 8},
    {"cell": "gru", "skip": True, "embed_dim": 12},
    {"cell": "elman", "nonlinearity": "relu", "tied": False, "layers": 1, "spread": 0.3},
    {"tied": False, "softmax": "adaptive", "cutoffs": (5, 12)},
]

_GRAMMARS = {
    "english": [
        ["the ", "the ", "these ", "those ", "Yes, the "],
        ["students ", "students ", "teachers ", "well-read boys ", "bakers "],
        ["opened ", "opened ", "opened ", "closed ", "don't open "],
        ["their ", "their ", "their ", "their ", "the "],
        ["books", "books", "books", "boxes", "bags", "minds", "minds", "eyes", "book"],
        [".", ".", "!", ", slowly."],
    ],
    "chinese": [
        ["学生们", "老师", "学者", "我们"],
        ["打开了", "打开了", "喜欢", "关上了"],
        ["课本", "课本", "课桌", "窗户", "电脑"],
        ["。", "！", "，然后学习。"],
    ],
}


def sentences(count, seed=0, language="english"):
    rng = random.Random(seed)
    return ["".join(map(rng.choice, _GRAMMARS[language])) for _ in range(count)]


def plain_logprobs(model, ids, state=None):
    """The oracle of scoring: each token's entry in the next-token row, one step at a time."""
    state, found = model.start() if state is None else state, []
    for word in ids:
        found.append(float(model.next_logprobs([state])[0, word]))
        (state,) = model.advance([state], np.array([word], np.uint32))
    return found


def ids_of(model, line, eos=True):
    tokens = model.codec.tokenizer.tokenize(line) + ["</s>"] * eos
    return [model.vocabulary.id(token) for token in tokens]


class Zoo:
    def __init__(self, folder):
        self.folder = folder

    def __call__(self, family, **choices):
        return nextword.load(self.path(family, **choices))

    def path(self, family, *, tokenizer="word", language="english", lowercase=False, **settings):
        """`settings` go to the family. A neural model has random weights; `cell` is its family."""
        text = {"tokenizer": tokenizer, "language": language, "lowercase": lowercase}
        out = self.folder / "-".join(map(str, [family, *text.values(), *sum(settings.items(), ())]))
        if out.exists():
            return out
        if family == "mixture":
            mix(
                [self("ngram", **text, **settings), self("neural", **text)], out, weights=[0.7, 0.3]
            )
        elif family == "ngram":
            chosen = NgramSettings(**{"order": 3} | settings)
            build_ngram(
                self.dataset(**text).stored.root.uri, out, chosen, executor=ThreadExecutor(1)
            )
        else:
            save_random_network(self.dataset(**text).codec, out, **settings)
        return out

    def dataset(self, tokenizer="word", language="english", lowercase=False):
        corpus = self.folder / f"{language}.txt"
        corpus.write_text("\n".join(sentences(400, language=language)) + "\n")
        settings = PrepareSettings(
            tokenizer=tokenizer, lowercase=lowercase, hold_out="none", subwords=70
        )
        out = self.folder / f"text-{tokenizer}-{language}-{lowercase}"
        return prepare([str(corpus)], out, settings, executor=ThreadExecutor(1))


def save_random_network(codec, out, cell="lstm", context="both", spread=0.7, **shape):
    config = NetworkConfig(**{"family": cell, "layers": 2, "hidden_dim": 16} | shape)
    network, generator = blank_network(config, codec), torch.Generator().manual_seed(0)
    with torch.no_grad():
        network.output.start_from(torch.arange(len(codec.vocabulary)) + 1.0, unigram_bias=False)
        for weight in network.parameters():
            weight += torch.empty_like(weight).uniform_(-spread, spread, generator=generator)
        network.output.scale.fill_(0.9)
    with Output(out, "neural", to_dict(config), {"codec": codec.fingerprint}) as output:
        files = save_network(network, codec, output.data)
        output.commit(files, {"context": context}, config.format_version)
