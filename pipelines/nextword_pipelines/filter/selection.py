"""Moore and Lewis's selection: builds an in-domain and a general model, and filters by the two."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from nextword.errors import UserError
from nextword.executor import Executor
from nextword.ngram.settings import NgramSettings
from nextword.settings import as_list
from nextword.storage.claims import claim
from nextword.storage.folder import Folder, PathLike
from nextword.storage.manifest import Stored
from nextword.text.settings import ReadSettings
from nextword_pipelines.filter.band import KIND
from nextword_pipelines.filter.job import Job, checked_corpus
from nextword_pipelines.filter.settings import BandSettings, FilterSettings, SelectSettings
from nextword_pipelines.filter.side_texts import reading_of
from nextword_pipelines.filter.tuning import model_of_kept
from nextword_pipelines.ngram import store_ngram
from nextword_pipelines.prepare import PrepareSettings
from nextword_pipelines.prepare.codec_settings import CodecSettings

IN_DOMAIN, GENERAL = "in-domain", "general"


def run(
    in_domain: PathLike | Sequence[PathLike],
    pool: PathLike | Sequence[PathLike],
    out: PathLike | Folder,
    settings: SelectSettings,
    executor: Executor,
) -> Stored:
    def part(cls: type[Any]) -> dict[str, Any]:
        return {field.name: getattr(settings, field.name) for field in fields(cls)}

    with checked_corpus(pool, out, settings) as checked:
        root, sample = checked.out, checked.work / "sample"
        counting = NgramSettings(order=settings.order, vocab_min_count=settings.vocab_min_count)
        with claim(root, KIND):
            reading = reading_of(as_list(in_domain)[0], PrepareSettings(**part(CodecSettings)))
            model = store_ngram(in_domain, root / IN_DOMAIN, counting, reading, executor)
        tokens = model.manifest.info["tokens"]
        drawing = FilterSettings(
            **part(ReadSettings), lines=settings.lines, by="random", budget=tokens
        )
        job = Job.of(
            model.root.uri,
            replace(checked, out=sample, work=checked.work / "sampling"),
            drawing,
            executor,
        )
        drawn = replace(job, is_text_only=True).run(executor)
        if 2 * drawn.manifest.info["kept_tokens"] < min(tokens, drawn.manifest.info["tokens"]):
            raise UserError(
                "The pool's documents are too long to draw a sample of the in-domain text's size "
                f"({tokens:,} tokens); give --lines, or more in-domain text."
            )
        general = model_of_kept(
            drawn.data, model, root / GENERAL, settings.order, settings, executor
        )
        band = part(BandSettings)
        band.update({} if settings.has_band else {"max": 0.0})
        choosing = FilterSettings(**band, against=general.root.uri)
        return Job.of(model.root.uri, checked, choosing, executor).run(executor)
