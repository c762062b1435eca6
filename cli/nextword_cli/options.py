"""The arguments that several commands share, and the functions that read them.

Importing this module loads no large library, so `--help` is quick.
"""

from argparse import Namespace
from collections.abc import Collection
from typing import TYPE_CHECKING

from nextword.errors import UserError
from nextword.ngram.settings import NgramSettings
from nextword.settings import field_names
from nextword.text.settings import ReadSettings
from nextword_cli.flags import Argument, Given, argument, epilog, flags_for, read_settings, switch
from nextword_pipelines.prepare import PrepareSettings

if TYPE_CHECKING:
    from nextword.executor import Executor

VOCABULARY_LIMITS = ("vocab_size", "vocab_min_count")
_SPLIT_FIELDS = ("valid", "test", "hold_out")
_MODEL_HELP = "a folder, an ARPA or KenLM file, models:/NAME@ALIAS or models:/NAME/VERSION"


def out(metavar: str, help: str = "a folder, local or in an object store") -> Argument:
    return argument("--out", metavar, help, required=True)


CORPUS = argument("corpus", "CORPUS", "files, folders, globs, object-store URLs, or -", nargs="+")
MODEL = argument("model", "MODEL", _MODEL_HELP)
MODELS = argument("model", "MODEL", _MODEL_HELP, nargs="+")
ARPA_TOKENIZER = argument(
    "--tokenizer",
    "T",
    "the tokenizer of an ARPA or KenLM file (default: that of its side file, or whitespace)",
)
HELD_OUT_TEXT = argument("--text", "FILE", "held-out text, or -", required=True)
NGRAM_OUT = out(
    "MODEL",
    "a folder; FILE.arpa or FILE.lm, which may add .gz, .bz2, .xz or .zst; or KenLM's FILE.bin, "
    "FILE.binary or FILE.klm",
)
JSON = switch("--json", "print one JSON object per result")
PROMOTE = switch("--promote", "make the new version the champion if it is better")
WORKERS = argument("--workers", "N", "tasks at a time (default: the usable cores)", type=int)
BEAM: tuple[Argument, ...] = (
    WORKERS,
    epilog("Options after -- go to Beam as pipeline options."),
    lambda parser: parser.set_defaults(beam_options=[]),
)
READING = flags_for(ReadSettings, title="reading text")
PREPARING = (
    READING,
    flags_for(
        PrepareSettings, title="preparing text", skip=[*field_names(ReadSettings), *_SPLIT_FIELDS]
    ),
)
SPLITS = flags_for(PrepareSettings, title="splits", only=_SPLIT_FIELDS)


def numbers(name: str, text: str | None) -> tuple[float, ...] | None:
    try:
        return None if text is None else tuple(map(float, text.split(",")))
    except ValueError:
        raise UserError(f"{name}={text}; give numbers such as 0.7,0.3.") from None


def read_ngram(args: Given, skip: Collection[str] = ()) -> NgramSettings:
    settings = read_settings(args, NgramSettings, skip)
    if "delta" in args and settings.smoothing != "add-delta":
        raise UserError(
            "--delta belongs to add-delta; give --smoothing add-delta, or leave it out."
        )
    return settings


def read_beam(args: Namespace) -> "Executor":
    from nextword_cli.startup import load_beam
    from nextword_pipelines.runner import BeamExecutor

    executor = BeamExecutor(args.workers, args.beam_options)
    if executor.is_embedded:
        load_beam()
    return executor
