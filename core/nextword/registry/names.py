"""Turns `models:/NAME@ALIAS` or `models:/NAME/VERSION` into a model folder on this disk."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlparse
from urllib.request import url2pathname

from nextword.errors import UserError, unknown_name
from nextword.registry.store import (
    MISSING,
    connect,
    is_installed,
    location,
    registry_uri,
    store_exists,
    tolerating,
    tracking_uri,
)
from nextword.storage.folder import Folder
from nextword.storage.manifest import fetched_once, fingerprint_of, open_stored

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion, RegisteredModel

SCHEME = "models:/"
CHAMPION, CHALLENGER = "champion", "challenger"
MODEL_FOLDER = "data/model"  # where an MLflow model keeps ours

_REFERENCE = re.compile(rf"{SCHEME}(?P<name>[^/@]+)(@(?P<alias>[\w-]+)|/(?P<number>[0-9]{{1,9}}))")


@dataclass(frozen=True)
class Version:
    name: str
    number: int

    @property
    def uri(self) -> str:
        return f"{SCHEME}{self.name}/{self.number}"


def check_name(name: str) -> None:
    """Refuse a name that could not be written in a `models:/` address."""
    if not re.fullmatch(r"\w[\w.-]{0,199}", name):
        raise UserError(
            f"{name!r} cannot name a registered model; use up to 200 letters, digits, '_', '.' "
            "and '-', starting with a letter or digit."
        )
    if registry_uri().startswith("uc:"):
        raise UserError(
            "The open-source Unity Catalog keeps no aliases or tags, which nextword's versions "
            "need; set MLFLOW_REGISTRY_URI to an MLflow server or to databricks-uc."
        )


def require_store(name: str) -> None:
    """Looking a name up must not create an empty store."""
    if is_installed() and not store_exists():
        raise UserError(
            f"There is no registry at {location()} to hold {name!r}; go to the folder where it "
            "was registered, or set MLFLOW_TRACKING_URI."
        )


def find_registered(client: MlflowClient, name: str) -> RegisteredModel | None:
    with tolerating(MISSING):
        return client.get_registered_model(name)
    return None


def get_registered(client: MlflowClient, name: str) -> RegisteredModel:
    if registered := find_registered(client, name):
        return registered
    if known := [model.name for model in client.search_registered_models()]:
        raise unknown_name("registered model", name, known)
    raise UserError(f"{location()} holds no models yet; register {name!r} first.")


def get_version(client: MlflowClient, name: str, number: int) -> ModelVersion:
    with tolerating(MISSING):
        return client.get_model_version(name, str(number))
    raise UserError(f"{name} has no version {number}; `nextword info {SCHEME}{name}` lists them.")


def list_versions(client: MlflowClient, name: str) -> list[ModelVersion]:
    """Return a name's versions with their tags, oldest first."""
    from mlflow.entities.model_registry.model_version_search import ModelVersionSearch

    found: list[ModelVersion] = []
    token = None
    with tolerating(MISSING):
        while True:
            page = client.search_model_versions(f"name = '{name}'", page_token=token)
            found, token = [*found, *page], page.token
            if not token:
                break
    # Unity Catalog's search leaves the tags out.
    whole = (
        client.get_model_version(name, v.version) if isinstance(v, ModelVersionSearch) else v
        for v in found
    )
    return sorted(whole, key=lambda version: int(version.version))


def alias_numbers(registered: RegisteredModel) -> dict[str, int]:
    return {alias: int(number) for alias, number in registered.aliases.items()}


def find_version(reference: str) -> Version:
    """The version that a `models:/` address means at this moment."""
    parts = _REFERENCE.fullmatch(reference)
    if parts is None:
        raise UserError(
            f"{reference} does not name a version; write {SCHEME}NAME@{CHAMPION} or {SCHEME}NAME/1."
        )
    name, alias = parts["name"], parts["alias"]
    require_store(name)
    with connect() as client:
        aliases = alias_numbers(get_registered(client, name))
    if alias is None:
        return Version(name, int(parts["number"]))
    if alias not in aliases:
        raise UserError(
            f"{name} has no alias {alias!r}; use {' or '.join(aliases) or 'a version number'}."
        )
    return Version(name, aliases[alias])


def resolve(reference: str) -> str:
    """The model folder of a registered version. None of the code stored with it is fetched."""
    version = find_version(reference)
    with connect() as client:
        get_version(client, version.name, version.number)
        source = client.get_model_version_download_uri(version.name, str(version.number))
        if urlparse(source).scheme in ("", "file"):
            return f"{url2pathname(urlparse(source).path)}/{MODEL_FOLDER}"

        def fetch(folder: Folder) -> None:
            # Unity Catalog's storage opens only to a request that names the version.
            fetched = download(f"{version.uri}/{MODEL_FOLDER}", folder.path("download"))
            open_stored(fetched).check(checksums=True)
            for path in fetched.iterdir():
                path.rename(folder.path(path.name))
            folder.delete("download")

        return fetched_once(fingerprint_of(location(), source), fetch).root.uri  # it never changes


def download(uri: str, folder: str) -> Path:
    """Copy an artifact into `folder`. Call it inside `connect`."""
    from mlflow.artifacts import download_artifacts

    stores = {"tracking_uri": tracking_uri(), "registry_uri": registry_uri()}
    return Path(download_artifacts(uri, dst_path=folder, **stores))
