"""The CTC decoder's errors and CPU time, beside pyctcdecode's and flashlight's.

    python benchmarks ctc_decoding SPEECH MODEL.bin [--mixture MODEL]

SPEECH is a folder from `speech_sets.py`. All three read MODEL.bin, or an ARPA file, with a beam of
100. Each runs first at a weight of 0.5 and a word bonus of 1, and then with that weight, that bonus
and its penalty for unknown words tuned on SPEECH/dev. The figures are of SPEECH/test.

    pip install --no-deps pyctcdecode pygtrie flashlight-text kenlm
"""

import argparse
import math
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy.special import log_softmax
from scipy.stats import binomtest

import nextword
from measuring import timed
from nextword.ctc import Decoder, error_rates, tune
from nextword.ctc.files import LogitFiles
from nextword.ctc.labels import in_order
from nextword.speech.error_rates import errors_of
from nextword.speech.references import read_references

BEAM = 100
PLAIN = (0.5, 1.0, -10.0)  # the weight, the word bonus, and pyctcdecode's log10 for unknown words
STEPS = (0.2, 1.0, 4.0)
FLASHLIGHT_PRUNING = [(25, 10), (12, 5)]  # a usual setting, and a quick one with our margin


def pyctcdecode(labels, language_model):
    """Return a call from the three weights and a batch to the texts."""
    from pyctcdecode import Alphabet, BeamSearchDecoderCTC

    decoder = BeamSearchDecoderCTC(Alphabet.build_alphabet(labels), language_model)

    def decode(weights, batch):
        decoder.reset_params(alpha=weights[0], beta=weights[1], unk_score_offset=weights[2])
        return [decoder.decode(logits, BEAM) for logits in batch]

    return decode


def over_kenlm(path, words):
    import kenlm
    from pyctcdecode import LanguageModel

    return LanguageModel(kenlm.Model(str(path)), words)


def over_step(model, kenlm_model):
    """Return pyctcdecode's language model with `model.step` in the place of KenLM's scores."""

    class Stepping(type(kenlm_model)):
        def get_start_state(self):
            return model.start()

        def score(self, state, word, is_last_word=False):
            logprob, state = model.step(state, word)
            logprob += (word not in self._unigram_set) * self.unk_score_offset * math.log(10)
            logprob += model.step(state, "</s>")[0] if is_last_word else 0
            return self.alpha * logprob + self.beta, state

    stepping = object.__new__(Stepping)
    vars(stepping).update(vars(kenlm_model))
    return stepping


def flashlight(labels, path, words, threshold, tokens):
    """Its lexicon decoder. It counts in log10, and needs a separator after the last word."""
    from flashlight.lib.text import decoder as fl
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    blank, space, dictionary = labels.index("<pad>"), labels.index("|"), Dictionary()
    for word in [*words, "<unk>"]:
        dictionary.add_entry(word)
    model, trie = KenLM(str(path), dictionary), fl.Trie(len(labels), space)
    start = model.start(False)
    for at, word in enumerate(words):
        trie.insert([*map(labels.index, word), space], at, model.score(start, at)[1])
    trie.smear(fl.SmearingMode.MAX)
    closing = np.where(np.arange(len(labels)) == space, 0, -30).astype(np.float32)

    def decode(weights, batch):
        weight = weights[0] * math.log(10)
        options = fl.LexiconDecoderOptions(
            *(BEAM, tokens, threshold, weight, weights[1], -math.inf, 0.0, True),
            fl.CriterionType.CTC,
        )
        decoder = fl.LexiconDecoder(options, trie, model, space, blank, len(words), [], False)
        texts = []
        for logprobs in batch:
            frames = np.vstack([logprobs, closing])
            best = decoder.decode(frames.ctypes.data, *frames.shape)[0]
            texts.append(" ".join(words[at] for at in best.words if at >= 0))
        return texts

    return decode


