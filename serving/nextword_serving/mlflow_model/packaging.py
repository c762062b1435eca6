"""Stores a model as an MLflow model that runs where nextword is not installed."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import nextword
from nextword.mixture.model import MixtureModel
from nextword.model import LanguageModel
from nextword.neural.families import FAMILIES
from nextword.registry.names import MODEL_FOLDER
from nextword.storage.manifest import LINEAGE, MANIFEST

if TYPE_CHECKING:
    from mlflow import MlflowClient

ARTIFACT = "model"

_LOADER = Path(__file__).with_name("nextword_pyfunc.py")
_LIBRARIES = (
    "filelock",
    "numba",
    "numpy",
    "pandas",
    "pyarrow",
    "rapidfuzz",
    "regex",
    "tqdm",
    "xxhash",
)
_NEURAL_LIBRARIES = ("safetensors", "torch")
_TOKENIZER_LIBRARIES = {
    "huggingface": "tokenizers",
    "icu": "icu4py",
    "jieba": "jieba",
} | dict.fromkeys(("bpe", "unigram", "sentencepiece"), "sentencepiece")


def requirements(model: LanguageModel) -> list[str]:
    """What the bundled library needs for this model, at the versions installed here."""
    names = sorted({*_LIBRARIES, *filter(None, _own_libraries(model))})
    return [f"{name}=={metadata.version(name).split('+')[0]}" for name in names]


def _own_libraries(model: LanguageModel) -> Iterator[str | None]:
    assert model.stored is not None
    yield _TOKENIZER_LIBRARIES.get(model.codec.tokenizer.name)
    if isinstance(model, MixtureModel):
        for member in model.models:
            yield from _own_libraries(member)
    elif model.stored.manifest.kind == "neural":
        yield from _NEURAL_LIBRARIES
        yield FAMILIES.package_of(model.stored.manifest.settings["family"])


def upload_model(client: MlflowClient, run_id: str, model: LanguageModel) -> None:
    """Put the model among a run's artifacts, unless it is there already and may be in use."""
    from mlflow.models import Model
    from mlflow.pyfunc import save_model

    from nextword_serving.mlflow_model.nextword_pyfunc import signature

    assert model.stored is not None
    stored, descriptor = model.stored, f"{ARTIFACT}/MLmodel"
    if any(file.path == descriptor for file in client.list_artifacts(run_id, ARTIFACT)):
        return
    # The model's own files go straight from its folder, which spares a second copy of them.
    for name in stored.manifest.files:
        within = PurePosixPath(stored.data.path(name)).relative_to(stored.root.path()).parent
        client.log_artifact(run_id, stored.data.path(name), f"{ARTIFACT}/{MODEL_FOLDER}/{within}")
    with tempfile.TemporaryDirectory() as scratch:
        data, package = Path(scratch, Path(MODEL_FOLDER).name), Path(scratch, "package")
        data.mkdir()
        (data / MANIFEST).write_bytes(stored.manifest.to_json())
        if stored.root.exists(LINEAGE):
            (data / LINEAGE).write_bytes(stored.root.read_bytes(LINEAGE))
        save_model(
            str(package),
            loader_module=_LOADER.stem,
            data_path=str(data),
            code_paths=[str(Path(nextword.__file__).parent), str(_LOADER)],
            pip_requirements=requirements(model),
            mlflow_model=Model(artifact_path=ARTIFACT, run_id=run_id, signature=signature()),
        )
        last = (package / "MLmodel").rename(Path(scratch, "MLmodel"))  # it marks the upload whole
        client.log_artifacts(run_id, str(package), ARTIFACT)
        client.log_artifact(run_id, str(last), ARTIFACT)
