"""Makes the speech that `ctc_decoding.py` decodes: wav2vec2-base-960h's logits, and transcripts.

    python benchmarks speech_sets austen OUT --text CORPORA/austen.txt
    python benchmarks speech_sets prompts OUT

`austen` is held-out sentences, spoken by Piper under white noise; OUT/train.txt gets the other
paragraphs. `prompts` is Allison Smith's telephone prompts for Asterisk (CC BY-SA 3.0), from
Debian's asterisk-core-sounds-en and asterisk-core-sounds-en-wav. Each set is split into OUT/dev
and OUT/test. It needs transformers, soundfile and piper-tts.
"""

import argparse
import gzip
import random
import re
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import soundfile
import torch
from huggingface_hub import hf_hub_download
from scipy.signal import resample_poly
from transformers import Wav2Vec2ForCTC

RECOGNISER = "facebook/wav2vec2-base-960h"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
RATE = 16_000
NOISE_DB = 7  # below the speech
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
TITLES = {"Mr.": "Mister", "Mrs.": "Missus", "Dr.": "Doctor", "St.": "Saint"}


def spelled(text):
    return " ".join(re.findall(r"[A-Z]+(?:'[A-Z]+)*", text.upper()))


def austen(args):
    """Yield (is for tuning, transcript, samples) for sentences of every tenth paragraph."""
    from piper import PiperVoice

    text = re.sub("|".join(map(re.escape, TITLES)), lambda m: TITLES[m[0]], args.text.read_text())
    paragraphs = text.splitlines()
    kept = (paragraph for at, paragraph in enumerate(paragraphs) if at % 10)
    (args.out / "train.txt").write_text("\n".join(kept) + "\n")
    sentences = (s for p in paragraphs[::10] for s in re.split(r'(?<=[.?!])"? +(?="?[A-Z])', p))
    fitting = {s for s in sentences if 6 <= len(spelled(s).split()) <= 18}
    plain = sorted(s for s in fitting if not re.search(r"[\d_&]", s))
    hf_hub_download("rhasspy/piper-voices", f"{VOICE}.json")
    voice = PiperVoice.load(file := hf_hub_download("rhasspy/piper-voices", VOICE))
    onnxruntime.set_seed(0)  # Piper draws noise inside its graph
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    voice.session = onnxruntime.InferenceSession(file, options)
    rng = np.random.default_rng(0)
    for at, sentence in enumerate(random.Random(0).sample(plain, args.sentences)):
        speech = np.concatenate([part.audio_float_array for part in voice.synthesize(sentence)])
        speech = resample_poly(speech, RATE, voice.config.sample_rate)
        noise = rng.normal(0, speech.std() * 10 ** (-NOISE_DB / 20), len(speech))
        yield at % 4 == 0, spelled(sentence), speech + noise


def prompts(args):
    """Yield the distinct prompts of 3 to 40 words that have no long numbers or stage directions."""
    listed = args.root / "usr/share/doc/asterisk-core-sounds-en/core-sounds-en.txt.gz"
    seen = set()
    for name, text in re.findall(
        r"(?m)^([\w/-]+): (.*)", gzip.decompress(listed.read_bytes()).decode()
    ):
        file = args.root / f"usr/share/asterisk/sounds/en_US_f_Allison/{name}.wav"
        words = spelled(re.sub(r"\d", lambda m: f" {DIGITS[int(m[0])]} ", text))
        is_plain = not re.search(r"\d\d|[][()<>*#@/]", text) and 3 <= len(words.split()) <= 40
        if is_plain and file.exists() and words not in seen:
            seen.add(words)
            speech, rate = soundfile.read(file)
            yield len(seen) % 4 == 0, words, resample_poly(speech, RATE, rate)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("set", choices=["austen", "prompts"])
    parser.add_argument("out", type=Path)
    parser.add_argument("--text", type=Path, help="austen.txt, from corpora.py")
    parser.add_argument("--sentences", type=int, default=480)
    parser.add_argument("--root", type=Path, default=Path("/"), help="where the packages are")
    args = parser.parse_args()
    for part in ("dev", "test"):
        (args.out / part).mkdir(parents=True)
    shutil.copyfile(hf_hub_download(RECOGNISER, "vocab.json"), args.out / "vocab.json")
    network = Wav2Vec2ForCTC.from_pretrained(RECOGNISER).eval()
    utterances = {"austen": austen, "prompts": prompts}[args.set](args)
    for at, (is_dev, transcript, speech) in enumerate(utterances):
        samples = torch.tensor((speech - speech.mean()) / speech.std(), dtype=torch.float32)
        with torch.no_grad():
            logits = network(samples[None]).logits[0]
        part = "dev" if is_dev else "test"
        np.save(args.out / part / f"{at:04}.npy", logits.numpy())
        with (args.out / f"{part}.tsv").open("a") as transcripts:
            print(f"{at:04}", transcript, sep="\t", file=transcripts)


if __name__ == "__main__":
    main()
