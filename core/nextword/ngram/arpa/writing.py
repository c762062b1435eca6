"""Writes a model as an ARPA file, in the one strict layout that every reader accepts."""

from contextlib import closing
from functools import partial
from typing import Any

from nextword.errors import UserError
from nextword.executor import Executor, map_in_order
from nextword.jit.byte_ops import Bytes
from nextword.ngram.arpa.formatting import END, LineFormatter, heading, preamble
from nextword.ngram.arpa.parts import PHASES, is_pattern, side_files, write_parts
from nextword.ngram.exported_file import create_model_file
from nextword.ngram.tree.flat_ngrams import listed, ngram_counts
from nextword.ngram.tree.model import NgramModel
from nextword.ngram.tree.unopened import UnopenedModel
from nextword.progress import note
from nextword.storage.compression import compressor
from nextword.storage.folder import Folder, PathLike
from nextword.storage.large_file import Filling, refuse_folder, work_folder
from nextword.storage.manifest import Stored
from nextword.storage.staging import begin_flush


def require_arpa_form(model: NgramModel | UnopenedModel, purpose: str) -> None:
    if not model.traits.has_arpa_form:
        raise UserError(
            f"A model with {model.traits.smoothing} smoothing has no exact ARPA form (a table of "
            f"probabilities and back-off weights), so it cannot be {purpose}; "
            "build it with kneser-ney, witten-bell or katz."
        )


def export_arpa(stored: Stored, out: PathLike, executor: Executor) -> tuple[list[int], int]:
    """Write an exact model to `out`, compressed as its ending says, with its tokenizer's file.

    Returns the numbers of n-grams by order, and of bytes. The text does not depend on the shards.
    """
    file, unopened = Folder.at(out), UnopenedModel(stored)
    require_arpa_form(unopened, "written as ARPA")
    refuse_folder(file)
    if file.uri.lower().endswith((".arpa", ".lm")):  # a line has at least a number and its words
        stated = enumerate(unopened.facts["ngrams"], 1)
        file.require_space(sum(count * (2 * order + 8) for order, count in stated))
    if executor.is_embedded and not is_pattern(file):
        counts, size = _write_whole(stored, file, executor.workers), file.info().size
    else:
        if not is_pattern(file):
            note(f"One worker will join the whole text of {out}. To keep it in parts, put * in it.")
        job = partial(write_parts, unopened, file, work := work_folder(file, "text"))
        facts = executor.run(job, work, work, PHASES).manifest.info
        counts, size = facts["ngrams"], facts["size"]
        work.delete()
    if len(counts) == 1:
        note(f"{out} has only 1-grams, and KenLM loads no model of order 1.")
    return counts, size


def _write_whole(stored: Stored, file: Folder, workers: int) -> list[int]:
    """Read the back-offs from the mapped model, which spares the scratch files of `write_parts`."""
    model = NgramModel(stored.on_disk())
    counts, compress = ngram_counts(model), compressor(file.uri)
    parts = [(1, 0), *((n, s) for n in range(2, len(counts) + 1) for s in range(model.shards))]
    formatter = LineFormatter(model.vocabulary, model.order)

    def format_part(number: int) -> tuple[int, list[Any], list[Bytes]]:
        """Return a part's number of n-grams, its bytes, and the blocks to reuse after them."""
        order, shard = parts[number]
        records, logprobs, backoffs = listed(model, order, shard)
        if order == 1:
            logprobs[model.vocabulary.bos_id] = model.bos_logprob
        blocks = list(
            formatter.blocks(records, logprobs, backoffs if order < len(counts) else None)
        )
        start = [] if shard else [heading(order) if number else preamble(counts) + heading(1)]
        texts = [*start, *blocks, *[END] * (number == len(parts) - 1)]
        return len(logprobs), list(map(compress, texts)), blocks

    with (
        create_model_file(file, side_files(model.stored, model.codec, counts)) as stream,
        Filling(file, stream, sum(counts)) as progress,
        closing(map_in_order(format_part, range(len(parts)), workers)) as formatted,
    ):
        for ngrams, texts, blocks in formatted:
            for text in texts:
                stream.write(text)
            for block in blocks:
                formatter.reuse(block)
            if file.is_local:
                begin_flush(stream.path)
            progress.advance(ngrams)
    return counts
