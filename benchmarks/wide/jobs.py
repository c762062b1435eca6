"""The cases that read or write files: from text to models, and the registry."""

import io
from dataclasses import replace
from functools import partial

import nextword
from measuring import read_lines
from nextword.mixture import mix as mix_exactly
from nextword.ngram.count_export import write_counts
from nextword.ngram.prune_settings import PruneSettings
from nextword.ngram.settings import SMOOTHERS, NgramSettings
from nextword.ngram.toolkit import convert, mix, prune
from nextword.text.settings import FORMATS
from nextword_cli.description import describe
from nextword_cli.stages import run
from nextword_cli.tracked import train_and_register
from nextword_pipelines.count import count
from nextword_pipelines.ngram import build_arpa, build_ngram
from nextword_pipelines.prepare import PrepareSettings, prepare
from nextword_serving.onnx_export import export_onnx
from nextword_serving.promotion import promote, rollback
from nextword_serving.registration import register
from nextword_serving.settings import OnnxSettings
from nextword_training.diagnose import diagnose
from nextword_training.settings import TrainSettings
from peers import encoder, words_encoder
from wide import Case, Peer, flags, public
from wide.inputs import MOGRIFIER, NEURAL, WHITESPACE
from wide.texts import COMPRESSORS
from wide.transforms import in_pipeline


def job(name, command, source, call, out="x", settings=None, is_variant=True, **more):
    """`nextword COMMAND SOURCE --out OUT FLAGS`, and `call(source, out)`."""
    to = "" if command == "convert" else "--out"
    words = f"{command} {{{source}}} {to} {{out}}/{out} {flags(settings or {})}"
    python = lambda x: call(x[source], x["out"] / out)  # noqa: E731
    return Case(name, words, python, is_variant=is_variant, **more)


def preparing(name, source, is_variant=True, peer=None, **settings):
    call = partial(prepare, settings=PrepareSettings(**settings))
    return job(f"prepare: {name}", "prepare", source, call, "x", settings, is_variant, peer=peer)


def own_tokenizer(name, field, peer):
    def call(x):
        prepare(x["part_4"], x["out"] / "x", PrepareSettings(tokenizer=str(x[field])))

    command = f"prepare {{part_4}} --out {{out}}/x --tokenizer {{{field}}}"
    return Case(f"prepare: {name}, a quarter", command, call, is_variant=True, peer=peer)


def words_peer(splitting):
    def call(inputs):
        encode, text = words_encoder(inputs.model_of("ngram").vocabulary, splitting), inputs.train
        return lambda: encode(read_lines(text))

    return Peer("tokenizers", call)


def wordpiece_peer(inputs):
    from tokenizers import Tokenizer

    file, text = str(inputs.huggingface), inputs.part("4")
    return lambda: encoder(Tokenizer.from_file(file))(read_lines(text))


def sentencepiece_peer(kind):
    def call(inputs):
        import sentencepiece

        text = inputs.part("4" if kind is None else "10")
        given = inputs.pieces.read_bytes() if kind is None else None

        def train():
            options = {"vocab_size": 8000, "hard_vocab_limit": False, "minloglevel": 2}
            sentencepiece.SentencePieceTrainer.train(
                input=text, model_writer=(model := io.BytesIO()), model_type=kind, **options
            )
            return model.getvalue()

        return lambda: sentencepiece.SentencePieceProcessor(model_proto=given or train()).encode(
            read_lines(text)
        )

    return Peer("sentencepiece", call)


def jieba_peer(inputs):
    import jieba

    text = inputs.chinese
    jieba.initialize()
    return lambda: [jieba.lcut(line) for line in read_lines(text)]


def kenlm_peer(name, seconds):
    return Peer(name, seconds=seconds, needs_kenlm=True)


