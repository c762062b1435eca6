"""Stores the weights that a stock trainer has trained as an ordinary neural model."""

import torch

from nextword.errors import UserError
from nextword.loading import load
from nextword.model import LanguageModel
from nextword.neural.model import blank_network, save_network
from nextword.settings import PathLike, to_dict
from nextword.storage.output import Output
from nextword_training.distributed.group import Ranks
from nextword_training.job import KIND, Job
from nextword_training.logs.report import perplexity
from nextword_training.loop.averaging import Weights
from nextword_training.loop.checkpoint import checksum
from nextword_training.loop.validation import Validation
from nextword_training.recipes.settings import Recipe


def save_model(
    job: Job,
    recipe: Recipe,
    weights: Weights,
    progress: tuple[int, float, float | None],
    out: PathLike,
) -> LanguageModel:
    """`progress` is the steps, the epochs, and these weights' validation loss if it is known."""
    (steps, epochs, loss), corpus = progress, job.corpus
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise UserError("The weights are no longer finite; lower the rate, or clip the gradient.")
    network = blank_network(recipe, corpus.words.codec)
    network.take_weights(weights)
    if recipe.calibrate and corpus.has("valid"):
        validation = Validation(network, recipe, corpus.stream("valid"), Ranks(torch.device("cpu")))
        loss = validation.calibrate(validation.loss())
    settings = to_dict(recipe) | {"seed": job.settings.seed}
    inputs = job.inputs | {"trained weights": checksum(network.weights())}
    with Output(out, KIND, settings, inputs, origins=job.origins) as output:
        if not output.finished:
            info = job.facts(network, recipe, steps, epochs, loss and perplexity(loss))
            files = save_network(network, corpus.words.codec, output.data)
            files |= corpus.support(epochs, job.origins, output.data)
            output.commit(files, info, recipe.format_version)
            output.root.delete("log")  # of an earlier model that `train` made here
    return load(out)
