"""Keep the stored links between Prefect, MLflow and the review page working when `dsre up` gets other ports."""

import re
from collections.abc import Mapping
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
    by_path = {r"/\?extraction=": ports.review}  # a link's path tells which server it is to
    by_path |= {} if users_mlflow_server() else {"/#/": ports.mlflow}
    by_path |= {r"/[\w-]*runs/": ports.prefect} if owns_prefect else {}
    flow_runs = [each for journal in journals(workspace) for each in journal.read().get("flow_run", []) if each]
    for start in range(0, len(flow_runs), _RUNS_AT_ONCE):
        _links_in_prefect(flow_runs[start : start + _RUNS_AT_ONCE], by_path)
    if flow_runs:
        _links_in_mlflow(workspace, set(flow_runs), by_path)
    replace_json(done, asdict(ports))


def _moved(text: str, by_path: Mapping[str, int]) -> str:
    for path, port in by_path.items():
        text = re.sub(f"{_OWN_SERVER}(?={path})", local_url(port), text)
    return text


def _links_in_prefect(flow_runs: list[str], by_path: Mapping[str, int]) -> None:
    links = ArtifactFilter.model_validate(
        {"flow_run_id": {"any_": flow_runs}, "key": {"any_": ["mlflow-run", "report", "review"]}}
    )
    with get_client(sync_client=True) as prefect:
        for artifact in prefect.read_artifacts(artifact_filter=links):
            if (moved := _moved(str(artifact.data), by_path)) != artifact.data:
                prefect.update_artifact(artifact.id, ArtifactUpdate(data=moved))


@explained()
def _links_in_mlflow(workspace: Workspace, flow_runs: set[str], by_path: Mapping[str, int]) -> None:
    client = open_client(workspace)
    for run in runs_where(client, f"tags.`{DESCRIPTION}` LIKE '%http://{HOST}:%'", most=50_000):
        tags = run.data.tags
        for name in ("prefect.flow_run_url", DESCRIPTION) if tags.get("prefect.flow_run_id") in flow_runs else ():
            if (moved := _moved(tags.get(name, ""), by_path)) != tags.get(name, ""):
                client.set_tag(run.info.run_id, name, moved)