def text_cases():
    for name in ("word", "whitespace"):
        case = preparing(name, "train", name != "word", words_peer(name), tokenizer=name)
        write = in_pipeline("train", lambda to, x: to.WriteDataset(x["out"] / "x"))
        yield case if case.is_variant else replace(case, beam=write)
    tokenize = in_pipeline("part_10", lambda to, _: to.Tokenize())
    yield Case("Tokenize, a tenth", beam=tokenize, needs={"beam": "part_10"})
    yield preparing("char", "train", tokenizer="char")
    for name in ("bpe", "unigram"):
        yield preparing(
            f"{name}, a tenth", "part_10", peer=sentencepiece_peer(name), tokenizer=name
        )
    yield preparing("jieba, Chinese", "chinese", peer=Peer("jieba", jieba_peer), tokenizer="jieba")
    yield preparing("icu, Chinese", "chinese", tokenizer="icu")
    yield own_tokenizer("a SentencePiece model", "pieces", sentencepiece_peer(None))
    yield own_tokenizer("a tokenizer.json", "huggingface", Peer("tokenizers", wordpiece_peer))
    for form in [name for name in FORMATS if name != "counts"]:  # which `prepare` refuses
        yield preparing(form, f"text_{form}", format=form)
    for ending in COMPRESSORS:
        yield preparing(f".{ending}, a tenth", f"text_{ending}")
    yield preparing("UTF-16", "text_utf-16")
    yield preparing("files of 100 lines", "text_files")
    yield preparing("--lowercase --nfkc", "train", lowercase=True, nfkc=True)
    yield preparing("--split-sentences --dedupe", "train", split_sentences=True, dedupe=True)
    spelling = {"uppercase": True, "alphabet": "{alphabet}", "replacements": "{replacements}"}
    for name, source, settings in (
        ("--uppercase --alphabet --replacements", "train", spelling),
        ("--remove", "train", {"remove": r"\([^)]*\)"}),
        ("--weight-field", "text_weighted", {"weight_field": "count", "format": "csv"}),
        ("--vocabulary, a pronouncing dictionary", "train", {"vocabulary": "{dictionary}"}),
        ("the rules of word@1", "train", {"tokenizer": "word@1"}),
    ):
        yield public(f"prepare: {name}", "prepare", nextword.prepare, source, **settings)
    yield Case(
        "prepare: --source-weights",
        "prepare {train} {test_1} --source-weights 1,3 --out {out}/x",
        lambda x: nextword.prepare(
            [x["train"], x["test_1"]], x["out"] / "x", source_weights=[1, 3]
        ),
        is_variant=True,
    )
    yield Case(
        "prepare: sentences in memory",
        python=lambda x: nextword.prepare(sentences=x["sentences"], out=x["out"] / "x"),
        needs={"python": "sentences out"},
        is_variant=True,
    )


def ngram_cases():
    whitespace = {"tokenizer": "whitespace"}
    in_beam = in_pipeline("train", lambda to, x: to.BuildNgram(x["out"] / "x", **whitespace))
    both = kenlm_peer("lmplz, build_binary", lambda x: x.lmplz + x.binary("probing"))
    for name, build, out, peer in (
        ("a model", build_ngram, "x", both),
        ("a probing file", build_arpa, "x.bin", both),
        ("ARPA", build_arpa, "x.arpa", kenlm_peer("lmplz", lambda x: x.lmplz)),
    ):
        call = partial(build, text_settings=WHITESPACE)
        more = {"peer": peer, "beam": in_beam if out == "x" else None}
        yield job(f"ngram: text to {name}", "ngram", "train", call, out, whitespace, False, **more)
    for name, out in (("a quantised model", "x"), ("KenLM's trie", "x.bin")):
        build = nextword.build_ngram
        yield public(f"ngram: text to {name}", "ngram", build, "train", out, quantize=True)
    yield public("ngram: from word frequencies", "ngram", nextword.build_ngram, "frequencies")
    yield job("count", "count", "dataset", count, is_variant=False)
    yield Case(
        "CountNgrams, from text",
        beam=in_pipeline("train", lambda to, x: to.CountNgrams(x["out"] / "x", **whitespace)),
        needs={"beam": "train out"},
    )
    yield Case(
        "count: merge two tables",
        "count {counts} {more} --out {out}/x",
        lambda x: count([x["counts"], x["more"]], x["out"] / "x"),
        is_variant=True,
    )
    for ending in ("txt", "parquet"):
        yield job(f"count: from .{ending}", "count", f"countfile_{ending}", count)
        yield job(f"convert: counts to .{ending}", "convert", "counts", write_counts, f"x.{ending}")
    call = partial(build_ngram, text_settings=PrepareSettings(format="counts"))
    yield job("ngram: from a count file", "ngram", "countfile_txt", call, "x", {"format": "counts"})
    for method in SMOOTHERS:
        call = partial(build_ngram, settings=NgramSettings(smoothing=method))
        yield job(f"ngram: counts to {method}", "ngram", "counts", call, "x", {"smoothing": method})
    call = partial(build_ngram, settings=NgramSettings(min_counts=(1, 1, 2)))
    yield job("ngram: counts, cut off", "ngram", "counts", call, "x", {"min_counts": "1,1,2"})


