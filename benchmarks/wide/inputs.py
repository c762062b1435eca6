"""Stored outputs, models and servers of one size, each made when a case first needs it."""

# ruff: noqa: B019 (the caches may keep the three instances alive)

import json
import os
from functools import cache, cached_property
from http.client import HTTPConnection
from pathlib import Path

import nextword.kenlm
from measuring import read_lines, run_process, serving
from nextword.ngram.count_export import write_counts
from nextword.ngram.settings import NgramSettings
from nextword.ngram.toolkit import convert
from nextword_pipelines.count import count
from nextword_pipelines.ngram import build_ngram
from nextword_pipelines.prepare import PrepareSettings, prepare
from wide.texts import Texts, kept

WHITESPACE = PrepareSettings(tokenizer="whitespace", hold_out="none")
NEURAL = {"recipe": "zaremba-small", "vocab_size": 10_000, "max_steps": 10}
MOGRIFIER = {"capped_input_gate": True, "mogrifier_rounds": 5, "dropout_samples": 2, "dropout": 0.2}


class Inputs(Texts):
    """From a `share` of each corpus. A field such as `text_csv` stands for `text("csv")`."""

    def __init__(self, corpora, work, share, kenlm, clock, servers):
        super().__init__(corpora, work, share)
        self.kenlm, self.clock, self.servers = kenlm, clock, servers
        self.out, self.name = work / "out", work.name.replace(".", "-")
        self.out.mkdir(parents=True, exist_ok=True)

    def get(self, field):
        name, _, argument = field.partition("_")
        return getattr(self, name)(argument) if argument else getattr(self, name)

    def count_of(self, field):
        items = self.get(field)
        return len(read_lines(items) if isinstance(items, Path) else items)

    def store(self, fields):
        """Make what these fields need on the disk, but start no server and fill no registry."""
        for field in fields:
            name, _, kind = field.partition("_")
            if name in ("model", "adapter", "server", "predict"):
                self.stored("ngram" if kind == "raw" else kind)
            elif name != "champion":
                self.get(field)

    @cached_property
    def jobfile(self):
        settings = (f"{key} = {json.dumps(value)}" for key, value in NEURAL.items())
        return self._write("job.toml", [f'corpus = "{self.part("10").name}"', "[train]", *settings])

    @cached_property
    def dictionary(self):
        words = (word for word in read_lines(self.lexicon) if word.isalpha())
        return self._write("lexicon.txt", (f"{word}\t{' '.join(word.upper())}" for word in words))

    @cached_property
    def pieces(self):
        """A SentencePiece model of the user's own."""
        settings = PrepareSettings(tokenizer="bpe", subwords=2000)
        model = prepare(self.test("10"), self.work / "pieces", settings).codec.tokenizer.model
        (path := self.work / "pieces.model").write_bytes(model)
        return path

    @cached_property
    def lexicon(self):
        return self._write("words.txt", list(self.model_of("ngram").vocabulary)[:20_000:2])

    @cached_property
    def huggingface(self):
        """A `tokenizer.json` of the user's own: whole words, and else their letters."""
        words = list(self.model_of("ngram").vocabulary)[:20_000]
        letters = sorted(set("".join(words)))
        pieces = dict.fromkeys([*words, *letters, *(f"##{letter}" for letter in letters)])
        model = {
            "type": "WordPiece",
            "vocab": {piece: at for at, piece in enumerate(pieces)},
            "unk_token": "<unk>",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        }
        fields = {"version": "1.0", "pre_tokenizer": {"type": "Whitespace"}, "model": model}
        return self._write("tokenizer.json", [json.dumps(fields)])

    # Stored outputs.

    @cached_property
    def dataset(self):
        return prepare(self.train, self.work / "dataset", WHITESPACE).stored.root.uri

    @cached_property
    def splits(self):
        settings = PrepareSettings(tokenizer="whitespace", valid=str(self.test("100")))
        return prepare(self.train, self.work / "splits", settings).stored.root.uri

    @cached_property
    def weighted(self):
        settings = PrepareSettings(tokenizer="whitespace", weight_field="count", format="csv")
        return prepare(self.text("weighted"), self.work / "weighted", settings).stored.root.uri

    @cached_property
    def counts(self):
        return count(self.dataset, self.work / "counts").stored.root.uri

    @cached_property
    def more(self):
        """The counts of another text."""
        dataset = prepare(self.test("1"), self.work / "more-dataset", WHITESPACE)
        return count(dataset, self.work / "more").stored.root.uri

    @kept
    def countfile(self, ending):
        write_counts(self.counts, path := self.work / f"counts.{ending}")
        return path

    @kept
    def stored(self, kind):
        out = self.work / kind
        if kind in ("ngram", "other"):
            build_ngram(self.counts if kind == "ngram" else self.more, out)
        elif kind == "bigram":
            build_ngram(self.part("10"), out, NgramSettings(order=2), WHITESPACE)
        elif kind == "quantised":
            convert(self.stored("ngram"), out, quantize=True)
        elif kind in ("probing", "trie"):
            convert(self.stored("ngram"), out := out.with_suffix(".bin"), quantize=kind == "trie")
        elif kind == "subwords":
            reading = PrepareSettings(tokenizer=str(self.pieces))
            build_ngram(self.part("10"), out, text_settings=reading)
        elif kind == "lstm":
            from nextword_training.settings import TrainSettings
            from nextword_training.train import train

            train(self.splits, out, TrainSettings(**NEURAL))
        elif kind == "mogrifier":
            nextword.train(self.splits, out, **NEURAL, **MOGRIFIER)
        elif kind == "int8":
            nextword.convert(self.stored("lstm"), out, quantize=True)
        elif kind == "compact":
            nextword.convert(self.stored("mixture"), out, quantize=True)
        elif kind == "mixture":
            from nextword.mixture import mix

            mix([self.model_of("ngram"), self.model_of("lstm")], out, weights=[0.9, 0.1])
        return out

    @kept
    def arpa(self, compression):
        """Of the 5-gram, or if compressed, of a small bigram model."""
        kind, ending = ("ngram", "") if compression == "plain" else ("bigram", f".{compression}")
        convert(self.stored(kind), path := self.work / f"model.arpa{ending}")
        return path

    # Models that are ready to answer.

    @cache
    def model_of(self, kind):
        return nextword.load(self.stored(kind))

    def model(self, kind):
        """Opened afresh, so that it remembers no earlier query, and with its pages mapped."""
        model = nextword.load(self.stored(kind))
        model.score(self._warming(kind))
        return model

    def adapter(self, kind):
        model = nextword.kenlm.Model(self.stored(kind))
        for line in self._warming(kind):
            model.score(line)
        return model

    def _warming(self, kind):
        return read_lines(self.part("100"))[
            : 1024 if kind in ("ngram", "quantised", "probing") else 2
        ]

    @cache
    def _port(self, kind):
        """`raw` stands for the 5-gram's server under `--raw`."""
        words = [self.stored("ngram"), "--raw"] if kind == "raw" else [self.stored(kind)]
        return self.servers.enter_context(serving(*words))[0]

    def server(self, kind):
        """A function that posts a request, over one connection."""
        connection = HTTPConnection("127.0.0.1", self._port(kind))

        def post(task, **body):
            headers = {"Content-Type": "application/json"}
            connection.request("POST", f"/v1/{task}", json.dumps(body).encode(), headers)
            response = connection.getresponse()
            answer = response.read()
            if response.status != 200:
                raise RuntimeError(answer.decode())
            return json.loads(answer)

        post("score", texts=self._warming(kind))
        post("suggest", context="a", prefix="a")
        post("generate", max_tokens=2)
        return post

    @cache
    def registered(self, kind):
        from nextword_serving.registration import register

        return register(self.stored(kind), f"{self.name}-{kind}").version

    @cache
    def predict(self, kind):
        import mlflow.pyfunc

        model = mlflow.pyfunc.load_model(self.registered(kind).uri)
        model.predict({"text": self._warming(kind)})
        for task in ("suggest", "generate"):
            model.predict({"text": ["a"]}, {"task": task, "max_tokens": 2})
        return lambda texts, column="text", **params: model.predict({column: texts}, params)

    @cached_property
    def _rivals(self):
        from nextword_serving.registration import register

        register(self.stored("other"), name := self.registered("ngram").name)
        return name

    def champion(self, number):
        """A name with two versions, of which this one is the champion."""
        from nextword.registry.names import find_version
        from nextword_serving.promotion import promote

        if find_version(f"models:/{self._rivals}@champion").number != int(number):
            promote(self._rivals, int(number), force=True)
        return self._rivals

    # KenLM's programs, which run once: each gives its time, and leaves its file.

    def _kenlm(self, program, *arguments, stdin=os.devnull):
        return run_process([self.kenlm / program, *arguments], stdin, self.clock).seconds

    @cached_property
    def lmplz(self):
        options = ["-o", 5, "-S", "2G", "-T", self.work / "sort", "--discount_fallback"]
        return self._kenlm("lmplz", *options, "--arpa", self.work / "kenlm.arpa", stdin=self.train)

    @cache
    def binary(self, form):
        options = ["-q", 8, "-b", 8, "-a", 22, "-T", self.work / "sort"] if form == "trie" else []
        files = [self.lmplz and self.work / "kenlm.arpa", self.work / f"kenlm.{form}"]
        return self._kenlm("build_binary", *options, form, *files)

    def query(self, form):
        file = self.binary(form) and self.work / f"kenlm.{form}"
        return self._kenlm("query", "-v", "sentence", file, stdin=self.test("1"))

    @cache
    def module(self, form):
        import kenlm

        model = kenlm.Model(str(self.binary(form) and self.work / f"kenlm.{form}"))
        for line in self.lines("1"):  # so that it has touched all that it will read
            model.score(line)
        return model
