"""Follows docs/jobs/select.md on real text, and prints what the selection gains.

    python benchmarks selection --corpora DIR --work DIR [--domains austen,wikipedia]

The pool is the start of the shuffled corpus `large`, which holds Austen and not WikiText-2. The
in-domain, the tuning and the test text are all kept out of every model that is compared.
"""

import argparse
from itertools import islice
from pathlib import Path

import nextword
from corpora import sentences_in, write


def austen(corpora):
    """Emma is the in-domain text, Northanger Abbey tunes, and Pride and Prejudice tests."""
    lines = (corpora / "austen.txt").read_text(encoding="utf-8").split("\n")
    bounds = [
        ("EMMA", "FINIS"),
        ("NORTHANGER ABBEY", "A NOTE ON THE TEXT"),
        ("PRIDE AND PREJUDICE", "SENSE AND SENSIBILITY"),
    ]
    return [lines[lines.index(start) : lines.index(end)] for start, end in bounds]


def wikipedia(corpora):
    """The in-domain text is a tenth of WikiText-2's. Sentences with its <unk> are left out."""
    paths = (corpora / "wikitext-2" / f"{split}.txt" for split in ("train", "valid", "test"))
    train, *others = (
        p.read_text(encoding="utf-8").replace(" @-@ ", "-").split("\n") for p in paths
    )
    return [train[: len(train) // 10], *others]


def compare(texts, pool, work):
    domain, dev, test = paths = [work / f"{name}.txt" for name in ("domain", "dev", "test")]
    for path, paragraphs in zip(paths, texts, strict=True):
        write(path, [line for line in sentences_in(paragraphs) if "< unk >" not in line])
    how = {"lines": True, "exclude": [domain, dev, test]}
    chosen = nextword.select(domain, pool, work / "chosen", tune=dev, **how)
    info, model = chosen.manifest.info, nextword.load(work / "chosen/in-domain")
    print(f"In-domain tokens: {model.facts['tokens']:,}. Overlapping: {info['overlapping']:,}.")
    print(*(f"{t['share']:.1%}: {t['perplexity']:.1f}" for t in info["trials"]), sep=", ")
    size = {"budget": info["kept_tokens"]}
    others = {"one model": size, "random": size | {"by": "random"}, "whole pool": {}}
    corpora = {"selected": chosen} | {
        name: nextword.filter_corpus(model, pool, work / name, **how, **band)
        for name, band in others.items()
    }
    for name, corpus in corpora.items():
        built = nextword.build_ngram(corpus, work / "model", order=4, like=model)
        result, tokens = nextword.evaluate(built, test), corpus.manifest.info["kept_tokens"]
        cells = f"{tokens:,} | {result.perplexity_without_oov:.1f} | {result.perplexity:.1f}"
        print(f"| {name} | {cells} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--corpora", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--domains", default="austen,wikipedia")
    parser.add_argument("--pool-lines", type=int, default=500_000)
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    with open(given.corpora / "large/train.txt", "rb") as lines:
        (pool := given.work / "pool.txt").write_bytes(b"".join(islice(lines, given.pool_lines)))
    for name in given.domains.split(","):
        print(f"{name}: the tokens, and the test perplexity without and with unknown words")
        texts = {"austen": austen, "wikipedia": wikipedia}[name](given.corpora)
        compare(texts, pool, given.work / name)


if __name__ == "__main__":
    main()
