"""Writes a model as an ARPA file, in the one strict layout that every reader accepts."""

from typing import Any

from nextword.errors import UserError
from nextword.executor import map_in_order, usable_cores
from nextword.jit.byte_ops import Bytes
from nextword.ngram.arpa.formatting import LineFormatter
from nextword.ngram.tokenizer_file import create_model_file
from nextword.ngram.tree.flat_ngrams import listed, ngram_counts
from nextword.ngram.tree.model import NgramModel
from nextword.progress import note
from nextword.storage.compression import compressor
from nextword.storage.folder import Folder, PathLike
from nextword.storage.large_file import Filling


def require_arpa_form(model: NgramModel, purpose: str) -> None:
    if not model.traits.has_arpa_form:
        raise UserError(
            f"A model with {model.traits.smoothing} smoothing has no exact ARPA form (a table of "
            f"probabilities and back-off weights), so it cannot be {purpose}; "
            "build it with kneser-ney, witten-bell or katz."
        )


def write_arpa(model: NgramModel, out: PathLike, *, workers: int | None = None) -> list[int]:
    """Write `out`, compressed as its ending says, and the tokenizer's file beside it.

    Returns the number of n-grams of each order. The text does not depend on the model's shards.
    """
    require_arpa_form(model, "written as ARPA")
    file, counts = Folder.at(out), ngram_counts(model)
    compress = compressor(file.uri)
    if file.uri.lower().endswith((".arpa", ".lm")):  # a line has at least a number and its words
        file.require_space(sum(count * (2 * order + 8) for order, count in enumerate(counts, 1)))
    header = "".join(f"ngram {order}={count}\n" for order, count in enumerate(counts, 1))
    parts = [(1, 0), *((n, s) for n in range(2, len(counts) + 1) for s in range(model.shards))]
    formatter = LineFormatter(model.vocabulary, model.order)

    def format_part(part: tuple[int, int]) -> tuple[int, list[tuple[Bytes, Any]]]:
        order, shard = part
        records, logprobs, backoffs = listed(model, order, shard)
        if order == 1:
            logprobs[model.vocabulary.bos_id] = model.bos_logprob
        blocks = formatter.blocks(records, logprobs, backoffs if order < len(counts) else None)
        return len(logprobs), [(block, compress(block)) for block in blocks]

    with (
        create_model_file(file, model.codec.tokenizer, model.vocabulary.fingerprint) as stream,
        Filling(file, stream, sum(counts)) as progress,
    ):
        stream.write(compress(f"\\data\\\n{header}".encode()))
        texts = map_in_order(format_part, parts, workers or usable_cores())
        for (order, shard), (ngrams, blocks) in zip(parts, texts, strict=True):
            if not shard:
                stream.write(compress(f"\n\\{order}-grams:\n".encode()))
            for block, compressed in blocks:
                stream.write(compressed)
                formatter.reuse(block)
            progress.advance(ngrams)
        stream.write(compress(b"\n\\end\\\n"))
    if len(counts) == 1:
        note(f"{out} has only 1-grams, and KenLM loads no model of order 1.")
    return counts
