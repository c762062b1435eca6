"""The decoder as a speech engineer uses it."""

import json
import pickle
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pytest
import torch

from ctc_oracle import LETTERS, blurred, heard
from manual import DOCS, blocks
from nextword import UserError
from nextword.ctc import Decoder, Word, error_rates, tune
from small_models import sentences

SAID = "the students opened their books"
MISHEARD = heard("the st[ou]dents opened the[ei]r b[ao]oks")
TEXTS = [
    " ".join("".join(c if c in LETTERS else " " for c in line.lower()).split())
    for line in sentences(24, seed=5)
]
NOISY = [blurred(text, seed) for seed, text in enumerate(TEXTS)]


@pytest.fixture(scope="module")
def decoder(zoo):
    return Decoder(zoo("ngram", lowercase=True), LETTERS)


def test_the_model_mends_what_the_recogniser_mishears_and_each_word_has_its_frames(decoder):
    best, second = decoder.nbest(MISHEARD, 2)

    assert decoder.greedy(MISHEARD) == "the stodents opened theer baoks"
    assert decoder.decode(MISHEARD) == best.text == SAID != second.text
    # Each letter takes two frames and a blank.
    starts = [3 * SAID.index(f" {word}") + 3 for word in SAID.split()[1:]]
    ends = [start - 4 for start in starts] + [3 * len(SAID) - 1]
    assert best.words == list(map(Word, SAID.split(), [0, *starts], ends))


@pytest.mark.parametrize("lowercase", [False, True])
@pytest.mark.parametrize("tokenizer", ["word", "char"])
def test_wav2vec2s_capitals_match_a_model_in_another_case(zoo, tokenizer, lowercase):
    names = ["<pad>", "|", *(letter.upper() for letter in LETTERS[2:]), "<s>", "</s>", "<unk>"]
    logits = np.pad(MISHEARD, [(0, 0), (0, 3)], constant_values=-30)
    model = zoo("ngram", tokenizer=tokenizer, lowercase=lowercase)
    labels = {name: names.index(name) for name in sorted(names)}

    assert Decoder(model, labels).decode(logits) == SAID.upper()


@pytest.mark.parametrize(
    "labels",
    [
        ["▁the", "▁boo", "ks", "cs", "<unk>"],  # NeMo lists no blank, which is the last column
        ["the", "boo", "##ks", "##cs", "[UNK]", "[PAD]"],
        ["▁the", "▁boo", "ks", "cs", "<sos/eos>", "<blank>"],
    ],
)
def test_subword_labels_are_joined_into_words(decoder, labels):
    probabilities = np.eye(6)[[0, 0, 5, 1, 3, 5]]
    probabilities[4, 2:4] = 0.4, 0.6
    pieces = Decoder(decoder.model, labels)

    assert (pieces.greedy(probabilities), pieces.decode(probabilities)) == (
        "the boocs",
        "the books",
    )


@pytest.mark.parametrize("tokenizer", ["word", "char"])
def test_chinese_is_decoded_without_spaces(zoo, tokenizer):
    labels = ["", *"学生们打开了课本客大"]
    chinese = Decoder(zoo("ngram", language="chinese", tokenizer=tokenizer), labels)
    logits = heard("学生们[大打]开了[客课]本", labels)

    assert chinese.decode(logits) == "学生们打开了课本"
    assert chinese.with_settings(hotword_bonus=25).decode(logits, ["大开"]) == "学生们大开了课本"


def test_hot_words_change_with_each_call_and_need_not_be_known(decoder, capfd):
    logits = heard("the [bm]a[kc]ers opened their b[oa][ox][ke]s")
    plain = "the bakers opened their books"

    assert decoder.decode(logits, hotwords=["Macers"]) == plain.replace("bakers", "macers")
    assert decoder.decode(logits, ["Zoë Macérs", "their baxes"]).split()[1::3] == [
        "macers",
        "baxes",
    ]
    assert decoder.decode(logits, ["macer", "acers", "opened macerz", "R2D2"]) == plain
    assert "'R2D2'" in capfd.readouterr().err
    assert decoder.decode(logits) == plain


def test_each_name_of_a_long_list_is_favoured_less(decoder):
    names = ["macers", *map("".join, product("xyz", repeat=5))]
    logits = heard("the macers")

    scores = [decoder.nbest(logits, 1, some)[0].hotword_score for some in (names[:1], names)]

    assert scores[0] - scores[1] == pytest.approx(np.log(len(names)))


