"""`mix`: one back-off table where the members allow it, and else a mixture of the whole models."""

from collections.abc import Sequence

from nextword import mixture
from nextword.errors import UserError
from nextword.executor import Executor, ThreadExecutor
from nextword.loading import load
from nextword.mixture.members import shared_codec
from nextword.ngram import toolkit
from nextword.ngram.arpa import refuse_foreign_ending
from nextword.ngram.binary import is_model_file
from nextword.progress import note
from nextword.query.token_scorer import Text
from nextword.query_settings import Context
from nextword.storage.folder import PathLike


def mix(
    sources: Sequence[PathLike],
    out: PathLike,
    *,
    weights: Sequence[float] | None = None,
    tune: Text | None = None,
    context: Context = "sentence",
    exact: bool = False,
    is_for_file: bool = False,
    executor: Executor | None = None,
) -> toolkit.Written:
    """Interpolate models of any families, by `weights` or by those that suit the text `tune`.

    `exact` keeps n-gram models apart too. `context` is how a neural member reads `tune`.
    `is_for_file` says that the folder `out` will be converted to ARPA or a KenLM file.
    """
    is_for_file = is_for_file or is_model_file(out)
    if exact and is_for_file:
        raise UserError("An exact mixture has no ARPA form; give --out a folder, or drop --exact.")
    refuse_foreign_ending(out)
    toolkit.check_mixing(len(sources), weights, tune)
    executor = executor or ThreadExecutor()
    models = [load(source, executor=executor) for source in sources]
    for name, model in zip(sources, models, strict=True):
        if model.tokenizer_is_assumed:
            tokenizer = shared_codec(models).tokenizer
            if tokenizer != model.codec.tokenizer:
                note(f"{name} names no tokenizer, so the mixture takes the others' ({tokenizer}).")
    if is_for_file or (not exact and all(map(toolkit.is_backoff_table, models))):
        written = toolkit.mix(models, out, weights=weights, tune=tune, executor=executor)
        note("The mixture is exact for listed n-grams, and approximate where it backs off.")
        return written
    mixed = mixture.mix(models, out, weights=weights, tune=tune, context=context)
    assert mixed.stored
    return toolkit.summary(mixed.stored)._replace(weights=mixed.weights.tolist())
