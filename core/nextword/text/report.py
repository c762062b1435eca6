"""What a dataset holds, for people: the report that `prepare` ends with, and a plot."""

from typing import Any

import numpy as np

from nextword.storage.dataset import SPLITS, Dataset
from nextword.storage.folder import PathLike

_SKIPPED = {
    "bad_lines": "bad lines",
    "empty_documents": "rows without text",
    "excluded_lines": "excluded lines",
    "repeated_lines": "repeated lines",
}


def _split_row(name: str, split: dict[str, Any]) -> str:
    in_train = "" if split["in_train"] is None else f"{split['in_train']:.1%}"
    origin = (
        f"{split['files']:,} file{'s' * (split['files'] > 1)}" if split["files"] else "set aside"
    )
    return (
        f"{name:<6}{split['sentences']:>14,}{split['tokens']:>16,}"
        f"{split['unknown'] / split['tokens']:>9.2%}{in_train:>15}  {origin}"
    )


def dataset_report(dataset: Dataset) -> str:
    info = dataset.stored.manifest.info
    splits = {name: info["splits"][name] for name in SPLITS if dataset.tokens(name)}
    coverage = (f"{int(size):,} words {share:.1%}" for size, share in info["coverage"].items())
    skipped = (f"{_SKIPPED[cause]} {count:,}" for cause, count in info["skipped"].items())
    lines = [
        f"Dataset     {dataset.stored.root}",
        f"Tokenizer   {info['tokenizer']}",
        f"Documents   {info['documents']:,}",
        f"Vocabulary  {info['vocabulary_size']:,} with the markers; "
        f"train has {info['distinct_words']:,} distinct words",
        f"Coverage    {'; '.join(coverage)}",
        f"Skipped     {'; '.join(skipped) or 'nothing'}",
        "",
        f"{'split':<6}{'sentences':>14}{'tokens':>16}{'unknown':>9}{'also in train':>15}  from",
        *(_split_row(name, split) for name, split in splits.items()),
    ]
    notes = [
        f"The {name} files hold no text, so there is no {name} split."
        for name in SPLITS
        if info["splits"][name]["files"] and name not in splits
    ]
    if len(splits) == 1 and not notes and dataset.stored.manifest.settings["hold_out"] != "none":
        notes.append("The corpus is too small to set text aside; give --valid and --test.")
    if info["looks_tokenised"]:
        notes.append("The text looks tokenised; --tokenizer whitespace would keep its tokens.")
    return "\n".join([*lines, *[""] * bool(notes), *notes])


def plot_rank_frequency(dataset: Dataset, path: PathLike) -> None:
    """Draw train's word counts against their ranks, in the format that the path's ending names."""
    from matplotlib.figure import Figure

    vocabulary = dataset.codec.vocabulary
    counts = np.delete(dataset.word_counts, [vocabulary.unk_id, vocabulary.eos_id])
    counts = np.sort(counts[counts > 0])[::-1]
    figure = Figure(figsize=(6.4, 4.4), layout="constrained")
    axes = figure.add_subplot(xlabel="rank", ylabel="count in train", xscale="log", yscale="log")
    axes.plot(np.arange(1, len(counts) + 1), counts)
    axes.set_title(f"{len(counts):,} distinct words in {dataset.tokens('train'):,} tokens")
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=150)
