"""The plot of `info --plot`."""

import numpy as np
from matplotlib.figure import Figure

from nextword.storage.dataset import Dataset
from nextword.storage.folder import PathLike


def plot_rank_frequency(location: PathLike, path: PathLike) -> None:
    """Draw train's word counts against their ranks, in the format that the path's ending names."""
    dataset = Dataset.open(location)
    vocabulary = dataset.codec.vocabulary
    counts = np.delete(dataset.word_counts, [vocabulary.unk_id, vocabulary.eos_id])
    counts = np.sort(counts[counts > 0])[::-1]
    figure = Figure(figsize=(6.4, 4.4), layout="constrained")
    axes = figure.add_subplot(xlabel="rank", ylabel="count in train", xscale="log", yscale="log")
    axes.plot(np.arange(1, len(counts) + 1), counts)
    axes.set_title(f"{len(counts):,} distinct words in {dataset.tokens('train'):,} tokens")
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=150)
