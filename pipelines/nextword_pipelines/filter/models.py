"""Finds the models that score a corpus, and opens them wherever a task runs."""

import os
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from nextword.errors import UserError
from nextword.loading import load
from nextword.model import LanguageModel
from nextword.progress import note
from nextword.storage.folder import Folder, PathLike
from nextword.storage.manifest import MANIFEST, Stored, fingerprint_of, open_stored
from nextword_pipelines.filter.settings import FilterSettings

_BLANK = "{}"  # in an address, for the value of a document's field


@dataclass(frozen=True)
class Models:
    """Holds, for each name, the scoring model and then the general model of --against, if any."""

    stored: dict[str, list[Stored]]
    _opened: dict[str, LanguageModel] = field(default_factory=dict)  # by content fingerprint

    @classmethod
    def find(cls, model: PathLike, settings: FilterSettings, is_embedded: bool) -> "Models":
        """Open the models, except those in an object store that only a cluster's workers need."""
        found = cls({})
        for name in _names(model, settings):
            found.stored[name] = []
            for is_general, given in enumerate(filter(None, [model, settings.against])):
                address = _filled(given, name, settings)
                place = None if isinstance(address, LanguageModel) else Folder.at(address)
                is_folder = bool(place and place.exists(MANIFEST))
                if place and is_folder and not (is_embedded or place.is_local):
                    found.stored[name].append(open_stored(place))
                    continue
                tokenizer = (
                    None if is_general and is_folder else _tokenizer(address, name, settings)
                )
                found.stored[name].append(stored := _checked(opened := load(address, tokenizer)))
                found._opened[stored.content_fingerprint] = opened
                if settings.normalize and opened.tokenizer_is_assumed:
                    raise UserError(
                        f"--normalize needs the SentencePiece model that {address} was built "
                        "with; name it with --tokenizer."
                    )
            found._note_mismatch(name)
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.stored,)

    @property
    def is_quick(self) -> bool:
        return all(model.is_quick for model in self._opened.values())

    def fingerprints(self, settings: FilterSettings) -> dict[str, str]:
        """Return for each name a digest of its models and the normaliser, to check cut-offs by."""
        listed = {
            name: [
                *(each.content_fingerprint for each in pair),
                *filter(None, [settings.normalize]),
            ]
            for name, pair in self.stored.items()
        }
        return {name: fingerprint_of(*ps) if ps[1:] else ps[0] for name, ps in listed.items()}

    def open(self, name: str) -> list[LanguageModel]:
        models = []
        for stored in self.stored[name]:
            if (key := stored.content_fingerprint) not in self._opened:
                if _checked(model := load(stored.root.uri)).content_fingerprint != key:
                    raise UserError(f"{stored.root} has been replaced; run the command again.")
                self._opened[key] = model
            models.append(self._opened[key])
        return models

    def shared_in(self, work: Folder) -> "Models":
        """Copy the models that were opened here to a folder that a cluster's workers can read."""

        def shared(stored: Stored) -> Stored:
            key = stored.content_fingerprint
            return stored.copy_to(work / f"model-{key}") if key in self._opened else stored

        return Models({name: list(map(shared, pair)) for name, pair in self.stored.items()})

    def _note_mismatch(self, name: str) -> None:
        opened = [self._opened.get(stored.content_fingerprint) for stored in self.stored[name]]
        if len({(m.codec.tokenizer, len(m.vocabulary)) for m in opened if m}) > 1:
            note(
                "The two models differ in their vocabulary or tokenizer, so unknown words skew the "
                "difference; build the general one with --like MODEL, or use `nextword select`."
            )


def _unpickled(stored: dict[str, list[Stored]]) -> Models:
    keys = (each.content_fingerprint for pair in stored.values() for each in pair)
    return Models(stored, _opened_for(*keys))


@lru_cache(maxsize=1)
def _opened_for(*fingerprints: str) -> dict[str, LanguageModel]:
    """Return the store of a worker's open models, which lasts until a job needs others."""
    return {}


def _checked(model: LanguageModel) -> Stored:
    if not (model.stored and model.is_distribution):
        raise UserError(
            "Filtering needs a stored model whose scores are probabilities; "
            "build one with a smoothing other than stupid-backoff."
        )
    return model.stored


def _names(model: PathLike, settings: FilterSettings) -> list[str]:
    """Return the values of the field for which there is a model. Else, the model's file name."""
    if isinstance(model, LanguageModel) and not settings.model_field:
        return [""]
    parent, _, last = Folder.at(model).uri.rpartition("/")
    if not settings.model_field:
        return [last.partition(".")[0]]
    start, blank, end = last.partition(_BLANK)
    if not blank:
        raise UserError("With --model-field, MODEL's name holds {}, as in 'lm/{}.arpa.bin'.")
    fitting = [n for n in Folder(parent).names() if n.startswith(start) and n[0] != "."]
    names = [name[len(start) : len(name) - len(end)] for name in fitting if name.endswith(end)]
    if not any(names):
        raise UserError(f"No model fits {os.fspath(model)}; check the path.")
    return list(filter(None, names))


def _filled(address: Any, name: str, settings: FilterSettings) -> Any:
    return os.fspath(address).replace(_BLANK, name) if settings.model_field else address


def _tokenizer(address: PathLike, name: str, settings: FilterSettings) -> str | None:
    """Return the named tokenizer, or else the en.sp.model that CCNet keeps beside en.arpa.bin."""
    if settings.tokenizer:
        return _filled(settings.tokenizer, name, settings)
    if settings.normalize and not isinstance(address, LanguageModel):
        beside = Folder(f"{Folder.at(address).uri.removesuffix('.arpa.bin')}.sp.model")
        return beside.uri if beside.exists() and Folder.at(address).info().is_file else None
    return None
