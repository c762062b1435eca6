"""Checks that other tools treat a binary file of ours as they treat KenLM's own, untimed.

    python benchmarks kenlm_consumers OURS.bin THEIRS.bin TEST

Make both files from one ARPA file. TEST is lower-case tokenised text. This needs flashlight-text,
transformers 4.57 (in 5.27 the processor loads from no folder) and pyctcdecode, which
`pip install --no-deps` keeps from replacing NumPy.
"""

import argparse
import json
import math
import string
import tempfile
from pathlib import Path

import kenlm
import numpy as np
from flashlight.lib.text.decoder.kenlm import KenLM
from flashlight.lib.text.dictionary import Dictionary
from pyctcdecode import build_ctcdecoder
from transformers import Wav2Vec2CTCTokenizer, Wav2Vec2FeatureExtractor, Wav2Vec2ProcessorWithLM

import nextword
from measuring import read_lines

LABELS = ["<pad>", "<s>", "</s>", "<unk>", "|", *string.ascii_lowercase]


def by_kenlm(file, lines):
    model = kenlm.Model(file)
    return np.array([scores[0] for line in lines for scores in model.full_scores(line)])


def by_flashlight(file, lines):
    words = Dictionary(sorted({word for line in lines for word in line.split()}))
    model, scores = KenLM(file, words), []
    for line in lines:
        state = model.start(False)
        for word in line.split():
            state, score = model.score(state, words.get_index(word))
            scores.append(score)
        scores.append(model.finish(state)[1])
    return np.array(scores)


def by_nextword(file, lines):
    model = nextword.load(file)
    return model.score_tokens(*model.codec.encode(lines)[:2]) / math.log(10)


def noisy_logits(line, rng):
    columns = [column for letter in line.replace(" ", "|") for column in (LABELS.index(letter), 0)]
    logits = rng.normal(0, 2, (len(columns), len(LABELS))).astype(np.float32)
    logits[range(len(columns)), columns] += 8
    logits[:, 1:4] = -30
    return logits


def by_processor(file, utterances):
    """Save a processor that holds the file, load it again, and decode with it."""
    with tempfile.TemporaryDirectory() as folder:
        ids = Path(folder, "vocab.json")
        ids.write_text(json.dumps({label: at for at, label in enumerate(LABELS)}))
        decoder = build_ctcdecoder(LABELS, file, list(nextword.load(file).vocabulary))
        parts = Wav2Vec2FeatureExtractor(), Wav2Vec2CTCTokenizer(ids), decoder
        Wav2Vec2ProcessorWithLM(*parts).save_pretrained(folder)
        processor = Wav2Vec2ProcessorWithLM.from_pretrained(folder)
        return [processor.decode(logits, beam_width=20).text for logits in utterances]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("ours", "theirs", "test"):
        parser.add_argument(name)
    args = parser.parse_args()
    files, lines = (args.ours, args.theirs), [x.strip() for x in read_lines(args.test)]
    for scorer in (by_kenlm, by_flashlight, by_nextword):
        ours, theirs = (scorer(file, lines) for file in files)
        print(
            f"{scorer.__name__:<15}{len(ours):,} tokens; perplexity {10 ** -ours.mean():.3f} and "
            f"{10 ** -theirs.mean():.3f}; largest log10 difference {abs(ours - theirs).max():.1e}"
        )
    spoken, rng = [x for x in lines if x.replace(" ", "").isalpha()][:40], np.random.default_rng(0)
    utterances = [noisy_logits(line.lower(), rng) for line in spoken]
    ours, theirs = (np.array(by_processor(file, utterances)) for file in files)
    print(
        f"Wav2Vec2ProcessorWithLM: {sum(ours == theirs)} of {len(spoken)} transcripts agree; "
        f"{sum(ours == spoken)} and {sum(theirs == spoken)} are right"
    )


if __name__ == "__main__":
    main()
