"""`convert --quantize` for a neural model or a mixture, whose members are quantised in turn."""

from contextlib import suppress

from nextword import mixture
from nextword.errors import UserError
from nextword.executor import Executor
from nextword.kinds import open_model
from nextword.mixture.model import MixtureModel
from nextword.model import LanguageModel
from nextword.neural import int8
from nextword.ngram import toolkit
from nextword.ngram.quantized.model import KIND as QUANTIZED_NGRAM
from nextword.progress import note
from nextword.storage.claims import check_claimable
from nextword.storage.folder import Folder
from nextword.storage.manifest import Stored, open_stored
from nextword.storage.temporary import temporary


def quantize(model: LanguageModel, out: Folder, executor: Executor | None) -> Stored:
    """Write the model's 8-bit form, or a copy if it is in that form already."""
    if (stored := model.stored) is None:
        raise UserError("This model is only in memory, so it cannot be quantised; save it first.")
    if isinstance(model, MixtureModel):
        check_claimable(out, mixture.KIND)
        members = [_member(member, executor) for member in model.models]
        if members != model.models and _holds(out, stored):
            raise UserError(
                f"{out} holds this mixture, whose exact values would be lost; name another folder."
            )
        mixture.mix(members, out.uri, weights=model.weights.tolist(), blocked=model.blocked)
    elif stored.manifest.kind == "neural":
        from nextword.neural.int8.build import quantize_network

        quantize_network(stored, out)
    else:
        is_exact = stored.manifest.kind != int8.KIND
        toolkit.convert(model, out.uri, quantize=is_exact, executor=executor)
    return open_stored(out)


def _holds(folder: Folder, stored: Stored) -> bool:
    with suppress(UserError):
        return open_stored(folder).content_fingerprint == stored.content_fingerprint
    return False


def _member(model: LanguageModel, executor: Executor | None) -> LanguageModel:
    """Return the member in 8 bits, in a temporary folder, or itself if it has no smaller form."""
    assert model.stored
    if (kind := model.stored.manifest.kind) in (int8.KIND, QUANTIZED_NGRAM):
        return model
    if kind not in ("neural", mixture.KIND) and not toolkit.is_backoff_table(model):
        note("A member of the mixture has no quantised form, so it is kept as it is.")
        return model
    stored = temporary(lambda folder: quantize(model, folder, executor))
    smaller = open_model(stored.root)
    smaller.stored = stored  # The temporary folder lasts as long as this object.
    return smaller
