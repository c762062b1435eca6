"""NeMo's token coding: a subword model whose tokens are the characters `chr(id + 100)`."""

from functools import partial

import numpy as np

from nextword.errors import UserError
from nextword.ngram.tree import flat_ngrams, layout
from nextword.ngram.tree.model import NgramModel
from nextword.storage.folder import Folder
from nextword.storage.manifest import Stored
from nextword.storage.output import Output
from nextword.storage.temporary import temporary
from nextword.text.codec import Codec
from nextword.text.tokenizers import Tokenizer
from nextword.text.vocabulary import BOS, EOS, UNK, Vocabulary
from nextword.text.vocabulary.word_table import ABSENT

_OFFSET, _FIRST_SURROGATE = 100, 0xD800


def in_nemo_coding(model: NgramModel) -> NgramModel:
    """Return a temporary copy of the model, with each piece spelled as its id's character.

    The tokenizer's unknown piece is coded like any other, because NeMo allows `<unk>` only as a
    1-gram. That 1-gram is added, and scores the pieces that a capped vocabulary lacks.
    """
    codec = Codec(Tokenizer("whitespace"), _coded(model.codec))
    return NgramModel(temporary(partial(_respelled, model, codec)))


def _coded(codec: Codec) -> Vocabulary:
    tokenizer, words = codec.tokenizer, codec.vocabulary
    if not tokenizer.is_subword:
        raise UserError(
            f"NeMo's coding is of subword ids, and this model's tokenizer is {tokenizer}; build it "
            "with --tokenizer and the recogniser's own tokenizer.model. For a recogniser of "
            "characters, NeMo takes a model of words as it is."
        )
    pieces = tokenizer.subwords.vocabulary()
    ids = pieces.lookup(words.words, ABSENT)
    ids[words.unk_id] = pieces.unk_id
    if (ids == ABSENT).any():
        word = words[int(np.argmax(ids == ABSENT))]
        raise UserError(f"The model's token {word!r} has no id in its tokenizer; give its own.")
    if ids.max() + _OFFSET >= _FIRST_SURROGATE:
        raise UserError(
            f"NeMo's coding has no character for ids from {_FIRST_SURROGATE - _OFFSET:,}, and the "
            f"tokenizer has {len(pieces):,} pieces; use a smaller one."
        )
    coded = [chr(each + _OFFSET) for each in ids.tolist()]
    coded[words.bos_id], coded[words.eos_id] = BOS, EOS
    return Vocabulary.from_words([*coded, UNK], UNK)


def _respelled(model: NgramModel, codec: Codec, out: Folder) -> Stored:
    stored = model.stored
    with Output(out, layout.KIND, {"coding": "nemo"}, {"of": stored.content_fingerprint}) as output:
        unigrams = np.append(model.unigrams, model.unigrams[model.vocabulary.unk_id])
        shards: list[layout.WrittenShard] = [
            {"file": output.data.write_bytes(name, stored.data.read_buffer(name)), "ngrams": sizes}
            for shard, sizes in enumerate(model.tree.sizes.T.tolist())
            for name in [layout.shard_name(shard)]
        ]
        files = codec.save(output.data)
        info = flat_ngrams.inherited(model) | layout.described(codec)
        return layout.commit_model(
            output, files, unigrams, model.bounds, shards, model.traits, info
        )
