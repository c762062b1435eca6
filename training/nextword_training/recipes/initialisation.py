"""A network's first weights: drawn at random, or inherited from a trained model."""

import torch
from torch import Tensor, nn

from nextword.neural.layers import LAYER_MATRICES, Lstm
from nextword.neural.network import Network
from nextword.neural.softmax import AdaptiveSoftmax, FullSoftmax
from nextword_training.recipes.settings import Recipe


@torch.no_grad()
def initialise(network: Network, recipe: Recipe, counts: Tensor, seed: int) -> None:
    """Initialise each gate as a matrix of its own. Biases start at zero, but for two settings.

    Further parameters of a user's cell keep the values that the cell gave them.
    """
    generator = torch.Generator().manual_seed(seed)
    for name, weight in network.named_parameters():
        is_in_layer = name.startswith("layers.")
        if recipe.mogrifier_rounds and ".factors." in name:
            # Each keeps its input's variance. Weight decay could hold a smaller pair at zero.
            span = (3 / weight.shape[1]) ** 0.5
            weight.uniform_(-span, span, generator=generator)
        if name.endswith("bias") or (is_in_layer and name.split(".", 2)[2] not in LAYER_MATRICES):
            continue
        if name in ("embedding", "output.weight"):
            span = recipe.init_range or 0.1
            weight.uniform_(-span, span, generator=generator)
            continue
        has_gates = weight.ndim == 3 and recipe.family != "window"
        for matrix in weight if has_gates else [weight.flatten(1)]:
            if recipe.initialisation == "xavier":
                nn.init.xavier_uniform_(matrix, generator=generator)
            elif recipe.initialisation == "orthogonal":
                nn.init.orthogonal_(matrix, generator=generator)
            else:
                span = recipe.init_range or matrix.shape[1] ** -0.5
                matrix.uniform_(-span, span, generator=generator)
    for layer in network.layers:
        if isinstance(layer, Lstm) and recipe.forget_bias:
            layer.bias[1] = recipe.forget_bias
    network.output.start_from(counts, unigram_bias=recipe.unigram_bias)


@torch.no_grad()
def inherit(network: Network, parent: Network, counts: Tensor, unk_id: int) -> None:
    """Copy the parent's weights. Words that it lacks start as copies of its unknown word.

    So the network reads all text as the parent did. Under a full softmax the new words share the
    unknown word's probability by their counts, after it has been raised to about their frequency.
    Under an adaptive one they join the last cluster.
    """
    network.take_weights(parent.weights())
    network.output.scale.fill_(1)
    if (known := len(parent.embedding)) == len(network.embedding):
        return
    network.embedding[known:] = network.embedding[unk_id]
    if isinstance(output := network.output, AdaptiveSoftmax):
        added = len(network.embedding) - known
        output.ranks[known:] = torch.arange(added) + known - 1  # `<s>` has no rank
        words = output.get_parameter(f"clusters.tail.{len(output.clusters.tail) - 1}.1.weight")
        words[-added:] = words[:-added].mean(0)
    elif isinstance(output, FullSoftmax):
        sharing = torch.tensor([unk_id, *range(known, len(network.embedding))])
        shares = (counts[sharing] + 0.5) / (counts[sharing] + 0.5).sum()
        output.weight[known:] = output.weight[unk_id]
        output.bias[sharing] = output.bias[unk_id] + shares.log().float()
        output.bias[sharing] += _shortfall(network, sharing, counts)


def _shortfall(network: Network, words: Tensor, counts: Tensor) -> int:
    """Return by how many nats the network underrates `words`, after ids drawn by their counts.

    It is a whole number, so that ranks whose processors round differently get the same weights.
    """
    generator = torch.Generator().manual_seed(0)
    points = torch.rand(16, 8, dtype=counts.dtype, generator=generator) * counts.sum()
    ids = torch.searchsorted(counts.cumsum(0), points).clamp(max=len(counts) - 1)
    features, _ = network.eval()(ids, network.blank_state(8), plain=True)
    network.train()
    predicted = torch.stack([network.output.logprobs(row)[:, words].exp() for row in features])
    shares = torch.stack([counts[words].sum() / counts.sum(), predicted.sum(2).double().mean()])
    wanted, given = shares.clamp(1e-12, 0.9).logit().tolist()
    return max(0, round(wanted - given))
