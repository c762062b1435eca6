"""The network that a step runs: the trained one, or one with bf16 copies of its matrices."""

import copy

import torch
from torch import Tensor, nn

from nextword.neural.layers import LAYER_MATRICES
from nextword.neural.network import Network
from nextword.neural.private_torch import for_each, write_stamp
from nextword_training.recipes.settings import Recipe

# A bf16 copy of tied embeddings sums each word's gradients in bf16. With more tokens than this in
# a step, the sum for a frequent word loses too much precision.
_MOST_LOOKUPS = 1024


class WorkingCopy:
    """With `is_narrow`, keeps bf16 copies of the matrices, which the update must keep current.

    On a CPU, casting each matrix and its gradient in every step would take a tenth of the time. All
    other tensors are shared with the trained network.
    """

    def __init__(self, trained: Network, recipe: Recipe, *, is_narrow: bool) -> None:
        named = trained.layers.named_parameters()
        matrices = [weight for name, weight in named if name.split(".", 1)[1] in LAYER_MATRICES]
        is_read_whole = recipe.softmax == "full" and not recipe.sampled_words
        if is_read_whole and not (recipe.tied and recipe.lanes * recipe.bptt_steps > _MOST_LOOKUPS):
            matrices += [w for name, w in trained.output.named_parameters() if name == "weight"]
        self.copies: dict[Tensor, Tensor] = {
            weight: nn.Parameter(weight.detach().bfloat16()) for weight in matrices if is_narrow
        }
        tensors = [*trained.parameters(), *trained.buffers()]
        self.network = copy.deepcopy(trained, {id(t): self.copies.get(t, t) for t in tensors})
        self._versions = list(map(write_stamp, self.copies))

    @torch.no_grad()
    def refresh(self) -> None:
        """Copy the trained weights again if torch has written to them, as when a run resumes."""
        if self._versions != (versions := list(map(write_stamp, self.copies))):
            for_each("copy_", list(self.copies.values()), list(self.copies))
            self._versions = versions
