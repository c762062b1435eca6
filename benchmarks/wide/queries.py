"""The cases that ask a model something. Each says what part of the test text it takes."""

from functools import partial

import numpy as np

import nextword.kenlm
from measuring import K
from nextword.ctc import Decoder
from nextword.evaluation import evaluate
from nextword.suggestion import complete
from nextword_pipelines.filter import FilterSettings, filter_corpus
from nextword_serving.http.schemas import MAX_BATCH, MAX_SAMPLES
from peers import by_word
from wide import Case, Peer

MODELS = {
    "ngram": "5-gram",
    "quantised": "quantised",
    "probing": "probing file",
    "lstm": "LSTM",
    "int8": "int8 LSTM",
    "mixture": "mixture",
}
KENLM_FORMS = {"ngram": "probing", "quantised": "trie", "probing": "probing"}
SAMPLING = {"seed": 0, "max_tokens": 20}


def batches(items, size=MAX_BATCH):
    return [items[start : start + size] for start in range(0, len(items), size)]


def query(kind, task, field, command=None, is_variant=True, peer=None, **calls):
    """Each call takes the model as its interface has it, and the value of `field`."""
    sources = {"python": "model", "http": "server", "mlflow": "predict"}
    bound = {
        way: partial(
            lambda call, model, x: call(x[model], x[field]), call, f"{sources[way]}_{kind}"
        )
        for way, call in calls.items()
    }
    needs = {way: f"{sources[way]}_{kind} {field}" for way in calls}
    command = command and command.replace("MODEL", f"{{stored_{kind}}}")
    name = f"{task}: {MODELS[kind]}"
    return Case(name, command, **bound, needs=needs, is_variant=is_variant, peer=peer, items=field)


def score_peer(kind, part):
    def kenlm(inputs):
        model, lines = inputs.module(KENLM_FORMS[kind]), inputs.lines(part)
        return lambda: [*map(model.score, lines)]

    def torch(inputs):
        from query.lstm_queries import PlainLstm

        model, lines = inputs.model(kind), inputs.lines(part)
        plain, ids = PlainLstm(model.network), {w: at for at, w in enumerate(model.vocabulary)}
        return lambda: [plain.score(line, ids) for line in lines]

    if kind in KENLM_FORMS:
        return Peer("kenlm", kenlm, lambda x: x.query(KENLM_FORMS[kind]), needs_kenlm=True)
    return Peer("PyTorch", torch) if kind == "lstm" else None


def common_cases(kind):
    is_lookup = kind in KENLM_FORMS
    texts, asked = ("1", "40") if is_lookup else ("100", "400")
    yield query(
        *(kind, "score", f"lines_{texts}", f"score MODEL {{test_{texts}}}"),
        is_variant=kind == "mixture",
        peer=score_peer(kind, texts),
        python=lambda model, lines: model.score(lines),
        http=lambda post, lines: [post("score", texts=some) for some in batches(lines)],
        mlflow=lambda predict, lines: predict(lines),
    )
    yield query(
        *(kind, "eval", f"test_{texts}", f"eval MODEL --text {{test_{texts}}}"),
        python=evaluate,
    )
    yield query(
        *(kind, "suggest", f"asked_{asked}", f"suggest MODEL la -k {K}"),
        is_variant=kind != "ngram",
        python=lambda model, pairs: [model.suggest(context, K) for context, _ in pairs],
        http=lambda post, pairs: [post("suggest", context=context, k=K) for context, _ in pairs],
        mlflow=lambda predict, pairs: predict([text for text, _ in pairs], task="suggest", k=K),
    )
    yield query(
        *(kind, "suggest as typed", f"asked_{asked}"),
        python=lambda model, pairs: [complete(model, " ".join(pair), K) for pair in pairs],
        http=lambda post, pairs: [post("suggest", typed=" ".join(pair), k=K) for pair in pairs],
        mlflow=lambda predict, pairs: predict(
            [*map(" ".join, pairs)], "typed", task="suggest", k=K
        ),
    )
    yield query(
        *(kind, "generate", "lines_400", "generate MODEL -n {size_400} --seed 0 --max-tokens 20"),
        python=lambda model, lines: model.generate_many(len(lines), **SAMPLING),
        http=lambda post, lines: [
            post("generate", n=len(some), **SAMPLING) for some in batches(lines, MAX_SAMPLES)
        ],
        mlflow=lambda predict, lines: predict([""] * len(lines), task="generate", **SAMPLING),
    )
    yield query(kind, "serve, until it answers", None, "serve MODEL")


def as_one_user(model, pairs):
    user = nextword.personalize(model)
    for pair in pairs:
        complete(user, " ".join(pair), K)
        user.learn(pair[0])


