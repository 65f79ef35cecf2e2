"""The tracking store: the one at `MLFLOW_TRACKING_URI`, or an SQLite database in the workdir."""

import logging
import os
import shutil
import sqlite3
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from mlflow import MlflowClient
from sqlalchemy import URL, Engine, event

from harness.errors import InputError
from harness.storage import compute_hash, write_atomically, write_text
from harness.tracking.relocation import relocate_experiments

logger = logging.getLogger(__name__)

EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
DEFAULT_EXPERIMENT_ID = "0"


@dataclass(frozen=True)
class Store:
    """The tracking store of `workdir`, an absolute path."""

    workdir: Path

    @property
    def external_uri(self) -> str | None:
        return os.environ.get("MLFLOW_TRACKING_URI") or None

    @property
    def database_path(self) -> Path:
        return self.workdir / "runs" / "mlflow.db"

    @property
    def artifact_directory(self) -> Path:
        return self.workdir / "runs" / "artifacts"

    @property
    def uri(self) -> str:
        return self.external_uri or _build_sqlite_uri(self.database_path)

    def connect(self) -> MlflowClient:
        """Return a client, after creating, replacing or relocating the local database if needed.

        The caller holds the workdir lock.
        """
        if self.external_uri:
            return MlflowClient(self.external_uri)
        if self.database_path.is_file() and _is_corrupt(self.database_path):
            self._back_up_database()
        if not self.database_path.is_file():
            self._create_database()
        client = MlflowClient(self.uri)
        relocate_experiments(client, self.artifact_directory)
        return client

    def get_experiment_name(self, report_name: str) -> str:
        """Return `MLFLOW_EXPERIMENT_NAME` if it is set for an external store, or `report_name`."""
        if not self.external_uri:
            return report_name
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or report_name
        if self.external_uri.startswith("databricks") and not name.startswith("/"):
            raise InputError(
                "Databricks names an experiment by its workspace path. Set "
                f"MLFLOW_EXPERIMENT_NAME to one such as /Users/you@example.com/{report_name}."
            )
        return name

    def ensure_experiment(self, client: MlflowClient, name: str) -> str:
        """Return the id of the experiment `name`, which is created or restored if needed."""
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            location = None if self.external_uri else self.artifact_directory.as_uri()
            return str(client.create_experiment(name, location, EXPERIMENT_TAGS))
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        return str(experiment.experiment_id)

    def ensure_owner_id(self) -> str:
        """Return an id that differs between workdirs, including a workdir and its copy."""
        path = self.workdir / "runs" / "mlflow-owner"
        if not path.is_file():
            write_text(path, uuid.uuid4().hex)
        return compute_hash(path.read_bytes().hex(), str(self.workdir))[:16]

    def _create_database(self) -> None:
        """Create it atomically: MLflow cannot open a database whose creation was interrupted."""
        # MLflow initializes a URI once in a process, so the path must be unique.
        with tempfile.TemporaryDirectory() as directory, disable_fsync():
            new_path = Path(directory, self.database_path.name)
            MlflowClient(_build_sqlite_uri(new_path)).delete_experiment(DEFAULT_EXPERIMENT_ID)
            with write_atomically(self.database_path) as partial_path:
                Path(f"{self.database_path}-journal").unlink(missing_ok=True)
                shutil.copyfile(new_path, partial_path)

    def _back_up_database(self) -> None:
        backup_path = self.database_path.with_name(f"mlflow.corrupt-{time.time_ns()}.db")
        self.database_path.rename(backup_path)
        logger.warning(
            f"{self.database_path} is corrupt. It was renamed to {backup_path.name}, and the "
            "MLflow store is rebuilt from the reports."
        )


@contextmanager
def disable_fsync() -> Iterator[None]:
    """Speed up commits to a new database, in which a power failure can lose nothing of a user's."""

    def configure_connection(connection: object, _: object) -> None:
        if isinstance(connection, sqlite3.Connection):
            connection.execute("PRAGMA synchronous = OFF")

    event.listen(Engine, "connect", configure_connection)
    try:
        yield
    finally:
        event.remove(Engine, "connect", configure_connection)


def _build_sqlite_uri(database_path: Path) -> str:
    """Escape the path: a literal `?` or `%` in the URI would select another file."""
    return URL.create("sqlite", database=str(database_path)).render_as_string()


def _is_corrupt(database_path: Path) -> bool:
    if not database_path.stat().st_size:
        return True
    try:
        with closing(sqlite3.connect(database_path, timeout=20)) as connection:
            return bool(connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",))
    except sqlite3.OperationalError:  # A lock or a permission error is not corruption.
        raise
    except sqlite3.DatabaseError:
        return True
