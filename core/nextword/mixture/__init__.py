"""Stores a mixture of models, with weights that are given or are tuned on a text."""

import json
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.mixture.members import note_case_mismatch, shared_codec
from nextword.mixture.model import MixtureModel, member_folder
from nextword.mixture.weights import checked_weights, tune_weights
from nextword.model import LanguageModel
from nextword.query.mismatch import MismatchWatch
from nextword.query.sentences import sentences_of
from nextword.query.token_scorer import Text, TokenScorer, sentence_batches
from nextword.query_settings import Context
from nextword.safety.blocking import NOTHING, BlockList
from nextword.storage.folder import PathLike
from nextword.storage.lineage import Origins
from nextword.storage.manifest import LINEAGE, MANIFEST
from nextword.storage.output import Output

KIND = "mixture"


def tuned_weights(
    models: Sequence[LanguageModel], text: Text, context: Context = "sentence"
) -> NDArray[np.float64]:
    """Return the weights that maximise the mixture's likelihood of `text`."""
    codec = shared_codec(models)
    scorers = [TokenScorer(MixtureModel([model], [1], codec), context) for model in models]
    watch = MismatchWatch(codec, all(model.tokenizer_is_assumed for model in models))
    batches = []
    for lines in sentence_batches(text):
        watch.see(lines)
        sentences = sentences_of(codec.tokenizer, lines)
        batches.append([scorer(sentences)[1] for scorer in scorers])
    return tune_weights(np.concatenate(batches, axis=1))


def mix(
    models: Sequence[LanguageModel],
    out: PathLike,
    *,
    weights: Sequence[float] | None = None,
    tune: Text | None = None,
    context: Context = "sentence",
    blocked: BlockList = NOTHING,
) -> MixtureModel:
    """Store a mixture with a copy of each model, under `weights` or weights tuned on a text."""
    members = [model.stored for model in models if model.stored]
    if len(members) < len(models):
        raise UserError("Only stored models can be mixed into a folder; save each one first.")
    if not all(model.is_distribution for model in models):
        raise UserError(
            "A model whose scores are not probabilities (stupid back-off) cannot be mixed; "
            "build it with another smoothing."
        )
    codec = shared_codec(models)
    note_case_mismatch(models)
    if tune is not None and weights is None:
        shares = tuned_weights(models, tune, context)
    elif tune is None and weights is not None:
        shares = checked_weights(weights, len(models))
    else:
        raise UserError("Give either weights or a text to tune them on.")
    inputs = {"members": [member.content_fingerprint for member in members]}
    inputs |= {"blocked": [blocked.fingerprint]} if blocked else {}
    origins = Origins({"member": members})
    with Output(out, KIND, {"weights": shares.tolist()}, inputs, origins=origins) as output:
        if output.finished:
            return MixtureModel.open(output.finished.on_disk())
        files = codec.save(output.data) | blocked.write(output.data)
        # A model is known by its files, so those must differ where only the weights do.
        files["weights.json"] = output.data.write_bytes(
            "weights.json", json.dumps(shares.tolist()).encode()
        )
        for index, member in enumerate(members):
            name = member_folder(index)
            copy = member.copy_to(output.data / name)
            copy.root.delete(LINEAGE)  # the mixture's own lineage includes it
            subfolder = copy.data.uri.removeprefix(f"{output.data}/")
            files |= {f"{subfolder}/{file}": entry for file, entry in member.manifest.files.items()}
            files[f"{name}/{MANIFEST}"] = copy.root.entry(MANIFEST)
        info = {"members": [member.manifest.kind for member in members]}
        return MixtureModel.open(output.commit(files, info).on_disk())
