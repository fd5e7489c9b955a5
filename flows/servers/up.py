"""`dsre up`: a Prefect server, the deployments, the MLflow UI and the review page."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from filelock import Timeout

from dsre.flows.plan import NO_SCHEDULE, config_path
from dsre.flows.servers.addresses import (
    HOST,
    Ports,
    answers,
    free_port,
    local_url,
    mlflow_page,
    mlflow_url,
    users_mlflow_server,
)
from dsre.flows.servers.announcement import announced, announced_port
from dsre.flows.servers.prefect_server import own_server, users_server
from dsre.flows.servers.processes import Server, python_server
from dsre.storage.privacy import kept_private
from dsre.storage.workspace import Workspace, read_json
from dsre_model.errors import DsreError, without_credentials
from dsre_model.progress import log


@dataclass(frozen=True)
class Services:
    prefect_url: str
    mlflow_url: str
    review_url: str
    servers: list[Server]  # the deployments' runner is last
    deployment: str  # the name of the one that runs every stage
    notes: list[str]  # on names and schedules, for the user

    def watch(self) -> Iterator[str]:
        """Yield what the deployments' runs log from now on, until a server stops, which raises an error."""
        with self.servers[-1].log.open(encoding="utf-8", errors="replace") as log:
            log.seek(0, os.SEEK_END)
            while True:
                yield without_credentials(log.read())
                for server in self.servers:
                    server.check_alive()
                time.sleep(0.5)


@contextmanager
def services(
    workspace: Workspace, prefect_port: int | None, mlflow_port: int | None, review_port: int | None, schedule: str = ""
) -> Iterator[Services]:
    """Start all four, except a server that the user has named. `schedule` is for dsre/extract."""
    if schedule not in ("", NO_SCHEDULE):
        _check_schedule(schedule)
    with kept_private(workspace), ExitStack() as stack:
        if port := announced_port():
            raise DsreError(f"`dsre up` already runs in this folder, at {local_url(port)}.\nUse it, or stop it first.")
        try:
            stack.enter_context(workspace.lock("up").acquire(blocking=False))
        except Timeout:
            raise DsreError(f"`dsre up` already serves {workspace.root}.\nUse it, or stop it first.") from None
        usual = Ports.of(workspace)
        ports = Ports(
            free_port(prefect_port, usual.prefect),
            free_port(mlflow_port, usual.mlflow),
            free_port(review_port, usual.review),
        )
        ports.remember(workspace)
        servers: list[Server] = []

        def start_mlflow() -> None:
            if not users_mlflow_server():
                servers.append(stack.enter_context(_mlflow_ui(workspace, ports.mlflow)))

        if environment := stack.enter_context(users_server()):
            prefect_url, kind = environment["PREFECT_UI_URL"], "shared"
            start_mlflow()
        else:
            prefect_url, kind = local_url(ports.prefect), "own"
            environment = {"PREFECT_API_URL": f"{prefect_url}/api"}
            prefect = stack.enter_context(own_server(workspace, ports.prefect, ui=True))
            start_mlflow()
            prefect.wait()
            servers.append(prefect.server)
            stack.enter_context(announced(ports.prefect))

        page = ["dsre.flows.servers.review", str(workspace.root), str(ports.review)]
        servers.append(review := stack.enter_context(python_server(workspace, "review", page, {})))

        ready = workspace.root / "locks" / "deployments.ready"
        ready.unlink(missing_ok=True)
        command = ["dsre.flows.servers.deployments", str(workspace.root), str(ready), schedule, kind]
        runner = stack.enter_context(python_server(workspace, "deployments", command, environment))
        runner.wait_until(ready.exists)
        if not users_mlflow_server():
            servers[0].wait_until(lambda: answers(ports.mlflow, "/health"))
        review.wait_until(lambda: answers(ports.review, "/"))
        yield Services(
            prefect_url, _runs_page(workspace), local_url(ports.review), [*servers, runner], **read_json(ready)
        )


def _runs_page(workspace: Workspace) -> str:
    """Return the address of the table of this folder's runs, since MLflow's home page shows none."""
    from dsre.storage.mlflow.runs import Tracker, experiment_name

    try:
        tracker = Tracker(workspace, experiment_name(is_demo=config_path(None, demo=True) is None), "")
    except DsreError as error:  # a run would say the same, and the UI may help to mend it
        log.warning("%s", error)
        return mlflow_url(workspace)
    return mlflow_url(workspace) + mlflow_page(f"experiments/{tracker.experiment_id}/runs")


def _check_schedule(schedule: str) -> None:
    from prefect.schedules import Cron

    try:
        Cron(schedule)
    except ValueError as error:
        raise DsreError(f'{schedule!r} is not a cron schedule.\nFor Mondays at 06:00 UTC, give "0 6 * * 1".') from error


@contextmanager
def _mlflow_ui(workspace: Workspace, port: int) -> Iterator[Server]:
    from dsre.storage.mlflow.runs import artifact_root, open_client, tracking_uri

    open_client(workspace)  # creates the database under its lock
    # One worker and no jobs take a fifth of the default's memory and start-up time.
    command = ["mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    command += ["--default-artifact-root", artifact_root(workspace), "--app-name", "dsre"]  # see same_origin.py
    environment = {
        "MLFLOW_BACKEND_STORE_URI": tracking_uri(workspace),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
    }
    with python_server(workspace, "mlflow", command, environment) as server:
        yield server
