from pathlib import Path

import numpy as np
import onnx
import pytest
import sentencepiece

import nextword
from nextword import UserError
from nextword.text.codec import Codec
from nextword.text.tokenizers import make_tokenizer
from nextword_serving.onnx_export import export_onnx
from nextword_serving.settings import OnnxSettings
from small_models import save_random_network, sentences
from text_support import icefall_pieces

LINES = ["the students opened their books.", "", "bags zebras", "Yes, the bakers"]
SHAPES = [
    {},
    {"narrow_last": True, "embed_dim": 8},
    {"capped_input_gate": True, "mogrifier_rounds": 3, "mogrifier_rank": 4, "embed_dim": 8},
    {"cell": "gru", "skip": True, "embed_dim": 12},
    {"cell": "elman", "nonlinearity": "sigmoid", "tied": False, "layers": 1},
    {"tied": False, "softmax": "adaptive", "cutoffs": (5, 12)},
]


def session(model, **settings):
    export_onnx(model, "model.onnx", OnnxSettings(**settings))
    onnx.checker.check_model("model.onnx", full_check=True)
    import onnxruntime  # only now: the exporter has turned its telemetry off

    return onnxruntime.InferenceSession("model.onnx")


def padded(rows, filler):
    x = np.full((len(rows), max(map(len, rows))), filler, np.int64)
    for row, ids in zip(x, rows, strict=True):
        row[: len(ids)] = ids
    return x


def offline_logprobs(runtime, rows):
    inputs = {"x": padded(rows, 10**6), "x_lens": np.array(list(map(len, rows)))}
    return -runtime.run(["nll"], inputs)[0]


def streaming_logprobs(runtime, rows):
    """Driven by the metadata alone, as sherpa-onnx drives it."""
    facts = runtime.get_modelmeta().custom_metadata_map
    layers, units, sos, eos = (
        int(facts[k]) for k in ("num_layers", "hidden_size", "sos_id", "eos_id")
    )
    h0 = c0 = np.zeros((layers, len(rows), units), np.float32)
    tokens, totals = padded([[sos, *ids, eos] for ids in rows], eos), np.zeros(len(rows))
    for step in range(tokens.shape[1] - 1):
        inputs = {"x": tokens[:, step : step + 1].copy(), "h0": h0, "c0": c0}
        logprobs, h0, c0 = runtime.run(["log_softmax", "next_h0", "next_c0"], inputs)
        assert logprobs.shape == (len(rows), int(facts["vocab_size"]))
        is_running = [step <= len(ids) for ids in rows]
        totals += logprobs[range(len(rows)), tokens[:, step + 1]] * is_running
    return totals


FORMS = {"offline": offline_logprobs, "streaming": streaming_logprobs}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", SHAPES)
def test_onnxruntime_gives_the_models_scores(zoo, form, shape):
    model = zoo("neural", **shape)
    rows = [model.codec.encode([line], eos=False).ids for line in LINES]

    assert FORMS[form](session(model, form=form), rows) == pytest.approx(
        model.score(LINES), abs=1e-3
    )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("cell", [{}, {"mogrifier_rounds": 2, "hidden_dim": 96}], ids=str)
def test_int8_is_much_smaller_nearly_the_same_and_silent(zoo, form, cell, capfd, caplog):
    model = zoo("neural", **{"hidden_dim": 64, "spread": 0.2} | cell)
    rows = [model.codec.encode([line], eos=False).ids for line in LINES]
    exact = export_onnx(model, "exact.onnx", OnnxSettings(form=form))
    capfd.readouterr()

    logprobs = FORMS[form](session(model, form=form, quantize=True), rows)

    assert logprobs == pytest.approx(model.score(LINES), rel=0.01)
    assert Path("model.onnx").stat().st_size < 0.35 * exact.size
    assert capfd.readouterr() == ("", "")
    assert not caplog.records


def test_int8_stays_accurate_where_the_largest_weights_meet_the_largest_inputs(zoo):
    model = zoo("neural", hidden_dim=4, spread=1.5)
    assert export_onnx(model, "int8.onnx", OnnxSettings(quantize=True)).error_nats < 0.02


@pytest.mark.parametrize("form", FORMS)
def test_the_reported_error_is_that_of_a_token_and_not_what_is_left_of_a_sum(zoo, form):
    model = zoo("neural")
    reported = export_onnx(model, "int8.onnx", OnnxSettings(form=form, quantize=True)).error_nats

    runtime = session(model, form="streaming", quantize=True)
    state = dict.fromkeys(["h0", "c0"], np.zeros((2, 1, 16), np.float32))
    errors, own, word = [], model.start(), model.vocabulary.eos_id
    for following in np.random.default_rng(1).integers(3, len(model.vocabulary), 300):
        logprobs, state["h0"], state["c0"] = runtime.run(None, {"x": np.array([[word]]), **state})
        expected, own = model.step(own, word := int(following))
        errors.append(abs(logprobs[0, word] - expected))
    assert 0.5 < reported / np.mean(errors) < 2


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("cap", [None, 30])
def test_a_recognisers_own_ids_survive(form, cap):
    Path("bpe.model").write_bytes(icefall_pieces(sentences(200), 60))
    tokenizer = make_tokenizer("bpe.model")
    words = tokenizer.subwords.vocabulary()
    save_random_network(Codec(tokenizer, words.capped(np.arange(len(words)), cap)[0]), "model")
    model, lines = nextword.load("model"), sentences(4, seed=1)
    rows = sentencepiece.SentencePieceProcessor("bpe.model").encode(lines)

    runtime = session(model, form=form, sos_id=1, eos_id=1)

    assert FORMS[form](runtime, rows) == pytest.approx(model.score(lines), abs=1e-3)
    assert runtime.get_modelmeta().custom_metadata_map["vocab_size"] == "60"


def test_what_has_no_onnx_form_is_refused(zoo):
    for model in (zoo("ngram"), zoo("mixture"), zoo("neural", cell="window")):
        with pytest.raises(UserError, match="recurrent"):
            export_onnx(model, "model.onnx")
    with pytest.raises(UserError, match="sos_id=999"):
        export_onnx(zoo("neural"), "model.onnx", OnnxSettings(sos_id=999))
    assert not Path("model.onnx").exists()
