"""What a stored folder holds, as text for people. Jobs end with it, and `info` prints it."""

from collections.abc import Mapping
from typing import Any

from nextword.storage.facts import CountFacts, DatasetFacts, NgramFacts, Provenance, SplitFacts
from nextword.storage.manifest import Stored
from nextword.text.codec import Codec

_LOOKS_TOKENISED = "The text looks tokenised; --tokenizer whitespace would keep its tokens."
_SKIPPED = {
    "bad_lines": "bad lines",
    "empty_documents": "rows without text",
    "excluded_lines": "excluded lines",
    "repeated_lines": "repeated lines",
}


def _split_row(name: str, split: SplitFacts) -> str:
    in_train = "" if split["in_train"] is None else f"{split['in_train']:.1%}"
    origin = (
        f"{split['files']:,} file{'s' * (split['files'] > 1)}" if split["files"] else "set aside"
    )
    return (
        f"{name:<6}{split['sentences']:>14,}{split['tokens']:>16,}"
        f"{split['unknown'] / split['tokens']:>9.2%}{in_train:>15}  {origin}"
    )


def dataset_report(location: str, stored: Stored) -> str:
    info = stored.facts(DatasetFacts)
    splits = {name: split for name, split in info["splits"].items() if split["tokens"]}
    coverage = (f"{int(size):,} words {share:.1%}" for size, share in info["coverage"].items())
    skipped = (
        f"{_SKIPPED.get(cause, cause)} {count:,}" for cause, count in info["skipped"].items()
    )
    lines = [
        f"Dataset     {location}",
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
        for name, split in info["splits"].items()
        if split["files"] and name not in splits
    ]
    if len(splits) == 1 and not notes and stored.manifest.settings.get("hold_out") != "none":
        notes.append("The corpus is too small to set text aside; give --valid and --test.")
    if info["looks_tokenised"]:
        notes.append(_LOOKS_TOKENISED)
    return "\n".join([*lines, *[""] * bool(notes), *notes])


def counts_report(location: str, stored: Stored) -> str:
    info = stored.facts(CountFacts)
    lines = [*_heading("Counts", location, info), f"{'order':<6}{'n-grams':>16}{'seen once':>12}"]
    for order, (size, small) in enumerate(
        zip(info["ngrams"], info["counts_of_counts"], strict=False), 1
    ):
        lines.append(f"{order:<6}{size:>16,}{sum(small[:1]) / max(size, 1):>12.1%}")
    return "\n".join(lines)


def ngram_report(location: str, stored: Stored) -> str:
    info, traits = stored.facts(NgramFacts), stored.manifest.info
    location += " (quantised)" * (stored.manifest.kind == "ngram-quantized")
    location += " (KenLM's probing form)" * (stored.manifest.kind == "ngram-probing")
    discounts = dict(enumerate(info.get("discounts", []), 1))
    columns = f"{'order':<6}{'n-grams':>16}" + "  discounts" * bool(discounts)
    lines, notes = [*_heading("Model", location, info), columns], []
    for order, size in enumerate(info["ngrams"], 1):
        shown = " ".join(f"{discount:.3f}" for discount in discounts.get(order, []) if size)
        lines.append(f"{order:<6}{size:>16,}  {shown}".rstrip())
    if traits.get("has_zeros"):
        notes.append(
            "An unseen n-gram has probability 0, so new text's perplexity is often infinite."
        )
    if not traits.get("is_distribution", True):
        notes.append("These scores are not probabilities, so they have no perplexity.")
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
        notes.append(_LOOKS_TOKENISED)
    return "\n".join([*lines, *[""] * bool(notes), *notes])


def _heading(kind: str, location: str, info: Provenance) -> list[str]:
    facts = {
        kind: location,
        "Smoothing": info.get("smoothing"),
        "Tokenizer": info.get("tokenizer"),
        "Tokens": "tokens" in info and f"{info['tokens']:,}",
        "Vocabulary": "vocabulary_size" in info and f"{info['vocabulary_size']:,} with the markers",
    }
    return [labelled({name: value for name, value in facts.items() if value}), ""]


def listed_facts(location: str, stored: Stored) -> str:
    """Return the report for a kind that has no layout of its own: a line for each fact."""
    rows = {"Path": location, "Kind": stored.manifest.kind}
    if Codec.is_among(stored.manifest.files):
        codec = Codec.load(stored.data)
        rows |= {"Tokenizer": str(codec.tokenizer), "Vocabulary": f"{len(codec.vocabulary):,}"}
    for key, value in stored.manifest.info.items():
        rows[key.replace("_", " ").capitalize()] = _shown(value)
    return labelled(rows)


def key_values(values: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={_shown(value)}" for key, value in values.items() if value is not None)


def _shown(value: Any) -> str:
    if isinstance(value, Mapping):
        return key_values(value)
    if isinstance(value, list):
        return ",".join(map(_shown, value))
    if isinstance(value, float):
        return f"{value:g}"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def labelled(rows: Mapping[str, Any]) -> str:
    """Return a line for each label and value, with the values aligned."""
    width = max(11, *map(len, rows))
    return "\n".join(f"{label:<{width}} {value}" for label, value in rows.items())
