"""The cases that ask a model something. Each says what part of the test text it takes."""

from dataclasses import replace
from functools import partial

import numpy as np

import nextword.kenlm
from measuring import K, read_lines
from nextword.ctc import Decoder, tune
from nextword.evaluation import evaluate
from nextword.nbest import tune_lists
from nextword.suggestion import complete
from nextword_pipelines.filter import FilterSettings, filter_corpus
from nextword_serving.http.schemas import MAX_BATCH, MAX_SAMPLES
from peers import by_word
from wide import Case, Peer, public
from wide.transforms import in_pipeline, inference

MODELS = {
    "ngram": "5-gram",
    "quantised": "quantised",
    "probing": "probing file",
    "lstm": "LSTM",
    "mogrifier": "Mogrifier",
    "int8": "int8 LSTM",
    "mixture": "mixture",
    "compact": "int8 mixture",
}
KENLM_FORMS = {"ngram": "probing", "quantised": "trie", "probing": "probing"}
SAMPLING = {"seed": 0, "max_tokens": 20}


def batches(items, size=MAX_BATCH):
    return [items[start : start + size] for start in range(0, len(items), size)]


def query(kind, task, field, command=None, is_variant=True, peer=None, server=None, **calls):
    """Each call takes the model as its interface has it, and the value of `field`."""
    sources = {
        "python": f"model_{kind}",
        "http": f"server_{server or kind}",
        "mlflow": f"predict_{kind}",
    }
    bound = {
        way: partial(lambda call, model, x: call(x[model], x[field]), call, sources[way])
        for way, call in calls.items()
        if call
    }
    needs = {way: f"{sources[way]} {field}" for way in calls}
    is_variant &= kind != "ngram"  # the summary shows its commands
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
    scoring = query(
        *(kind, "score", f"lines_{texts}", f"score MODEL {{test_{texts}}}"),
        is_variant=not is_lookup,
        peer=score_peer(kind, texts),
        python=lambda model, lines: model.score(lines),
        http=lambda post, lines: [post("score", texts=some) for some in batches(lines)],
        mlflow=lambda predict, lines: predict(lines),
    )
    in_beam = in_pipeline(f"test_{texts}", lambda to, x: to.Score(str(x[f"stored_{kind}"])))
    yield replace(scoring, beam=in_beam)
    yield query(
        *(kind, "eval", f"test_{texts}", f"eval MODEL --text {{test_{texts}}}"),
        python=evaluate,
    )
    yield query(
        *(kind, "suggest", f"asked_{asked}", f"suggest MODEL la -k {K}"),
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
        is_variant=kind != "ngram",
        items=crawl.replace("crawl", "lines"),
    )


def adapting_cases(kind):
    for method in ("cache", "dynamic")[: 1 if kind == "int8" else 2]:
        yield query(
            *(kind, f"eval --adapt {method}", "test_100"),
            f"eval MODEL --text {{test_100}} --context stream --adapt {method}",
            python=partial(evaluate, context="stream", adapt=method),
        )
        if kind == "lstm":
            yield query(
                *(kind, f"score --adapt {method}", "lines_100"),
                f"score MODEL {{test_100}} --adapt {method}",
                python=lambda model, lines, method=method: model.score(lines, adapt=method),
            )
            yield Case(
                f"eval --adapt {method} --tune: LSTM",
                f"eval {{stored_lstm}} --text {{part_1000}} --adapt {method} --tune {{test_400}}",
                lambda x, method=method: evaluate(
                    x["model_lstm"], x["part_1000"], adapt=method, tune=x["test_400"]
                ),
                needs={"python": "model_lstm test_400 part_1000"},
                is_variant=True,
                items="test_400",
            )


def filtering_cases():
    for name, settings in (
        ("--normalize ccnet --labels", {"normalize": "ccnet", "labels": "a:30%,b"}),
        ("--normalize datatrove", {"normalize": "datatrove"}),
        ("--against", {"against": "{stored_other}", "budget": 10_000}),
        ("--exclude", {"exclude": "{test_10}"}),
    ):
        words = f"filter {name}: 5-gram", "filter", nextword.filter_corpus, "stored_ngram crawl_1"
        yield public(*words, is_variant=False, more={"items": "lines_1"}, **settings)


