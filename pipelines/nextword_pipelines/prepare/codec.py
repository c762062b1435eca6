"""Makes the tokenizer and the vocabulary that the settings ask for."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from nextword.errors import UserError
from nextword.settings import to_dict
from nextword.storage.folder import Folder
from nextword.storage.manifest import MANIFEST, open_stored
from nextword.text.codec import Codec
from nextword.text.reading import plain_lines
from nextword.text.reading.word_lists import read_vocabulary
from nextword.text.tokenizers import Tokenizer, make_tokenizer
from nextword.text.vocabulary import Vocabulary
from nextword_pipelines.prepare.codec_settings import TOKENIZER_SETTINGS, CodecSettings
from nextword_pipelines.prepare.settings import PrepareSettings
from nextword_pipelines.prepare.spelling_files import read_alphabet, read_replacements

if TYPE_CHECKING:
    from nextword.ngram.counting.inputs import Input


def own_ids(tokenizer: Tokenizer) -> Vocabulary | None:
    return tokenizer.subwords.vocabulary() if tokenizer.is_subword and tokenizer.model else None


def _options(settings: CodecSettings) -> dict[str, Any]:
    """Return the fields of `Tokenizer` that the settings give."""
    switches = ("lowercase", "uppercase", "nfkc", "split_sentences")
    options = {name: getattr(settings, name) for name in switches}
    if settings.replacements:
        options["replacements"] = read_replacements(settings.replacements, settings.encoding)
    if settings.alphabet:
        options["alphabet"] = alphabet = read_alphabet(settings.alphabet, settings.encoding)
        letters = alphabet.replace("ß", "")  # which upper-case German may keep
        for case, is_in_case in (("lower", letters.islower()), ("upper", letters.isupper())):
            if is_in_case and options[other := "uppercase" if case == "lower" else "lowercase"]:
                raise UserError(f"{settings.alphabet} is in {case} case; leave out --{other}.")
            options[f"{case}case"] |= is_in_case
    return options


def _user_dictionary(tokenizer: Tokenizer, entries: Iterable[str]) -> bytes:
    """Spell each word as the text will be. Its frequency and part of speech stay as they are."""
    if not (tokenizer.uppercase or tokenizer.alphabet or tokenizer.replacements):
        return tokenizer.normalize("\n".join(entries)).encode()
    fields = (entry.partition(" ") for entry in entries)
    return "\n".join(f"{tokenizer.normalize(word)} {rest}" for word, _, rest in fields).encode()


def supplied_codec(settings: CodecSettings) -> tuple[Tokenizer, Vocabulary | None]:
    """A tokenizer that is yet to be trained has no model."""
    if settings.like:
        codec = _codec_of(str(settings.like))
        splits = codec.tokenizer.split_sentences or settings.split_sentences
        return replace(codec.tokenizer, split_sentences=splits), codec.vocabulary
    name = settings.tokenizer or "word"
    tokenizer = make_tokenizer(name, may_train=True, **_options(settings))
    if settings.user_dictionary:
        lines = plain_lines(settings.user_dictionary, settings.encoding)
        # jieba would take a tab or a second space for part of the word.
        entries = (" ".join(line.split()) for line in lines)
        tokenizer = replace(tokenizer, model=_user_dictionary(tokenizer, entries))
    if not settings.vocabulary:
        return tokenizer, own_ids(tokenizer)
    if tokenizer.is_subword:
        raise UserError(f"The tokenizer {name} has its own vocabulary; leave out --vocabulary.")
    return tokenizer, read_vocabulary(settings.vocabulary, tokenizer, settings.encoding)


def _codec_of(model: str) -> Codec:
    if not model.startswith("models:/") and Folder.at(model).exists(MANIFEST):
        stored = open_stored(model)
        if Codec.is_among(stored.manifest.files):
            return Codec.load(stored.verify().data)
    from nextword.loading import load

    return load(model).codec


def tokenizer_settings(tokenizer: Tokenizer) -> dict[str, Any]:
    """Return the settings that describe a tokenizer, as a manifest records them."""
    return {
        "tokenizer": tokenizer.versioned_name,
        "lowercase": tokenizer.lowercase,
        "uppercase": tokenizer.uppercase,
        "nfkc": tokenizer.nfkc,
        "alphabet": tokenizer.alphabet or None,
        "replacements": len(tokenizer.replacements) or None,
    }


def count_file_tokenizer(reading: CodecSettings) -> Tokenizer:
    return make_tokenizer(reading.tokenizer or "whitespace", **_options(reading))


def refuse_unused(reading: PrepareSettings, inputs: "Sequence[Input]") -> None:
    """With no text to read, an option for text may only repeat what the inputs already are."""
    defaults = to_dict(PrepareSettings())
    for name, value in to_dict(reading).items():
        for given in inputs if value != defaults[name] else ():
            if name == "tokenizer":
                is_met = make_tokenizer(value, may_train=True).name == given.tokenizer.name
            elif name in (*TOKENIZER_SETTINGS, "split_sentences"):
                is_met = getattr(given.tokenizer, name) == _options(reading)[name]
            else:
                is_met = name == "encoding" and bool(given.files)
            if not is_met:
                raise UserError(
                    f"--{name.replace('_', '-')} applies to text, and {given.name} is tokenised "
                    f"already ({given.tokenizer}); leave the option out, or start from the text."
                )
