"""The phases of `prepare`, in order: inspect, survey, tokenise, count words, write."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.executor import Executor
from nextword.progress import note
from nextword.settings import to_dict
from nextword.storage.dataset import (
    KIND,
    SPLITS,
    WORD_COUNTS,
    Dataset,
    format_version,
    write_column,
)
from nextword.storage.folder import Folder, PathLike
from nextword.storage.lineage import Origins
from nextword.storage.manifest import Stored, fingerprint_of
from nextword.storage.output import Output
from nextword.storage.weight_blocks import write_blocks
from nextword.text.codec import Codec
from nextword.text.reading import all_lines
from nextword.text.reading.files import named_format
from nextword.text.reading.opening import open_file
from nextword.text.settings import ENDS, FORMATS, weight_field
from nextword.text.tokenizers import PRETOKENIZED, TRAINED, Tokenizer
from nextword.text.vocabulary import Vocabulary
from nextword_pipelines.corpus import CheckedFiles, Corpus
from nextword_pipelines.prepare import streams
from nextword_pipelines.prepare.codec import own_ids, supplied_codec, tokenizer_settings
from nextword_pipelines.prepare.parts import Job, Part, write_exclusions
from nextword_pipelines.prepare.planning import find_parts
from nextword_pipelines.prepare.settings import PrepareSettings
from nextword_pipelines.prepare.splits import MOST_ANCHORS, files_by_split
from nextword_pipelines.prepare.word_counts import count_words

_DISK_BYTES_PER_TOKEN = 6  # 4 in a shard, and 2 as scratch
# These settings are paths. The files' contents are fingerprinted, so the paths are not recorded.
_PATHS = ("user_dictionary", "vocabulary", "like", "valid", "test", "exclude")


@dataclass(frozen=True)
class Plan:
    """A corpus, found and fingerprinted. `inputs` and `recorded` identify its dataset."""

    settings: PrepareSettings
    executor: Executor
    corpus: Corpus
    files: dict[str, int]  # how many each split has
    tokenizer: Tokenizer
    vocabulary: Vocabulary | None
    excluded: Sequence[str]

    @property
    def recorded(self) -> dict[str, Any]:
        kept = {key: value for key, value in to_dict(self.settings).items() if key not in _PATHS}
        return kept | tokenizer_settings(self.tokenizer)

    @property
    def inputs(self) -> dict[str, Any]:
        return {
            "corpus": self.corpus.fingerprint,
            "tokenizer": self.tokenizer.fingerprint,
            "vocabulary": self.vocabulary and self.vocabulary.fingerprint,
            "excluded": fingerprint_of(self.excluded) if self.excluded else None,
        }

    def write(self, out: PathLike | Folder) -> Dataset:
        origins = Origins(files=self.corpus.files)
        with Output(out, KIND, self.recorded, self.inputs, origins=origins) as output:
            if output.finished:
                return Dataset(output.finished)
            output.require_space(self._least_space())
            files, info = self._run(output)
            for split in SPLITS:
                info["splits"][split]["files"] = self.files[split]
            return Dataset(output.commit(files, info, format_version(files)))

    def _least_space(self) -> float:
        """Estimate the disk space that the plain files need, from the first one's word lengths."""
        plain = [chunk for chunk in self.corpus.chunks if chunk.is_plain]
        if not plain or self.settings.dedupe:
            return 0
        with open_file(plain[0].spans[0].uri) as stream:
            head = stream.read(1 << 16)
        words = len(head.split()) / max(len(head), 1) * sum(chunk.size for chunk in plain)
        return 0.8 * _DISK_BYTES_PER_TOKEN * words

    def _run(self, output: Output) -> tuple[dict[str, Any], dict[str, Any]]:
        settings, tokenizer, vocabulary = self.settings, self.tokenizer, self.vocabulary
        missing = [split for split in SPLITS if not self.files[split]]
        sets_aside = {"auto": len(missing) == 2, "missing": bool(missing), "none": False}
        chunks = len(self.corpus.chunks)
        is_split_already = settings.pretokenized and tokenizer.name != "whitespace"
        job = Job(
            settings,
            replace(tokenizer, name=PRETOKENIZED) if is_split_already else tokenizer,
            output.scratch,
            output.data,
            self.corpus.chunk_bytes,
            anchors=max(16, min(MOST_ANCHORS, 8192 // chunks)) * sets_aside[settings.hold_out],
            buckets=min(chunks // 8 + 2, 1024) * settings.dedupe,
            has_exclusions=bool(self.excluded),
            is_weighted=bool(weight_field(settings))
            or any(c.weight > 1 for c in self.corpus.chunks),
        )
        if self.excluded:
            write_exclusions(job, tokenizer, self.excluded)
        parts, tally = find_parts(job, self.corpus, missing, self.executor)
        if tokenizer.name in TRAINED and not tokenizer.model:
            tokenizer = _trained(job, parts, self.executor)
            job, vocabulary = replace(job, tokenizer=tokenizer), own_ids(tokenizer)
            if self.excluded:  # the lines now have other tokens
                write_exclusions(job, tokenizer, self.excluded)
        return _build(job, parts, tally, tokenizer, vocabulary, self.executor)


@dataclass(frozen=True)
class Text:
    """A corpus, with all that its settings name already read, so that any machine can go on."""

    checked: CheckedFiles
    settings: PrepareSettings
    files: dict[str, int]  # how many each split has
    codec: tuple[Tokenizer, Vocabulary | None]
    excluded: Sequence[str]

    def plan(self, executor: Executor) -> Plan:
        corpus = self.checked.plan(executor, self.settings.chunk_bytes)
        return Plan(self.settings, executor, corpus, self.files, *self.codec, self.excluded)

    def write(self, executor: Executor) -> Stored:
        return self.plan(executor).write(self.checked.out).stored


def find_text(
    corpus: PathLike | Sequence[PathLike],
    out: Folder,
    kind: str,
    settings: PrepareSettings,
    work: Folder,
    exclude_lines: Sequence[str] = (),
) -> Text:
    """Find the text of a job that writes `kind` to `out`. Only a dataset gets held-out splits."""
    files = files_by_split(corpus, settings, out, is_all_train=kind != KIND)
    settings = settings if kind == KIND else replace(settings, hold_out="none")
    codec = supplied_codec(settings)
    settings = replace(settings, split_sentences=codec[0].split_sentences)  # `like` may ask for it
    excluded = [*exclude_lines, *_lines_to_exclude(settings)]
    counts = {split: len(found) for split, found in files.items()}
    return Text(
        CheckedFiles.of(files, settings, out, kind, work), settings, counts, codec, excluded
    )


def _lines_to_exclude(settings: PrepareSettings) -> list[str]:
    """Read `exclude` as the corpus is read or, if it is not of that form, as it stands."""
    if not settings.exclude:
        return []
    is_lines = settings.format == "text" or FORMATS[settings.format or "text"].leaves_out
    is_kept = is_lines and named_format(str(settings.exclude)) in (None, "text")
    reading = replace(settings, format=settings.format if is_kept else None, keep_empty_lines=False)
    weight = settings.weight_field if settings.weight_field in ENDS else "none"
    plain = replace(reading, weight_field="none", format=None, text_field=None, remove=None)
    try:
        lines = all_lines(settings.exclude, replace(reading, weight_field=weight))
    except UserError as error:
        try:
            return all_lines(settings.exclude, plain)
        except UserError:
            raise error from None
    if settings.remove:  # the file may be clean already
        with suppress(UserError):
            lines += all_lines(settings.exclude, replace(reading, remove=None, weight_field=weight))
    return lines


def _trained(job: Job, parts: Sequence[Part], executor: Executor) -> Tokenizer:
    from nextword.text.tokenizers.segmenters.sentence_piece import train_subwords

    name, kind = "subwords.model", job.tokenizer.name
    if not job.scratch.exists(name):
        if not (lines := streams.sample_lines(job, parts, executor)):
            raise _empty(Counter())
        note(f"Training {kind} subwords on {sum(map(len, lines)):,} characters.")
        job.scratch.write_bytes(name, train_subwords(kind, lines, job.settings.subwords))
    return replace(job.tokenizer, model=job.scratch.read_bytes(name))


def _empty(tally: Counter[str]) -> UserError:
    if tally["bad_lines"] or tally["excluded_lines"]:
        cause = "were skipped as bad" if tally["bad_lines"] else "are excluded from training"
        return UserError(f"The corpus is empty, as all its lines {cause}; give other text.")
    return UserError("The corpus is empty: it has no words to train on; give files that hold text.")


def _build(
    job: Job,
    parts: Sequence[Part],
    tally: Counter[str],
    tokenizer: Tokenizer,
    vocabulary: Vocabulary | None,
    executor: Executor,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Write the data files; return their entries and the manifest's figures."""
    run_parts, sizes = partial(executor.map, scratch=job.scratch, unit="B"), [p.size for p in parts]
    has_held_out = any(part.split != "train" or part.blocks or part.draws for part in parts)
    tokenised = run_parts(
        "tokenise", partial(streams.tokenise, job, has_held_out), parts, sizes=sizes, work=job.work
    )
    for result in tokenised:
        tally.update(result["tally"])
    train = [part.index for part in parts if part.split == "train"]
    words, seen_counts = count_words(job.scratch, train, executor)
    if not seen_counts[3:].any() and not seen_counts[0]:
        raise _empty(tally)
    is_closed = vocabulary is not None and not tokenizer.is_subword
    if vocabulary is None:
        vocabulary, counts = Vocabulary.from_counts(words, seen_counts, is_sorted=True)
    else:
        counts = np.zeros(len(vocabulary), np.int64)
        np.add.at(counts, vocabulary.lookup(words), seen_counts)
    files = Codec(tokenizer, vocabulary).save(job.data)
    files[WORD_COUNTS] = write_column(job.data, WORD_COUNTS, "count", counts)

    tokens = [result["tokens"] for result in tokenised]
    held_out = streams.gather_held_out(job, list(zip(parts, tokens, strict=True)))
    task = partial(streams.write_shards, job, bool(held_out))
    worded = [index for index, counted in enumerate(tokens) if counted]
    written = run_parts("write", task, worded, sizes=[sizes[index] for index in worded])
    trained = [index for index in worded if "train" in tokens[index]]
    shares = streams.shares_in_train(job, held_out, trained) if held_out else {}
    for result in chain(tokenised, *(shards.values() for shards in written)):
        files |= result["files"]
    splits = {}
    for split in SPLITS:
        shards = [found[split] for found in written if split in found]
        splits[split] = {
            key: sum(s[key] for s in shards) for key in ("tokens", "sentences", "unknown")
        }
        splits[split] |= {
            "shard_tokens": [s["size"] for s in shards],
            "in_train": shares.get(split),
        }
    if job.is_weighted:
        train_shards = sorted(n for n in files if n.startswith("train-"))
        stored = [found["train"]["size"] for found in written if "train" in found]
        files |= write_blocks(job.data, train_shards, stored, executor, job.scratch)
    is_word = job.tokenizer.name == "word" and not job.settings.like
    return files, {
        "tokenizer": str(tokenizer),
        "vocabulary_size": len(vocabulary),
        "closed_vocabulary": is_closed and bool(counts[vocabulary.unk_id] > seen_counts[0]),
        "distinct_words": words.size - 3,
        "coverage": _coverage(counts, vocabulary),
        "documents": tally.pop("documents"),
        "skipped": dict(sorted((+tally).items())),
        "looks_tokenised": is_word and tokenised[0]["looks_tokenised"],
        "splits": splits,
    }


def _coverage(counts: NDArray[np.int64], vocabulary: Vocabulary) -> dict[str, float]:
    """The share of train's words that the most frequent entries of the vocabulary cover."""
    known = np.delete(counts, vocabulary.marker_ids)
    covered = np.append(0, np.cumsum(np.sort(known)[::-1]))
    sizes = [size for size in (100, 1000, 10_000, 50_000) if size < len(known)] + [len(known)]
    return {str(size): covered[size] / (covered[-1] + counts[vocabulary.unk_id]) for size in sizes}