def typing_cases(kind):
    """The ways to withhold more or less, and to forgive and learn."""
    asked, blocked = "asked_400", ["darn", "heck*"]
    for flag, chosen in (("--raw", {"raw": True}), ("--block {blocked}", {"block": blocked})):
        name = flag.split()[0]
        server = "raw" if "raw" in chosen and kind == "ngram" else kind
        is_served = kind == "ngram" or "block" in chosen
        yield query(
            *(kind, f"suggest {name}", asked, f"suggest MODEL la -k {K} {flag}"),
            server=server,
            python=lambda model, pairs, c=chosen: [model.suggest(x, K, **c) for x, _ in pairs],
            http=is_served
            and (
                lambda post, pairs, c=chosen: [
                    post("suggest", context=x, k=K, **c) for x, _ in pairs
                ]
            ),
            mlflow=lambda predict, pairs, c=chosen: predict(
                [text for text, _ in pairs], task="suggest", k=K, **c
            ),
        )
    yield query(
        *(kind, "generate --raw", "lines_400"),
        "generate MODEL -n {size_400} --seed 0 --max-tokens 20 --raw",
        python=lambda model, lines: model.generate_many(len(lines), raw=True, **SAMPLING),
    )
    yield query(
        *(kind, "suggest after a typo", "mistyped_400"),
        python=lambda model, boxes: [complete(model, typed, K) for typed in boxes],
        http=lambda post, boxes: [post("suggest", typed=x, following="", k=K) for x in boxes],
        mlflow=lambda predict, boxes: predict(boxes, "typed", task="suggest", k=K),
    )
    yield query(kind, "learn, save and open a history", "lines_40", python=keep_history)


def keep_history(model, lines):
    (user := nextword.personalize(model)).learn(lines)
    user.save("history")
    nextword.personalize(model, "history")


def decoding_cases(kind):
    def case(task, options, call):
        def decode(x):
            call(Decoder(x[f"model_{kind}"], x["labels"]), list(np.load(x["logits"]).values()), x)

        command = f"decode {{stored_{kind}}} {{logits}} --labels {{labels}} {options}"
        return Case(
            f"{task}: {MODELS[kind]}",
            None if options is None else command,
            decode,
            needs={"python": f"model_{kind} labels logits lines_400"},
            is_variant=kind != "ngram",
            items="lines_400",
        )

    def in_pieces(decoder, batch, _):
        for logits in batch:
            stream = decoder.stream()
            for frames in batches(logits, 25):
                stream.feed(frames)
            stream.finish()

    yield case("decode", "", lambda decoder, batch, _: decoder.decode_batch(batch))
    if kind == "ngram":
        yield case(
            "decode --hotwords --nbest",
            "--hotwords {hotwords} --nbest 10",
            lambda decoder, batch, x: decoder.nbest_batch(batch, 10, read_lines(x["hotwords"])),
        )
        yield case("decode a stream", None, in_pieces)
        yield case(
            "decode --tune",
            "--references {references} --tune {logits} {references}",
            lambda decoder, batch, x: tune(decoder, batch, x["lines_400"]),
        )
        yield Case(
            "rescore --tune: 5-gram",
            "score {stored_ngram} {nbest_10} --nbest --references {intended_10} "
            "--tune {nbest_10} {intended_10}",
            lambda x: tune_lists(
                x["model_ngram"],
                read_lines(x["nbest_10"]),
                dict(row.split("\t", 1) for row in read_lines(x["intended_10"])),
            ),
            needs={"python": "model_ngram"},
            items="lines_10",
        )


def beam_cases(kind):
    model, text = f"stored_{kind}", "test_1" if kind == "ngram" else "test_100"
    call = in_pipeline(text, lambda transforms, x: inference(transforms, str(x[model])))
    yield Case(
        f"RunInference: {MODELS[kind]}", beam=call, needs={"beam": f"{model} {text}"}, items=text
    )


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
        *(adapting_cases(kind) if kind in ("lstm", "mogrifier", "int8", "mixture") else ()),
        *(filtering_cases() if kind == "ngram" else ()),
        *(typing_cases(kind) if kind in ("ngram", "int8") else ()),
        *(beam_cases(kind) if kind == "ngram" else ()),
        *decoding_cases(kind),
        *(kenlm_cases(kind) if kind in KENLM_FORMS else ()),
    )
]
