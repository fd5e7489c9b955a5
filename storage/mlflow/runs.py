"""MLflow. Runs are always named by id: the fluent API loses its parent run inside tasks."""

import json
import logging
import os
import shlex
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Metric, Param, RunTag
from mlflow.entities import Run as StoredRun
from mlflow.exceptions import MlflowException

from dsre.storage.workspace import Workspace, users_tracking_uri
from dsre_model.errors import DsreError, without_credentials

DESCRIPTION = "mlflow.note.content"  # the tag that a run's page shows as Markdown
_DIGEST_LENGTH = 32  # MLflow holds 36 characters at most
_STORED_PATHS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}

logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)  # it prints the traceback of what it raises


class TrackingError(DsreError):
    pass


def cause_of(error: Exception) -> str:
    """Return the start of one of MLflow's messages. They repeat its URI, so raise from None to hide a password."""
    return without_credentials(" ".join(str(error).split()))[:300]


@contextmanager
def explained() -> Iterator[None]:
    """Turn any error into a TrackingError, since MLflow lets those of its database, server and disk through."""
    try:
        yield
    except Exception as error:
        raise TrackingError(
            f"MLflow could not record this run: {cause_of(error)}\n"
            "Check its server or the disk. What was computed is kept, and the next run logs it."
        ) from None


def experiment_name(is_demo: bool) -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or ("dsre (synthetic demo)" if is_demo else "dsre")


def tracking_uri(workspace: Workspace) -> str:
    return users_tracking_uri() or f"sqlite:///{_database(workspace)}"


def _database(workspace: Workspace) -> Path:
    return workspace.root / "mlflow" / "mlflow.db"


def artifact_root(workspace: Workspace) -> str:
    return (workspace.root / "mlflow" / "artifacts").as_uri()


def open_client(workspace: Workspace) -> MlflowClient:
    # Two processes that create the database at once leave it broken for good.
    is_own = not users_tracking_uri()
    with workspace.lock("mlflow") if is_own or workspace.root.exists() else nullcontext():
        if is_own:
            (workspace.root / "mlflow").mkdir(exist_ok=True)
        try:
            client = MlflowClient(tracking_uri(workspace))
            client.search_experiments(max_results=1)
        except Exception as error:
            raise DsreError(
                f"MLflow cannot be opened: {cause_of(error)}\n"
                "Check MLFLOW_TRACKING_URI and its server. Without that variable, runs are kept in the workspace."
            ) from None
        if is_own:
            _follow_move(workspace)
    return client


def _follow_move(workspace: Workspace) -> None:
    """Rewrite the absolute paths in the database of a workspace that was moved. MLflow has no call for that."""
    root = artifact_root(workspace)
    with closing(sqlite3.connect(_database(workspace), timeout=60)) as database, database:
        query = "SELECT artifact_location FROM experiments WHERE artifact_location LIKE 'file:%/mlflow/artifacts'"
        for old in {location for (location,) in database.execute(query)} - {root}:
            for table, column in _STORED_PATHS.items():
                database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old, root))


