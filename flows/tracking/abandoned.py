"""Closing, in MLflow and Prefect, the runs whose process died before it could."""

from contextlib import suppress

from mlflow import MlflowClient
from prefect.client.orchestration import get_client
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed

from dsre.storage.journal import journals
from dsre.storage.mlflow.runs import end_abandoned, open_client
from dsre.storage.workspace import Workspace


def close_abandoned(workspace: Workspace, mlflow: MlflowClient | None = None) -> None:
    for journal in journals(workspace, ".unclosed"):
        if journal.is_running():
            continue
        mlflow = mlflow or open_client(workspace)
        end_abandoned(mlflow, journal.id)
        with get_client(sync_client=True) as prefect, suppress(ObjectNotFound):  # it ran on another server
            for flow_run in journal.read().get("flow_run", []):
                state = prefect.read_flow_run(flow_run).state
                if state and state.is_running():
                    prefect.set_flow_run_state(flow_run, Crashed(message="Its process was killed."), force=True)
        journal.unclosed.unlink(missing_ok=True)