@pytest.mark.parametrize("family", ["ngram", "mixture"])
def test_pieces_and_batches_give_what_single_calls_do(zoo, family):
    decoder = Decoder(zoo(family, lowercase=True), LETTERS, beam=12)
    expected = [decoder.nbest(logits, 3, ["minds"]) for logits in NOISY[:3]]
    stream, cuts = decoder.stream(["minds"], n=3), [0, 1, 1, 16, 17, 50, len(NOISY[0])]
    for start, end in pairwise(cuts):
        stream.feed(NOISY[0][start:end])
    so_far = stream.text

    found = [stream.finish(), *decoder.nbest_batch(NOISY[1:3], 3, ["minds"], workers=2)]

    assert so_far.split()[:3] == found[0][0].text.split()[:3]
    for ours, theirs in zip(found, expected, strict=True):
        assert [t.words for t in ours] == [t.words for t in theirs]
        assert [t.total for t in ours] == pytest.approx([t.total for t in theirs], abs=1e-3)
    with pytest.raises(UserError, match="has finished"):
        stream.feed(NOISY[0])


def test_threads_and_pickling_change_nothing(decoder):
    expected = [decoder.decode(logits) for logits in NOISY]

    assert decoder.decode_batch(iter(NOISY * 3), workers=3) == expected * 3
    assert pickle.loads(pickle.dumps(decoder)).decode_batch(NOISY) == expected
    assert decoder.decode_batch([]) == []


def test_a_long_recording_keeps_its_accuracy_in_little_memory(decoder):
    stream, gap = decoder.stream(), heard(" ")
    for logits in NOISY * 10:
        stream.feed(np.vstack([logits, gap]))
    (best,) = stream.finish()

    apart = error_rates(TEXTS, decoder.decode_batch(NOISY)).wer
    assert error_rates([" ".join(TEXTS * 10)], [best.text]).wer < apart + 0.1 < 0.3
    assert all(a.start < a.end <= b.start for a, b in pairwise(best.words))
    ids = decoder.model.vocabulary.lookup([*best.text.split(), "</s>"])
    logprobs, _ = decoder.model.score_stream(ids, decoder.model.start())
    assert best.logprob == pytest.approx(logprobs.sum(), rel=1e-5)
    assert len(stream._search.emissions) < 6 * len(best.text)


def test_logits_come_in_any_of_the_usual_forms(decoder):
    padded = np.vstack([MISHEARD, np.full((5, len(LETTERS)), -100)])  # as Transformers pads
    tensor = torch.tensor(MISHEARD[None], requires_grad=True).bfloat16()
    forms = [MISHEARD + 7, np.exp(MISHEARD), MISHEARD.tolist(), MISHEARD.T.copy().T, padded, tensor]

    assert decoder.decode_batch(forms) == [SAID] * len(forms)
    assert [decoder.decode(MISHEARD[:0]), decoder.decode(heard("_ _"))] == ["", ""]


@pytest.mark.parametrize(
    ("logits", "message"),
    [
        (MISHEARD.T, "transpose"),
        (MISHEARD[:, 1:], "28 columns, but there are 29 labels"),
        (np.stack([MISHEARD] * 2), "decode_batch"),
        (np.where(np.arange(len(MISHEARD))[:, None] == 7, np.nan, MISHEARD), "Frame 7 .* NaN"),
        (np.full((2, 29), -np.inf), "no finite maximum"),
        ("logits.npy", "one utterance's numbers"),
    ],
)
def test_bad_logits_are_refused_with_the_cause(decoder, logits, message):
    with pytest.raises(UserError, match=message):
        decoder.decode(logits)


def test_bad_labels_and_settings_are_refused(decoder):
    for labels, settings, message in (
        ({"a": 0, "b": 2}, {}, "not 0 to 1"),
        (["", " "], {}, "spells anything"),
        ([1, 2], {}, "list of strings"),
        (LETTERS, {"beam": 0}, "beam=0"),
        (LETTERS, {"weight": float("nan")}, "finite"),
        (LETTERS, {"alpha": 1}, "alpha"),
    ):
        with pytest.raises(UserError, match=message):
            Decoder(decoder.model, labels, **settings)


def test_weights_that_are_tuned_on_some_speech_make_fewer_errors_on_other_speech(decoder):
    poor = decoder.with_settings(weight=0.02, length_bonus=3, beam=20)

    tuned = tune(poor, NOISY[:12], TEXTS[:12])

    before, after = (error_rates(TEXTS[12:], d.decode_batch(NOISY[12:])).wer for d in (poor, tuned))
    assert after < before / 2
    assert (poor.settings.weight, tuned.settings.beam) == (0.02, 20)


def test_the_manuals_examples_run(decoder):
    Path("vocab.json").write_text(json.dumps(LETTERS))
    made = {"logits": MISHEARD, "model": decoder.model}
    made |= {"dev_logits": NOISY[:2], "dev_references": TEXTS[:2]}
    made |= {"test_logits": [MISHEARD], "test_references": [SAID]}

    for block in blocks(DOCS / "guides/decoding.md", "python"):
        exec(block.replace('"lm.bin"', "model"), made)

    assert made["text"] == made["final"].text == SAID
    assert (made["word"], made["rates"].wer) == ("the", 0)