def rarer_cases(kind):
    texts = "10" if kind == "ngram" else "200"
    yield query(
        *(kind, "score by token", f"lines_{texts}", f"score MODEL {{test_{texts}}} --per-token"),
        python=lambda model, lines: model.explain(lines),
        http=lambda post, lines: [post("score", texts=x, per_token=True) for x in batches(lines)],
    )
    yield query(
        *(kind, "rank", f"lines_{texts}", f"score MODEL {{test_{texts}}} --rank --context la"),
        python=lambda model, lines: model.rank("la", lines),
        http=lambda post, lines: [post("rank", context="la", candidates=x) for x in batches(lines)],
    )
    yield query(
        *(kind, "rescore", f"lines_{texts}", f"score MODEL {{nbest_{texts}}} --nbest"),
        python=lambda model, lines: model.rescore(lines, [0.0] * len(lines)),
        http=lambda post, lines: [
            post("rescore", hypotheses=some, scores=[0] * len(some)) for some in batches(lines)
        ],
    )
    yield query(
        *(kind, "suggest phrases", "asked_400", "suggest MODEL la --words 3"),
        python=lambda model, pairs: [model.suggest(context, words=3) for context, _ in pairs],
        http=lambda post, pairs: [post("suggest", context=text, words=3) for text, _ in pairs],
        mlflow=lambda predict, pairs: predict([text for text, _ in pairs], task="suggest", words=3),
    )
    yield query(
        *(kind, "suggest with a history", "asked_400"),
        python=as_one_user,
        http=lambda post, pairs: [
            post("suggest", typed=" ".join(pair), history=[text for text, _ in pairs[:20]])
            for pair in pairs
        ],
    )
    yield Case(
        f"block: {MODELS[kind]}",
        f"block {{stored_{kind}}} {{blocked}} --out {{out}}/x",
        lambda x: nextword.block(x[f"stored_{kind}"], x["out"] / "x", x["blocked"]),
        is_variant=True,
    )
    yield query(
        *(kind, "eval --top-k", "test_400", "eval MODEL --text {test_400} --top-k 3"),
        python=partial(evaluate, top_k=3),
    )
    crawl = "crawl_1" if kind == "ngram" else "crawl_100"
    yield Case(
        f"filter: {MODELS[kind]}",
        f"filter {{stored_{kind}}} {{{crawl}}} --out {{out}}/x --percentiles 0,30",
        lambda x: filter_corpus(
            x[f"model_{kind}"], x[crawl], x["out"] / "x", FilterSettings(percentiles=(0, 30))
        ),
        needs={"python": f"model_{kind}"},
        is_variant=True,
        items=crawl.replace("crawl", "lines"),
    )
    if kind == "ngram":
        yield Case(
            "filter: --normalize ccnet --labels",
            "filter {stored_ngram} {crawl_1} --out {out}/x --normalize ccnet --labels a:30%,b",
            lambda x: nextword.filter_corpus(
                x["stored_ngram"], x["crawl_1"], x["out"] / "x", normalize="ccnet", labels="a:30%,b"
            ),
            is_variant=True,
            items="lines_1",
        )
        yield Case(
            "select: --lines --tune",
            "select {test_1} {part_4} --out {out}/x --lines --tune {test_400}",
            lambda x: nextword.select(
                x["test_1"], x["part_4"], x["out"] / "x", lines=True, tune=x["test_400"]
            ),
        )


def decoding_cases(kind):
    def decode(x):
        Decoder(x[f"model_{kind}"], x["labels"]).decode_batch(np.load(x["logits"]).values())

    name, command = MODELS[kind], f"decode {{stored_{kind}}} {{logits}} --labels {{labels}}"
    needs = {"python": f"model_{kind}"}
    yield Case(f"decode: {name}", command, decode, needs=needs, items="lines_400")
    if kind == "ngram":
        command += " --references {references} --tune {logits} {references}"
        yield Case(f"decode --tune: {name}", command, is_variant=True, items="lines_400")


def kenlm_cases(kind):
    def peer(call, inputs):
        import kenlm

        return partial(call, kenlm, inputs.module(KENLM_FORMS[kind]), inputs.lines("4"))

    def ours(call, x):
        call(nextword.kenlm, x[f"adapter_{kind}"], x["lines_4"])

    for name, call in (
        ("score", lambda _, model, lines: [*map(model.score, lines)]),
        ("BaseScore", lambda module, model, lines: by_word(module, model, map(str.split, lines))),
    ):
        yield Case(
            f"kenlm.{name}: {MODELS[kind]}",
            python=partial(ours, call),
            needs={"python": f"adapter_{kind} lines_4"},
            peer=Peer("kenlm", partial(peer, call), needs_kenlm=True),
            items="lines_4",
        )


QUERIES = [
    case
    for kind in MODELS
    for case in (
        *common_cases(kind),
        *(rarer_cases(kind) if kind in ("ngram", "lstm") else ()),
        *(decoding_cases(kind) if kind != "lstm" else ()),
        *(kenlm_cases(kind) if kind in KENLM_FORMS else ()),
    )
]
