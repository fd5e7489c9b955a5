"""Keep the stored links between Prefect's and MLflow's runs working when `dsre up` gets other ports."""

import re
from dataclasses import asdict

from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter

from dsre.flows.servers.addresses import HOST, Ports, local_url, users_mlflow_server
from dsre.storage.journal import journals
from dsre.storage.mlflow.runs import DESCRIPTION, explained, open_client, runs_where
from dsre.storage.workspace import Workspace, read_json, replace_json

_OWN_SERVER = rf"http://{re.escape(HOST)}:\d+"
_RUNS_AT_ONCE = 100


def follow_ports(workspace: Workspace, owns_prefect: bool) -> None:
    """Point the links of this workspace's runs at today's ports. Links to a server of the user's stay as they are."""
    ports, done = Ports.of(workspace), workspace.root / "linked-ports.json"
    if done.exists() and read_json(done) == asdict(ports):
        return
    flow_runs = [each for journal in journals(workspace) for each in journal.read().get("flow_run", []) if each]
    for start in range(0, len(flow_runs), _RUNS_AT_ONCE):
        if not users_mlflow_server():
            _links_to_mlflow(flow_runs[start : start + _RUNS_AT_ONCE], local_url(ports.mlflow))
    if owns_prefect:
        _links_to_prefect(workspace, set(flow_runs), local_url(ports.prefect))
    replace_json(done, asdict(ports))


def _links_to_mlflow(flow_runs: list[str], server: str) -> None:
    links = ArtifactFilter.model_validate(
        {"flow_run_id": {"any_": flow_runs}, "key": {"any_": ["mlflow-run", "report"]}}
    )
    with get_client(sync_client=True) as prefect:
        for artifact in prefect.read_artifacts(artifact_filter=links):
            if (moved := re.sub(_OWN_SERVER, server, str(artifact.data))) != artifact.data:
                prefect.update_artifact(artifact.id, ArtifactUpdate(data=moved))


@explained()
def _links_to_prefect(workspace: Workspace, flow_runs: set[str], server: str) -> None:
    client = open_client(workspace)
    for run in runs_where(client, f"tags.`prefect.flow_run_url` LIKE 'http://{HOST}:%'", most=50_000):
        tags = run.data.tags
        for name in ("prefect.flow_run_url", DESCRIPTION) if tags.get("prefect.flow_run_id") in flow_runs else ():
            if (moved := re.sub(rf"{_OWN_SERVER}(?=/[\w-]*runs/)", server, tags.get(name, ""))) != tags.get(name, ""):
                client.set_tag(run.info.run_id, name, moved)
