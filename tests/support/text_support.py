"""Files of lines, and a speech recogniser's subword model."""

import io
from pathlib import Path

import sentencepiece


def write(name, lines):
    Path(name).parent.mkdir(exist_ok=True, parents=True)
    Path(name).write_text("".join(f"{line}\n" for line in lines))
    return str(name)


def icefall_pieces(lines, size=40, **options):
    """As icefall trains them: blank is 0, one id both starts and ends, and there is no <s>."""
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=(model := io.BytesIO()),
        model_type="bpe",
        vocab_size=size,
        user_defined_symbols=["<blk>", "<sos/eos>"],
        unk_id=2,
        bos_id=-1,
        eos_id=-1,
        minloglevel=2,
        **options,
    )
    return model.getvalue()