def toolkit_cases():
    yield job("convert: to ARPA", "convert", "stored_ngram", convert, "x.arpa")
    peer = kenlm_peer("build_binary", lambda x: x.binary("probing"))
    yield job("convert: from ARPA", "convert", "arpa_plain", convert, is_variant=False, peer=peer)
    for ending in COMPRESSORS:
        yield job(
            f"convert: bigrams to .{ending}", "convert", "stored_bigram", convert, f"x.lm.{ending}"
        )
        yield job(f"convert: bigrams from .{ending}", "convert", f"arpa_{ending}", convert)
    call = partial(convert, quantize=True)
    peer = kenlm_peer("build_binary trie", lambda x: x.binary("trie"))
    yield job(
        "convert: ARPA to quantised", "convert", "arpa_plain", call, "x", {"quantize": True}, False,
        peer=peer,
    )  # fmt: skip
    yield job(
        "convert: ARPA to KenLM's trie", "convert", "arpa_plain", call, "x.bin", {"quantize": True},
        peer=peer,
    )  # fmt: skip
    yield job("convert: to a probing file", "convert", "stored_ngram", convert, "x.bin")
    yield job("convert: from KenLM's trie", "convert", "stored_trie", convert)
    call = partial(convert, nemo=True)
    yield job("convert --nemo", "convert", "stored_subwords", call, "x.arpa", {"nemo": True})
    yield job("convert: quantised to ARPA", "convert", "stored_quantised", convert, "x.lm")
    for name, settings in (
        ("--max-ngrams", {"max_ngrams": 600_000}),
        ("--threshold", {"threshold": 1e-7}),
        ("--order", {"order": 3}),
        ("--max-bytes", {"max_bytes": 5_000_000, "quantize": True}),
    ):
        call, is_variant = (
            partial(prune, settings=PruneSettings(**settings)),
            name != "--max-ngrams",
        )
        yield job(f"prune {name}", "prune", "stored_ngram", call, "x", settings, is_variant)
    yield Case(
        "prune --vocabulary",
        "prune {stored_ngram} --vocabulary {lexicon} --out {out}/x",
        lambda x: prune(x["stored_ngram"], x["out"] / "x", PruneSettings(vocabulary=x["lexicon"])),
        is_variant=True,
    )
    yield Case(
        "mix: two 5-grams, tuned",
        "mix {stored_ngram} {stored_other} --tune {part_100} --out {out}/x",
        lambda x: mix([x["stored_ngram"], x["stored_other"]], x["out"] / "x", tune=x["part_100"]),
    )
    yield Case(
        "mix: 5-gram and LSTM, tuned",
        "mix {stored_ngram} {stored_lstm} --tune {test_40} --out {out}/x",
        lambda x: mix_exactly(
            [nextword.load(x["stored_ngram"]), nextword.load(x["stored_lstm"])],
            x["out"] / "x",
            tune=x["test_40"],
        ),
        is_variant=True,
    )


def selection_cases():
    choices = {"lines": True, "tune": "{test_400}"}
    yield public(
        "select --tune, from a quarter", "select", nextword.select, "test_1 part_4", "x", False,
        **choices,
    )  # fmt: skip
    choices = {"lines": True, "budget": 10_000, "exclude": "{test_10}"}
    yield public("select --budget --exclude", "select", nextword.select, "test_1 part_4", **choices)
    for kind, name in (("ngram", "5-gram"), ("lstm", "LSTM")):
        yield Case(
            f"block: {name}",
            f"block {{stored_{kind}}} {{blocked}} --out {{out}}/x",
            partial(
                lambda f, x: nextword.block(x[f], x["out"] / "x", x["blocked"]), f"stored_{kind}"
            ),
            is_variant=True,
        )


def observed_training(x):
    from pytorch_lightning.callbacks import LambdaCallback
    from pytorch_lightning.loggers import CSVLogger

    callback = LambdaCallback(on_train_batch_end=lambda *_: None)
    observers = {"callbacks": [callback], "logger": CSVLogger(x["out"] / "log")}
    nextword.train(x["splits"], x["out"] / "x", **observers, **NEURAL)


