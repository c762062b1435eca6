"""The one way in to MLflow: its environment, the embedded store and its errors."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from nextword.errors import UserError
from nextword.storage.staging import staged

if TYPE_CHECKING:
    from mlflow import MlflowClient

MISSING = ("RESOURCE_DOES_NOT_EXIST", "NOT_FOUND")
TAKEN = ("RESOURCE_ALREADY_EXISTS", "ALREADY_EXISTS")

UNITY_CATALOG = "databricks-uc"

_SQLITE = "sqlite:///"
_PROBE_SECONDS = 5

# A variable that the user has set is left alone.
_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # MLflow's own defaults wait four minutes for a server that is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "60",
    # These would copy the working folder's project files and variable names into a model.
    "MLFLOW_UV_AUTO_DETECT": "false",
    "MLFLOW_RECORD_ENV_VARS_IN_MODEL_LOGGING": "false",
}


class MlflowUnavailableError(UserError):
    """MLflow did not answer or refused a request; the same call may succeed later."""


def configure_environment() -> None:
    """Make MLflow quiet, private and quick to give up. Call it before importing `mlflow`."""
    for variable, value in _ENVIRONMENT.items():
        os.environ.setdefault(variable, value)


def is_installed() -> bool:
    """A machine that only trains may lack MLflow."""
    return find_spec("mlflow") is not None


def tracking_uri() -> str:
    """Return MLFLOW_TRACKING_URI, or else the embedded store in the working folder."""
    return os.environ.get("MLFLOW_TRACKING_URI") or _sqlite_uri(Path("mlflow.db").absolute())


def registry_uri() -> str:
    """Return where the names are. As in MLflow, Databricks keeps them in Unity Catalog."""
    uri = tracking_uri()
    return os.environ.get("MLFLOW_REGISTRY_URI") or re.sub("^databricks(?=:|$)", UNITY_CATALOG, uri)


def location() -> str:
    """Return where MLflow is, fit to print."""
    return _without_password(tracking_uri().removeprefix(_SQLITE))


def store_exists() -> bool:
    """Return False only for an embedded store that nothing has created yet."""
    database = embedded_database()
    return database is None or database.exists() or registry_uri() != tracking_uri()


@contextmanager
def connect() -> Iterator[MlflowClient]:
    """Yield a client, and turn MLflow's failures inside the block into one clear error."""
    if not is_installed():
        raise MlflowUnavailableError("MLflow is not installed; install the package `mlflow`.")
    configure_environment()
    import requests
    from mlflow import MlflowClient, MlflowException
    from sqlalchemy.exc import SQLAlchemyError

    uri, database = tracking_uri(), embedded_database()
    try:
        if database is not None:
            _create_database(database)
        elif uri.startswith(("http://", "https://")):
            # Uploads need a long time-out; a server that hangs must not cost that long.
            with suppress(requests.exceptions.SSLError):  # MLflow has its own TLS settings
                requests.head(f"{uri.rstrip('/')}/health", timeout=_PROBE_SECONDS)
        yield MlflowClient(uri, registry_uri())
    except (MlflowException, SQLAlchemyError, requests.RequestException) as error:
        raise MlflowUnavailableError(_explain(error)) from error
    except ModuleNotFoundError as error:  # a database's driver, or an artifact store's
        raise MlflowUnavailableError(
            f"MLflow at {location()} needs the module {error.name}; install it."
        ) from error


@contextmanager
def tolerating(error_codes: Collection[str]) -> Iterator[None]:
    """Leave the block quietly when MLflow answers with one of these codes."""
    from mlflow import MlflowException

    try:
        yield
    except MlflowException as error:
        if error.error_code not in error_codes:
            raise


def embedded_database() -> Path | None:
    """The SQLite file, unless the store is elsewhere."""
    uri = tracking_uri()
    return (
        Path(uri.removeprefix(_SQLITE).split("?")[0]).absolute()
        if uri.startswith(_SQLITE)
        else None
    )


def _sqlite_uri(path: Path) -> str:
    """Absolute, as MLflow caches stores by address, unless an address cannot hold the path."""
    return f"{_SQLITE}{os.path.relpath(path) if re.search('[%?]', str(path)) else path}"


def _create_database(database: Path) -> None:
    """Create the store aside and move it in: MLflow's own set-up survives no race and no kill."""
    from mlflow import MlflowClient

    if not database.exists():
        with FileLock(database.parent / "mlruns" / ".lock"):
            if not database.exists():
                with staged(database, is_durable=True) as new:
                    MlflowClient(_sqlite_uri(new)).search_experiments()


def _explain(error: Exception) -> str:
    detail = _without_password(str(error).strip().splitlines()[0])
    if "Max retries exceeded" in detail or "timed out" in detail:
        return (
            f"MLflow at {location()} does not answer; start the server or correct "
            "MLFLOW_TRACKING_URI, then repeat the command."
        )
    return f"MLflow at {location()} failed ({detail[:300]}); check MLFLOW_TRACKING_URI."


def _without_password(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)