def peers_weights(decode, batch, references, axes):
    """Walk along each axis while the errors fall, until no step helps; then with half steps."""

    @cache
    def errors(weights):
        return error_rates(references, decode(weights, batch)).word_errors

    best = PLAIN
    for scale in (1, 0.5):
        last = None
        while best != last:
            last = best
            for axis in range(axes):
                for step in (scale * STEPS[axis], -scale * STEPS[axis]):
                    while True:
                        moved = (*best[:axis], round(best[axis] + step, 3), *best[axis + 1 :])
                        if moved[0] <= 0 or moved[2] > 0 or errors(moved) >= errors(best):
                            break
                        best = moved
    return best


def read_part(folder, part, columns):
    files = LogitFiles(folder / part, columns)
    batch = [log_softmax(logits, axis=1) for logits in files.values()]
    return batch, read_references(folder / f"{part}.tsv", list(files))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("speech", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--mixture", help="compare this with MODEL, and with `model.step`")
    parser.add_argument("--stepped", type=int, help="utterances for pyctcdecode over `model.step`")
    parser.add_argument("--no-tuning", action="store_true")
    args = parser.parse_args()
    labels = in_order(args.speech / "vocab.json")
    dev, (batch, references) = (read_part(args.speech, p, len(labels)) for p in ("dev", "test"))
    ours = Decoder(args.model, labels, beam=BEAM)
    words = [word for word in ours.model.vocabulary if set(word) <= set(labels)]

    def report(name, decode, count=None, runs=1):
        """Print a row, and return the errors of each utterance."""
        decode(batch[:2])
        found, some = [], batch[:count]
        call = partial(timed, lambda: found.append(decode(some)), clock=time.process_time)
        seconds = np.median([call() for _ in range(runs)])
        rates = error_rates(references[:count], found[0])
        print(f"| {name} | {rates.wer:.2%} | {rates.cer:.2%} | {seconds:.3f} |", flush=True)
        return np.array([errors_of(r, [h])[0] for r, h in zip(references, found[0], strict=False)])

    def report_ours(name, decoder, runs):
        errors = report(name, partial(decoder.decode_batch, workers=1), runs=runs)
        if not args.no_tuning:
            decoder = tune(decoder, *dev, workers=1)
            own = decoder.settings
            name += f", tuned to {own.weight, own.length_bonus, own.spelling_bits}"
            errors = report(name, partial(decoder.decode_batch, workers=1), runs=runs)
        return decoder, errors

    seconds, total = sum(map(len, batch)) / 50, sum(len(text.split()) for text in references)
    print(f"{len(batch)} utterances, {seconds:.0f} s, {total:,} words; tuned on {len(dev[0])}\n")
    print("| Decoder | Word errors | Character errors | CPU seconds |\n| --- | --- | --- | --- |")
    report("Greedy", lambda some: [*map(ours.greedy, some)])
    _, alone = report_ours("nextword", ours, runs=5)
    kenlm_model = over_kenlm(args.model, words)
    peers = [] if args.mixture else [("pyctcdecode", pyctcdecode(labels, kenlm_model), 3)]
    for margin, tokens in () if args.mixture else FLASHLIGHT_PRUNING:
        decode = flashlight(labels, args.model, words, margin, tokens)
        peers.append((f"flashlight, margin {margin}, {tokens} labels", decode, 2))
    for name, decode, axes in peers:
        report(name, partial(decode, PLAIN))
        if not args.no_tuning:
            weights = peers_weights(decode, *dev, axes)
            report(f"{name}, tuned to {weights[:axes]}", partial(decode, weights))
    if args.mixture:
        mixed = Decoder(mixture := nextword.load(args.mixture), labels, beam=BEAM)
        _, errors = report_ours("nextword, mixture", mixed, runs=1)
        for name, decode in (
            ("nextword, mixture", partial(mixed.decode_batch, workers=1)),
            ("nextword, mixture, one at a time", lambda some: [*map(mixed.decode, some)]),
            (
                "pyctcdecode over model.step",
                partial(pyctcdecode(labels, over_step(mixture, kenlm_model)), PLAIN),
            ),
        ):
            report(f"{name}, first {len(batch[: args.stepped])}", decode, args.stepped)
        better, worse = int((errors < alone).sum()), int((errors > alone).sum())
        chance = binomtest(better, better + worse).pvalue if better + worse else 1
        print(f"\nThe mixture mends {better} utterances and harms {worse}; p = {chance:.2g}.")


if __name__ == "__main__":
    main()
