"""A request to train, checked and resolved against the datasets and the hardware."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from nextword.errors import UserError
from nextword.neural.config import SHAPE_KEYS
from nextword.neural.devices import fit_threads_to_quota
from nextword.neural.model import NeuralModel, blank_network
from nextword.neural.network import Network
from nextword.ngram.arpa import is_arpa_source
from nextword.registry.names import resolve
from nextword.settings import to_dict
from nextword.storage.decontaminate import LeftOut
from nextword.storage.lineage import Origins
from nextword.storage.manifest import open_stored
from nextword_training import hardware
from nextword_training.corpus import Corpus, Datasets, open_datasets
from nextword_training.distributed.group import Ranks
from nextword_training.recipes import defaults
from nextword_training.recipes.initialisation import inherit, initialise
from nextword_training.recipes.named import as_request, requested_values
from nextword_training.recipes.settings import Recipe
from nextword_training.settings import TrainSettings

KIND = "neural"


def open_parent(settings: TrainSettings) -> NeuralModel:
    """The model that `settings.init` names, provided that the other settings agree with it."""
    address = str(settings.init)
    stored = None
    if not is_arpa_source(address):
        stored = open_stored(resolve(address) if address.startswith("models:") else address)
    if not stored or stored.manifest.kind != "neural":
        raise UserError(f"--init {settings.init} is not a neural model; give one that is.")
    parent = NeuralModel.open(stored.on_disk(), "cpu")  # so that no rank uses another's GPU
    config, asked = parent.network.config, requested_values("default", settings.set)
    for key in SHAPE_KEYS:
        if key in asked and asked[key] != getattr(config, key):
            value = to_dict(config)[key]
            raise UserError(f"--init keeps the model's {key}={value}; leave out --set {key}.")
    if (settings.vocab_size or settings.vocab_min_count) and not settings.add_words:
        raise UserError(
            "--init keeps the model's vocabulary; leave out the --vocab options, or give "
            "--add-words."
        )
    return parent


class Job:
    """`request` and `inputs` are what the user fixed. A rerun that repeats them resumes."""

    def __init__(
        self, datasets: Datasets, settings: TrainSettings, weights: Sequence[float] = ()
    ) -> None:
        fit_threads_to_quota()
        opened, self.settings = open_datasets(datasets), settings
        self.fixed = requested_values(settings.recipe, settings.set)
        parent = open_parent(settings) if settings.init else None
        self.corpus = Corpus(opened, weights, settings, parent.codec if parent else None)
        self._parent = parent.network if parent else None
        self._parents = [parent.stored] if parent and parent.stored else []
        if parent:
            self.fixed |= {key: to_dict(parent.network.config)[key] for key in SHAPE_KEYS}
            if settings.add_words and self.fixed["softmax"] == "adaptive":  # keeps its clusters
                ranked = len(parent.vocabulary) - 1
                self.fixed["cutoffs"] = [rank for rank in self.fixed["cutoffs"] if rank < ranked]
        limits = ["seed", "max_steps", "max_minutes", "vocab_size", "vocab_min_count"]
        limits += ["add_words"] * settings.add_words
        self.request = as_request(self.fixed) | {key: getattr(settings, key) for key in limits}

    @property
    def inputs(self) -> dict[str, Any]:
        parent = {"initial model": self._parents[0].content_fingerprint} if self._parents else {}
        return self.corpus.inputs | parent

    @property
    def origins(self) -> Origins:
        datasets = [dataset.stored for dataset in self.corpus.datasets]
        return Origins({"dataset": datasets, "parent": self._parents})

    def leave_out(self, left_out: LeftOut) -> None:
        """Skip these sentences. That does not make it another request."""
        if left_out != self.corpus.left_out:
            self.corpus = replace(self.corpus, left_out=left_out)

    def choose_recipe(self, ranks: Ranks) -> Recipe:
        settings = self.settings
        recipe = self.recipe_for(ranks, self.fixed, settings.max_steps)
        if not (recipe.epochs or settings.max_steps or settings.max_minutes):
            raise UserError("epochs=none would never end; add --max-steps or --max-minutes.")
        if recipe.precision == "auto":
            is_fast = hardware.has_fast_bf16(ranks.device)
            recipe = replace(recipe, precision="bf16" if is_fast else "fp32")
        return recipe

    def recipe_for(
        self, ranks: Ranks, fixed: dict[str, Any], max_steps: int | None, flops: float | None = None
    ) -> Recipe:
        """Return a recipe with the `fixed` values, and others that suit the text and devices."""
        work = defaults.Workload(
            tokens=self.corpus.epoch_tokens,
            vocab_size=len(self.corpus.words.counts),
            on_gpu=ranks.device.type == "cuda",
            devices=ranks.count,
            flops=flops or hardware.nominal_flops(ranks),
            seconds=self.settings.max_minutes and 60 * self.settings.max_minutes,
            max_steps=max_steps,
            is_fine_tuning=self._parent is not None,
        )
        recipe = defaults.choose(fixed, work)
        watches = recipe.schedule == "plateau" or recipe.patience or recipe.average_patience
        if watches and not self.corpus.has("valid"):
            raise UserError(
                "schedule=plateau, patience and average_patience watch the validation text, and "
                "the dataset has none; prepare it with --valid."
            )
        with torch.device("meta"):  # refuses a shape that the vocabulary rules out
            blank_network(recipe, self.corpus.words.codec)
        return replace(recipe, learning_rate=recipe.peak_rate)

    def first_network(self, recipe: Recipe) -> Network:
        """Every rank gets the same weights, also those that a user's cell draws for itself."""
        words, seed = self.corpus.words, self.settings.seed
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            network = blank_network(recipe, words.codec)
        counts = torch.from_numpy(words.counts)
        if self._parent:
            inherit(network, self._parent, counts, words.codec.vocabulary.unk_id)
        else:
            initialise(network, recipe, counts, seed)
        return network

    def facts(
        self, network: Network, recipe: Recipe, steps: int, epochs: float, perplexity: float | None
    ) -> dict[str, Any]:
        """The `info` of a trained model's manifest."""
        return {
            "family": recipe.family,
            "context": recipe.context,
            "parameters": sum(weight.numel() for weight in network.parameters()),
            "steps": steps,
            "epochs": round(epochs, 4),
            "valid_perplexity": perplexity,
            **self.corpus.facts,
        }
