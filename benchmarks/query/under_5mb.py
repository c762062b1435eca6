"""Types a text with the help of small models and of Presage, and counts the keys that each saves.

    python benchmarks under_5mb TRAIN TEST MODEL... [--presage ROOT]

Both files have a sentence on each line. Presage's trigram is built from TRAIN, as the models were,
and is kept beside it for the next run.

A word takes a key for each letter and one to end it. The typist sees three words before each
letter, and takes the right one, in any case, with one key. Only words of letters alone count,
since Presage cuts a word at an apostrophe or a hyphen.
"""

import argparse
import ctypes
import os
import re
import subprocess
import tempfile
import time
from itertools import islice
from pathlib import Path

import nextword
from nextword.suggestion import complete

K = 3
WORD = re.compile(r"(?<![\w'’])(?<!\w-)[A-Za-z]+(?![\w'’]|-\w)")
GET_TEXT = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)


class Presage:
    """Its C interface, with Debian's settings. Without `learns`, only its trigram predicts."""

    def __init__(self, root, database, folder, learns):
        settings = (root / "etc/presage.xml").read_text()
        changes = {"REPEAT_SUGGESTIONS": "yes"}  # `typing` drops the repeats
        if not learns:
            changes |= {"PREDICTORS": "DefaultSmoothedNgramPredictor", "ONLINE_LEARNING": "no"}
        for name, value in changes.items():
            settings = re.sub(f"<{name}>.*</", f"<{name}>{value}</", settings)
        settings = settings.replace("/usr/share/presage/database_en.db", str(database))
        settings = settings.replace("${HOME}/.presage", str(folder))
        (folder / "presage.xml").write_text(settings.replace("/usr/share", f"{root}/usr/share"))
        self.library, self.handle = ctypes.CDLL("libpresage.so.1"), ctypes.c_void_p()
        self.earlier, self.past, nothing = "", None, ctypes.create_string_buffer(1)
        self.streams = (
            GET_TEXT(lambda _: ctypes.addressof(self.past)),
            GET_TEXT(lambda _: ctypes.addressof(nothing)),
        )
        self.past, path = nothing, bytes(folder / "presage.xml")
        arguments = self.streams[0], None, self.streams[1], None, path, ctypes.byref(self.handle)
        assert not self.library.presage_new_with_config(*arguments)

    def offers(self, typed, k):
        self.past = ctypes.create_string_buffer((self.earlier + typed).encode())
        self.library.presage_config_set(self.handle, b"Presage.Selector.SUGGESTIONS", b"%d" % k)
        found = ctypes.POINTER(ctypes.c_char_p)()
        assert not self.library.presage_predict(self.handle, ctypes.byref(found))
        words = [word.decode() for word in islice(iter(iter(found).__next__, None), k)]
        self.library.presage_free_string_array(found)
        return words

    def finish(self, sentence):
        self.earlier = f"{self.earlier}{sentence} "[-1000:]


def build_trigram(root, text, database):
    for order in "123":
        options = ["-n", order, "-l", "-f", "sqlite", "-a", "-o", database, text]
        subprocess.run([root / "usr/bin/text2ngram", *options], check=True, capture_output=True)
    return database


class Ours:
    def __init__(self, path, learns):
        self.model, self.learns = nextword.load(path), learns
        self.model = nextword.personalize(self.model) if learns else self.model
        self.offers("a", K)  # loads the kernels

    def offers(self, typed, k):
        return [completion.text for completion in complete(self.model, typed, k)[1]]

    def finish(self, sentence):
        if self.learns:
            self.model.learn(sentence)


def typing(predictor, sentences):
    """Return top-1, top-3, keys saved and the processor's milliseconds for a key.

    A word that was passed over is not offered again at that place, which is Presage's default.
    """
    words = firsts = tops = keys = saved = calls = 0
    start = time.process_time()
    for sentence in sentences:
        for match in WORD.finditer(sentence):
            word, seen = match[0].lower(), set()
            words, keys = words + 1, keys + len(word) + 1
            for letters in range(len(word)):
                found = predictor.offers(sentence[: match.start() + letters], K + len(seen))
                shown = [*dict.fromkeys(w.lower() for w in found if w.lower() not in seen)][:K]
                calls, seen = calls + 1, seen | {*shown}
                if word in shown:
                    firsts += not letters and word == shown[0]
                    tops, saved = tops + (not letters), saved + len(word) - letters
                    break
        predictor.finish(sentence)
    return firsts / words, tops / words, saved / keys, 1e3 * (time.process_time() - start) / calls


def report(name, path, predictor, sentences):
    files = [path] if path.is_file() else filter(Path.is_file, path.rglob("*"))
    size = sum(file.stat().st_size for file in files)
    first, top, saved, milliseconds = typing(predictor, sentences)
    figures = f"{first:.1%} | {top:.1%} | {saved:.1%} | {milliseconds:.2f} ms"
    print(f"| {name} | {size / 1e6:.2f} MB | {figures} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("models", type=Path, nargs="*")
    parser.add_argument("--presage", type=Path, help="where Debian's presage is installed, as /")
    parser.add_argument("--sentences", type=int, default=250, help="of TEST, from its start")
    parser.add_argument("--learn", action="store_true", help="learn from the text as it is typed")
    args = parser.parse_args()
    sentences = args.test.read_text(encoding="utf-8").splitlines()[: args.sentences]
    print(f"{sum(len(WORD.findall(sentence)) for sentence in sentences):,} words\n")
    print("| Model | Size | Top 1 | Top 3 | Keys saved | For a key |\n" + "| --- " * 6 + "|")
    for path in args.models:
        report(path.name, path, Ours(path, args.learn), sentences)
    if args.presage:
        root, database = args.presage.resolve(), args.train.resolve().with_suffix(".presage.db")
        with tempfile.TemporaryDirectory(dir=database.parent) as folder:
            os.environ["HOME"] = folder  # so that Presage neither reads nor writes the user's own
            if not database.exists():
                build_trigram(root, args.train, Path(folder, "trigram.db")).rename(database)
            presage = Presage(root, database, Path(folder), args.learn)
            report("Presage", database, presage, sentences)


if __name__ == "__main__":
    main()
