"""NeMo codes a subword as chr(id + 100), with ids that SentencePiece itself gives here."""

import math
from pathlib import Path

import pytest
import sentencepiece

import nextword
from arpa_oracle import TINY, Arpa
from ngram_oracle import random_lines
from ngram_support import write_lines


def test_a_coded_export_scores_the_recogniser_s_ids_as_the_model_scores_their_text(cli):
    lines = [*random_lines(0, words=90), "w1 é w2"]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines[:-1]), model_prefix="pieces", model_type="bpe",
        vocab_size=80, bos_id=-1, eos_id=-1, minloglevel=2,
    )  # fmt: skip
    text, ids = write_lines("text.txt", lines), sentencepiece.SentencePieceProcessor("pieces.model")
    model = nextword.build_ngram(text, "m", tokenizer="pieces.model", order=3)

    cli("convert", "m", "nemo.arpa", "--nemo")
    binary = nextword.convert(model, "nemo.bin", nemo=True)

    arpa = Arpa("nemo.arpa")
    assert arpa.words == {"<s>", "</s>", "<unk>", *map(chr, range(100, 180))}
    assert [gram for gram in arpa.logprobs if "<unk>" in gram] == [("<unk>",)]
    for line in [*lines[-40:], "w7 ü"]:
        coded = ("<s>", *(chr(each + 100) for each in ids.encode(line)), "</s>")
        total = sum(arpa.score(coded[:end]) for end in range(2, len(coded) + 1))
        assert total * math.log(10) == pytest.approx(model.score(line), abs=1e-3)
        assert binary.score(" ".join(coded[1:-1])) == pytest.approx(model.score(line), abs=1e-3)

    Path("words.arpa").write_text(TINY)
    for more, cause in [([], "is of subword ids"), (["--tokenizer", "pieces.model"], "has no id")]:
        assert cause in cli("convert", "words.arpa", "x.arpa", "--nemo", *more, status=2).err
