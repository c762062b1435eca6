"""Embeddings, hidden layers and an output layer, for every family."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from nextword.neural.config import NetworkConfig
from nextword.neural.dropout import dropout, dropout_mask
from nextword.neural.families import FAMILIES, MissingCellError
from nextword.neural.layers import Dense, Recurrent, State
from nextword.neural.softmax import AdaptiveSoftmax, FullSoftmax, Softmax
from nextword.settings import implementation


def _layer_class(family: str) -> Callable[..., nn.Module]:
    try:
        layer = implementation("family", FAMILIES, family)
    except (ImportError, AttributeError) as error:
        raise MissingCellError(
            f"The cell {family!r} cannot be imported from {FAMILIES[family]} ({error}); mend or "
            "reinstall its package."
        ) from error
    is_cell = isinstance(layer, type) and issubclass(layer, Recurrent) and hasattr(layer, "gates")
    if not is_cell and layer is not Dense:
        raise MissingCellError(
            f"The cell {family!r} is {FAMILIES[family]}; name a subclass of "
            "nextword.neural.layers.Recurrent that sets `gates`."
        )
    return layer


class Network(nn.Module):
    """The weights must be initialised or loaded before use. A sentence begins by reading `</s>`."""

    def __init__(self, config: NetworkConfig, vocab_size: int, bos_id: int, eos_id: int) -> None:
        super().__init__()
        self.config, self.bos_id, self.eos_id = config, bos_id, eos_id
        self.compute_dtype: torch.dtype | None = None  # of the products; None: the weights' own
        self.embedding = nn.Parameter(torch.zeros(vocab_size, config.input_dim))
        self.layers = nn.ModuleList()
        width, layer = config.input_dim, _layer_class(config.family)
        for depth, units in enumerate(config.layer_dims):
            positions = [config.window] if config.family == "window" and not depth else []
            self.layers.append(layer(config, width, units, *positions))
            width = units
        self.projection = None
        if config.projected_dim:
            self.projection = nn.Parameter(torch.zeros(config.projected_dim, width))
            width = config.projected_dim
        self.output: Softmax
        if config.softmax == "adaptive":
            self.output = AdaptiveSoftmax(width, vocab_size, bos_id, config.cutoffs)
        else:
            own = self.embedding if config.tied else nn.Parameter(torch.zeros(vocab_size, width))
            self.output = FullSoftmax(own, bos_id)

    @property
    def fast_path(self) -> str | None:
        """The name of the layers' fused kernels; None for a window model or a cell without any."""
        return layer.fast_path if isinstance(layer := self.layers[0], Recurrent) else None

    def set_dropout(self, config: NetworkConfig) -> None:
        """Take the dropout rates of `config`, which has the same architecture."""
        self.config = config
        for layer in self.layers:
            if isinstance(layer, Recurrent):
                layer.config = config

    def blank_state(self, lanes: int) -> State:
        """Return zeros of (lanes, width) for each part; for a window model, a history of `</s>`."""
        if self.config.family == "window":
            shape, device = (lanes, self.config.window - 1), self.embedding.device
            return (torch.full(shape, self.eos_id, device=device),)
        return tuple(
            self.embedding.new_zeros(lanes, units)
            for layer, units in zip(self.layers, self.config.layer_dims, strict=True)
            for _ in range(layer.state_size)  # type: ignore[arg-type]
        )

    def forward(
        self, ids: Tensor, state: State, keep: Tensor | None = None, *, plain: bool = False
    ) -> tuple[Tensor, State]:
        """Return (time, lanes, width) features that predict each next token, and the last state.

        Where `keep` (time, lanes) is 0, that lane's state is reset first. `plain` uses ordinary
        torch operations alone, which can be traced and differentiated with respect to the state.
        """
        features, state, _, _ = self.activations(ids, state, keep, plain=plain)
        return features, state

    def activations(
        self, ids: Tensor, state: State, keep: Tensor | None, *, plain: bool = False
    ) -> tuple[Tensor, State, Tensor, Tensor]:
        """Return what `forward` does, and the last hidden output before and after its dropout."""
        config = self.config
        after: State = ()
        if config.family == "window":
            ids = self._windows(ids, state[0], keep)
            after = (ids[-1, :, 1:],)
        outputs = [self._embed(ids)]
        for depth, layer in enumerate(self.layers):
            inputs = self._drop(
                outputs[-1], config.layer_dropout if depth else config.input_dropout
            )
            size: int = layer.state_size  # type: ignore[assignment]
            output, layer_state = layer(inputs, state[:size], keep, plain)
            state, after = state[size:], after + layer_state
            outputs.append(output)
        hidden = sum(outputs[2:], outputs[1]) if config.skip else outputs[-1]
        features = dropped = self._drop(hidden, None)
        if self.projection is not None:
            features = nn.functional.linear(dropped, self.projection.to(dropped.dtype))
        return features, after, hidden, dropped

    def _drop(self, values: Tensor, rate: float | None) -> Tensor:
        rate = self.config.dropout if rate is None else rate
        return dropout(values, rate * self.training, locked=self.config.locked_dropout)

    def _embed(self, ids: Tensor) -> Tensor:
        flat = ids.flatten()
        # With tied weights, a sparse gradient is added into the output layer's dense one.
        # Outside training, only dynamic evaluation takes one, and it updates single rows.
        is_sparse = not self.training or (self.config.tied and self.output.is_sparse)
        vectors = nn.functional.embedding(flat, self.embedding, sparse=is_sparse)
        if self.training and self.config.embedding_dropout:
            kept = dropout_mask((len(self.embedding), 1), self.config.embedding_dropout, vectors)
            vectors = vectors * kept[flat]
        return vectors.view(ids.shape[0], ids.shape[1], -1).to(self.compute_dtype or vectors.dtype)

    def _windows(self, ids: Tensor, history: Tensor, keep: Tensor | None) -> Tensor:
        """Return (time, lanes, window) ids, oldest first. Words before a reset become `</s>`."""
        size = self.config.window
        windows = torch.cat([history.T, ids]).unfold(0, size, 1)
        if keep is None:
            return windows
        stretch = (keep == 0).cumsum(0)
        stretches = torch.cat([torch.zeros_like(history.T), stretch]).unfold(0, size, 1)
        return windows.masked_fill(stretches != stretch[..., None], self.eos_id)

    def weights(self) -> dict[str, Tensor]:
        """Return every parameter and buffer by name, without copying. Tied weights appear once."""
        named = [*self.named_parameters(), *self.named_buffers()]
        return {name: tensor.detach() for name, tensor in named}

    def take_weights(self, weights: dict[str, Tensor]) -> None:
        """Copy in `weights`. If either side is padded, copy the part that they share."""
        for name, ours in self.weights().items():
            theirs = weights[name]
            overlap = tuple(slice(min(a, b)) for a, b in zip(ours.shape, theirs.shape, strict=True))
            ours[overlap] = theirs[overlap].to(ours.device)

    def padded(self, multiple: int) -> "Network":
        """Return an equivalent network whose widths are multiples of `multiple`, for tensor cores.

        A unit with no weights in or out has no output and no gradient, so the padding stays zero in
        training. That fails for the sigmoid, which is not 0 at 0, and may fail for a new cell, so
        those are not padded. Nor is a network with an adaptive softmax.
        """
        config = self.config
        is_known = self.fast_path or config.family == "window"
        if not is_known or config.nonlinearity == "sigmoid" or config.softmax == "adaptive":
            multiple = 1

        def pad(size: int) -> int:
            return -(-size // multiple) * multiple

        wide = replace(
            config,
            hidden_dim=pad(config.hidden_dim),
            embed_dim=pad(config.input_dim),
            mogrifier_rank=pad(config.mogrifier_rank),
            projection=config.projected_dim and pad(config.projected_dim),
        )
        network = Network(wide, pad(len(self.embedding)), self.bos_id, self.eos_id)
        network.take_weights(self.weights())
        return network
