"""`convert`: hands a model or count tables to the writer that the output's ending names."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from nextword.errors import UserError
from nextword.executor import Executor
from nextword.loading import load
from nextword.ngram import toolkit
from nextword.ngram.arpa import is_arpa_source, refuse_foreign_ending
from nextword.ngram.binary import is_model_file
from nextword.ngram.model import MarkovModel
from nextword.progress import note
from nextword.storage.compression import uncompressed_name
from nextword.storage.folder import Folder, PathLike
from nextword_cli import quantizing
from nextword_serving.settings import OnnxSettings


class Conversion(NamedTuple):
    source: PathLike
    out: str
    quantize: bool
    tokenizer: str | None
    onnx: OnnxSettings | None
    executor: Executor | None
    nemo: bool = False


def convert(
    source: PathLike,
    out: PathLike,
    *,
    quantize: bool = False,
    nemo: bool = False,
    tokenizer: str | None = None,
    onnx: OnnxSettings | None = None,
    executor: Executor | None = None,
) -> toolkit.Written:
    """Write ARPA, a KenLM file, ONNX, a count file or a folder, by the ending of `out`.

    `tokenizer` is for a source that is a file.
    """
    out = os.fspath(out)
    plain = uncompressed_name(out)
    known = EXPORT_FORMATS.get(os.path.splitext(plain)[1].lower())
    write = known.write if known and (known.may_compress or plain == out) else _write_model
    if onnx is not None and write is not _write_onnx:
        raise UserError("--form, --sos-id and --eos-id apply to ONNX; end OUT in .onnx.")
    if nemo and write is not _write_model:
        raise UserError("--nemo applies to n-gram models; end OUT in .arpa or .bin.")
    return write(Conversion(source, out, quantize, tokenizer, onnx, executor, nemo))


def _write_model(asked: Conversion) -> toolkit.Written:
    """Write ARPA, a KenLM file or a folder. Another tool's file ending is refused."""
    source, out, quantize, tokenizer, _, executor, nemo = asked
    if (kind := toolkit.kind_of(source)) == "counts":
        raise UserError(
            f"{os.fspath(source)} holds counts; end OUT in .txt or .parquet, or estimate a model "
            "from them with `nextword ngram`."
        )
    # An exact n-gram model is not loaded, so that a cluster can read it where it lies.
    if quantize and not (is_model_file(out) or is_arpa_source(source) or kind == "ngram" or nemo):
        refuse_foreign_ending(out)
        source, tokenizer = load(source, tokenizer, executor=executor), None
        if not isinstance(source, MarkovModel):
            return toolkit.summary(quantizing.quantize(source, Folder.at(out), executor))
    return toolkit.convert(
        source, out, quantize=quantize, nemo=nemo, tokenizer=tokenizer, executor=executor
    )


def _write_onnx(asked: Conversion) -> toolkit.Written:
    from nextword_serving.onnx_export import export_onnx

    settings = asked.onnx or OnnxSettings()
    settings = replace(settings, quantize=asked.quantize or settings.quantize)
    exported = export_onnx(load(asked.source, asked.tokenizer), asked.out, settings)
    note(f"A token's score in onnxruntime is off by {exported.error_nats:.2g} nats on average.")
    return toolkit.Written([], exported.size)


def _write_counts(asked: Conversion) -> toolkit.Written:
    from nextword.ngram.count_export import write_counts

    source, out = os.fspath(asked.source), asked.out
    if is_arpa_source(source):
        raise UserError(
            f"{source} is a file, with no counts in tables; give a folder that `nextword count` "
            "made from a dataset or a count file. For ARPA, end OUT in .arpa."
        )
    if asked.quantize or asked.tokenizer:
        raise UserError("--quantize and --tokenizer apply to models; leave them out for counts.")
    write_counts(source, out)
    return toolkit.Written([], Folder.at(out).info().size)


class ExportFormat(NamedTuple):
    write: Callable[[Conversion], toolkit.Written]
    may_compress: bool = False


EXPORT_FORMATS = {  # by ending; any other name is an ARPA file, a KenLM file or a model folder
    ".onnx": ExportFormat(_write_onnx),
    ".parquet": ExportFormat(_write_counts),
    ".txt": ExportFormat(_write_counts, may_compress=True),
    ".counts": ExportFormat(_write_counts, may_compress=True),
}