@dataclass(frozen=True)
class Run:
    client: MlflowClient
    experiment_id: str
    id: str

    @explained()
    def log(
        self,
        params: Mapping[str, object] | None = None,
        metrics: Mapping[str, float | None] | None = None,
        tags: Mapping[str, object] | None = None,
        model_id: str | None = None,
    ) -> None:
        """Log all that is not None. With `model_id`, the metrics are that logged model's too."""
        self.client.log_batch(
            self.id,
            metrics=self._points(metrics or {}, 0, model_id),
            params=[Param(name, str(value)) for name, value in (params or {}).items() if value is not None],
            tags=[RunTag(name, str(value)) for name, value in (tags or {}).items() if value is not None],
        )

    @explained()
    def log_series(self, steps: Sequence[Mapping[str, float | None]], first: int) -> None:
        """Log the metrics of successive steps, the first of which has that number."""
        points = [point for step, values in enumerate(steps, first) for point in self._points(values, step, None)]
        self.client.log_batch(self.id, metrics=points)

    def _points(self, values: Mapping[str, float | None], step: int, model_id: str | None) -> list[Metric]:
        now = int(time.time() * 1000)
        return [Metric(name, value, now, step, model_id) for name, value in values.items() if value is not None]

    @explained()
    def log_datasets(self, datasets: Mapping[str, tuple[str, Path]]) -> None:
        """Log each dataset by its name, digest and path."""
        inputs = [
            DatasetInput(Dataset(name, digest[:_DIGEST_LENGTH], "local", json.dumps({"uri": str(path)})))
            for name, (digest, path) in datasets.items()
        ]
        try:
            self.client.log_inputs(self.id, inputs)
        except MlflowException:  # another run has added the same dataset at this moment, and now it is there
            self.client.log_inputs(self.id, inputs)

    @explained()
    def log_table(self, rows: Sequence[Mapping[str, object]], name: str) -> None:
        self.client.log_table(self.id, {column: [row[column] for row in rows] for column in rows[0]}, name)

    @explained()
    def log_path(self, file: Path, folder: str | None = None) -> None:
        self.client.log_artifact(self.id, str(file), folder)

    def has_sibling(self, run_id: str) -> bool:
        """Tell whether another run is still there, and not deleted."""
        try:
            return self.client.get_run(run_id).info.lifecycle_stage == "active"
        except MlflowException:
            return False

    @explained()
    def end(self) -> None:
        self.client.set_terminated(self.id)

    @explained()
    def fail(self, error: BaseException) -> None:
        self.client.set_tag(self.id, "error", without_credentials(str(error))[:2000] or type(error).__name__)
        self.client.set_terminated(self.id, "FAILED" if isinstance(error, Exception) else "KILLED")


class Tracker:
    """Starts runs in one experiment, in the user's MLFLOW_TRACKING_URI or else in the workspace."""

    def __init__(self, workspace: Workspace, experiment: str, journal_id: str) -> None:
        self.client, self.journal_id = open_client(workspace), journal_id
        artifacts = None if users_tracking_uri() else artifact_root(workspace)
        tags = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens its pages for LLM traces
        with workspace.lock("mlflow"), explained():
            found = self.client.get_experiment_by_name(experiment)
            self.experiment_id = (
                found.experiment_id if found else self.client.create_experiment(experiment, artifacts, tags)
            )
        if found and found.lifecycle_stage == "deleted":
            # The user's own URI is in their environment already, and may hold a password.
            store = "" if users_tracking_uri() else f"MLFLOW_TRACKING_URI={shlex.quote(tracking_uri(workspace))} "
            raise DsreError(
                f"The MLflow experiment {experiment!r} was deleted, and its name is still taken.\n"
                "Set MLFLOW_EXPERIMENT_NAME to another, or run: "
                f"{store}mlflow experiments restore -x {self.experiment_id}"
            )

    @explained()
    def start(self, name: str, parent: Run | None = None, tags: Mapping[str, object] | None = None) -> Run:
        """Start a run, which the caller must end."""
        own = {"journal": self.journal_id} | ({"mlflow.parentRunId": parent.id} if parent else {})
        created = self.client.create_run(self.experiment_id, run_name=name, tags={**(tags or {}), **own})
        return Run(self.client, self.experiment_id, created.info.run_id)

    @contextmanager
    def run(self, name: str) -> Iterator[Run]:
        """Give a run that ends with the block, as finished, failed or killed."""
        run = self.start(name)
        try:
            yield run
        except BaseException as error:
            with suppress(Exception):  # the first error is the one to show, and the next run closes this one
                run.fail(error)
            raise
        run.end()


def runs_where(client: MlflowClient, condition: str, most: int = 1000) -> list[StoredRun]:
    """Return up to `most` runs, of any experiment, that meet a condition in MLflow's search syntax."""
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    return client.search_runs(experiments, condition, max_results=most)


@explained()
def end_abandoned(client: MlflowClient, journal_id: str) -> None:
    """Mark as killed the runs that a dead process left running."""
    for run in runs_where(client, f"tags.journal = '{journal_id}' and attributes.status = 'RUNNING'"):
        client.set_terminated(run.info.run_id, "KILLED")
