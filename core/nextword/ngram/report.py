"""What count tables and n-gram models hold, for people, from the `info` of their manifests."""

from typing import Any

_CAVEATS = {
    "mle": "An unseen n-gram has probability 0, so perplexity on new text is usually infinite.",
    "stupid-backoff": "These scores are not probabilities, so they have no perplexity.",
}


def counts_report(location: str, info: dict[str, Any]) -> str:
    rows = zip(info["ngrams"], info["counts_of_counts"], strict=True)
    return "\n".join(
        [
            *_heading("Counts", location, info),
            f"{'order':<6}{'n-grams':>16}{'seen once':>12}",
            *(
                f"{order:<6}{size:>16,}{small[0] / max(size, 1):>12.1%}"
                for order, (size, small) in enumerate(rows, 1)
            ),
        ]
    )


def model_report(location: str, info: dict[str, Any]) -> str:
    discounts = info.get("discounts")
    lines = [*_heading("Model", location, info), f"{'order':<6}{'n-grams':>16}"]
    lines[-1] += "  discounts" * bool(discounts)
    for order, size in enumerate(info["ngrams"], 1):
        shown = (
            (f"{discount:.3f}" for discount in discounts[order - 1]) if discounts and size else ()
        )
        lines.append(f"{order:<6}{size:>16,}  {' '.join(shown)}".rstrip())
    notes = [_CAVEATS[info["smoothing"]]] if info["smoothing"] in _CAVEATS else []
    if orders := info.get("fallback_orders"):
        notes.append(
            f"Order{'s' * (len(orders) > 1)} {', '.join(map(str, orders))} used fallback "
            "discounts: too few n-grams are rare to estimate them, as in a small or repeated text."
        )
    notes += [
        f"Skipped {cause.replace('_', ' ')}: {count:,}."
        for cause, count in info.get("skipped", {}).items()
    ]
    if info.get("looks_tokenised"):
        notes.append("The text looks tokenised; --tokenizer whitespace would keep its tokens.")
    return "\n".join([*lines, *[""] * bool(notes), *notes])


def _heading(kind: str, location: str, info: dict[str, Any]) -> list[str]:
    facts = {
        kind: location,
        "Smoothing": info.get("smoothing"),
        "Tokenizer": info.get("tokenizer"),
        "Tokens": "tokens" in info and f"{info['tokens']:,}",
        "Vocabulary": "vocabulary_size" in info and f"{info['vocabulary_size']:,} with the markers",
    }
    return [*(f"{name:<12}{value}" for name, value in facts.items() if value), ""]
