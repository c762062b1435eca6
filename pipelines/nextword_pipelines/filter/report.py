"""What `filter` and `select` tell the user about a finished run."""

from typing import Any

from nextword.storage.manifest import Stored
from nextword_pipelines.filter.histogram import Histogram
from nextword_pipelines.filter.job import HISTOGRAM_FILE
from nextword_pipelines.filter.tuning import CURVE_FILE, best_trial


def report(stored: Stored) -> str:
    info, settings = stored.manifest.info, stored.manifest.settings
    band = info["cutoffs"]
    lines = []
    if band["by"] != "random":
        lines += [
            f"Documents by {band['by']}, where lower is better (# kept, . dropped):",
            Histogram(**info["histogram"]).to_text(),
            f"Histogram: {stored.data / HISTOGRAM_FILE}",
        ]
    if trials := info.get("trials"):
        lines.append("Held-out perplexity of a model of each share, without unknown words:")
        lines += [
            f"{trial['share']:8.1%}{trial['tokens']:16,} tokens{trial['perplexity']:10.1f}"
            + "  best" * (trial is best_trial(trials))
            for trial in trials
        ]
        lines.append(f"Curve: {stored.data / CURVE_FILE}")
    if settings["exclude"] or settings["tune"]:
        lines.append(f"Dropped for overlap with evaluation text: {info['overlapping']:,}.")
    lines.append(
        f"Kept {info['kept']:,} of {info['documents']:,} documents ({info['kept_tokens']:,} of "
        f"{info['tokens']:,} tokens){_limits(band, ', which score')}."
    )
    lines += filter(None, (_limits(own, f"{n}:") for n, own in band.get("models", {}).items()))
    if labels := info.get("labels"):
        lines.append(f"Labelled {', '.join(f'{n:,} {name}' for name, n in labels.items())}.")
    if info["unscored"]:
        lines.append(f"Documents without a model, and so without scores: {info['unscored']:,}.")
    if info["documents"] == 1 and not settings["lines"]:
        lines.append("A plain file is one document; give --lines, or rows such as JSON Lines.")
    if info["bad_lines"]:
        lines.append(f"Bad lines skipped: {info['bad_lines']:,}.")
    return "\n".join(lines)


def _limits(band: dict[str, Any], lead: str) -> str:
    ends = (("at least", band["min"]), ("at most", band["max"]))
    limits = " and ".join(f"{words} {value:.6g}" for words, value in ends if value is not None)
    return f"{lead} {limits}" if limits and band["by"] != "random" else ""