def stock_trainer(x):
    from pytorch_lightning import Trainer

    from nextword_training.lightning import LanguageModelModule, TokenStreams

    data = TokenStreams(x["splits"], vocab_size=NEURAL["vocab_size"])
    module = LanguageModelModule(data, NEURAL["recipe"])
    Trainer(max_steps=NEURAL["max_steps"], devices=1, barebones=True).fit(module, datamodule=data)
    module.save_model(x["out"] / "x")


def neural_cases():
    settings = TrainSettings(**NEURAL)
    call = partial(train_and_register, settings=settings)
    yield job("train: 10 steps", "train", "splits", call, "x", NEURAL, False)
    changes = " ".join(f"--set {key}={value}" for key, value in MOGRIFIER.items())
    yield Case(
        "train: a Mogrifier, two dropout samples",
        f"train {{splits}} --out {{out}}/x {flags(NEURAL)} {changes}",
        lambda x: nextword.train(x["splits"], x["out"] / "x", **NEURAL, **MOGRIFIER),
        is_variant=True,
    )
    yield job("train: weighted lines", "train", "weighted", call, "x", NEURAL)
    going_on = {"max_steps": 10, "add_words": True, "vocab_size": 12_000}
    yield Case(
        "train: two datasets, --add-words",
        "train {splits} {dataset} --weights 3,1 --init {stored_lstm} --out {out}/x "
        + flags(going_on),
        lambda x: nextword.train(
            [x["splits"], x["dataset"]],
            x["out"] / "x",
            weights=[3, 1],
            init=x["stored_lstm"],
            **going_on,
        ),
        is_variant=True,
    )
    yield Case("a stock Trainer: 10 steps", python=stock_trainer, needs={"python": "splits out"})
    yield Case(
        "train: with a callback and a logger",
        python=observed_training,
        needs={"python": "splits out"},
        is_variant=True,
    )
    yield Case(
        "run: a job file, --name",
        "run {jobfile} --out {out}/x --name {name}-run",
        lambda x: nextword.run(x["jobfile"], x["out"] / "x", name=f"{x['name']}-run"),
        is_variant=True,
    )
    yield Case(
        "run: a tenth, 10 steps",
        "run {part_10} --out {out}/x " + flags(NEURAL),
        lambda x: run(x["part_10"], x["out"] / "x", training=settings),
        is_variant=True,
    )
    yield Case(
        "diagnose",
        "diagnose {stored_lstm} --text {test_1} --out {out}/x",
        lambda x: diagnose([x["stored_lstm"]], x["test_1"], x["out"] / "x"),
        is_variant=True,
    )

    for kind, name in (("lstm", "LSTM"), ("mixture", "mixture")):
        call, options = partial(nextword.convert, quantize=True), {"quantize": True}
        yield job(f"convert: {name} to int8", "convert", f"stored_{kind}", call, "x", options)

    def export(source, out):
        export_onnx(nextword.load(source), out, OnnxSettings(quantize=True))

    for kind, name in (("lstm", "LSTM"), ("mogrifier", "Mogrifier")):
        options = {"quantize": True}
        yield job(
            f"convert: {name} to ONNX", "convert", f"stored_{kind}", export, "x.onnx", options
        )


def registry_cases():
    yield Case(
        "register",
        "register {stored_ngram} --name {name}",
        lambda x: register(x["stored_ngram"], x["name"]),
    )
    yield Case(
        "ngram --name",
        "ngram {counts} --out {out}/x --name {name}",
        lambda x: nextword.build_ngram(x["counts"], x["out"] / "x", name=x["name"]),
        is_variant=True,
    )
    yield Case(
        "promote",
        "promote {champion_1} 2 --text {test_1} --force",
        lambda x: promote(x["champion_1"], 2, text=x["test_1"], force=True),
        is_variant=True,
    )
    yield Case(
        "rollback", "rollback {champion_2}", lambda x: rollback(x["champion_2"]), is_variant=True
    )
    yield Case(
        "info --verify",
        "info {stored_ngram} --verify",
        lambda x: describe(str(x["stored_ngram"]), verify=True),
    )
    yield Case(
        "score: the training text as one line",
        "score {stored_ngram} {unbroken}",
        lambda x: x["model_ngram"].score(read_lines(x["unbroken"])),
        needs={"python": "model_ngram"},
    )
    yield Case("--help", "--help", is_variant=True)


JOBS = [
    *text_cases(),
    *ngram_cases(),
    *toolkit_cases(),
    *selection_cases(),
    *neural_cases(),
    *registry_cases(),
]
