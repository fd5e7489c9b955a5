"""A team's servers: MLflow on PostgreSQL with proxied artifacts, and a Prefect server that needs a password."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient
from terminal import BIN, artifacts, command, dsre_json, dsre_up, environment, until, write_project

from dsre.flows.servers.addresses import answers, free_port

INITDB = shutil.which("initdb") or max(map(str, Path("/usr/lib/postgresql").glob("*/bin/initdb")), default=None)
PASSWORD = "hunter2"


@contextmanager
def running(arguments, log, **options):
    with log.open("w") as output, psutil.Popen(arguments, stdout=output, stderr=output, **options) as process:
        try:
            yield lambda: process.poll() is None or pytest.fail(log.read_text())
        finally:
            for each in (*process.children(recursive=True), process):
                with suppress(psutil.NoSuchProcess):
                    each.kill()


@pytest.fixture
def mlflow_on_postgresql(tmp_path):
    if not INITDB:
        pytest.skip("needs PostgreSQL")
    programs, database, port = Path(INITDB).resolve().parent, free_port(), free_port()
    owner = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}  # it refuses to run as root
    with tempfile.TemporaryDirectory() as data:
        if owner:
            shutil.chown(data, "nobody")
        subprocess.run(
            [INITDB, "--no-sync", "-A", "trust", "-U", "dsre", data], check=True, capture_output=True, **owner
        )
        server = [programs / "postgres", "-D", data, "-p", str(database), "-h", "127.0.0.1", "-k", data, "-F"]
        with running(server, tmp_path / "postgres.log", **owner) as alive:
            until(lambda: alive() and "ready to accept" in (tmp_path / "postgres.log").read_text())
            store = f"postgresql+psycopg2://dsre@127.0.0.1:{database}/postgres"
            line = f"server --host 127.0.0.1 --port {port} --workers 1 --backend-store-uri {store}"
            line += f" --artifacts-destination {tmp_path}/stored"
            settings = environment(tmp_path, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
            with running([BIN / "mlflow", *line.split()], tmp_path / "mlflow.log", env=settings, cwd=tmp_path) as alive:
                until(lambda: alive() and answers(port, "/health"))
                yield f"http://127.0.0.1:{port}"


@pytest.fixture
def prefect_with_a_password(tmp_path):
    port = free_port()
    settings = environment(tmp_path, PREFECT_SERVER_API_AUTH_STRING=f"me:{PASSWORD}", PREFECT_SERVER_UI_ENABLED="false")
    line = f"--factory prefect.server.api.server:create_app --host 127.0.0.1 --port {port}"
    with running([BIN / "uvicorn", *line.split()], tmp_path / "prefect.log", env=settings, cwd=tmp_path) as alive:
        until(lambda: alive() and answers(port, "/api/health"))
        yield f"http://127.0.0.1:{port}/api"


def test_runs_and_models_go_to_mlflow_on_postgresql(mlflow_on_postgresql, on_server, tmp_path):
    (folder := tmp_path / "project").mkdir()
    servers, client = on_server | {"MLFLOW_TRACKING_URI": mlflow_on_postgresql}, MlflowClient(mlflow_on_postgresql)
    result, again = (dsre_json(write_project(folder), "run --models mintz", **servers) for _ in range(2))
    model = result["models"]["mintz"]
    assert client.get_run(model["run_id"]).info.artifact_uri.startswith("mlflow-artifacts:")
    assert client.get_run(model["run_id"]).data.metrics["auc"] == model["auc"]
    assert "report.html" in artifacts(client, again["run_id"])
    assert again["models"]["mintz"]["model_uri"] == model["model_uri"]
    assert len(list((tmp_path / "stored").rglob("weights.safetensors"))) == 1

    client.create_registered_model("facts")
    client.create_model_version("facts", model["model_uri"], model_id=model["model_uri"].removeprefix("models:/"))
    client.set_registered_model_alias("facts", "best", "1")
    for uri in (model["model_uri"], "models:/facts@best"):
        assert dsre_json(folder, f"extract --model {uri} --min-confidence 0.1", **servers)["facts"] > 0
    assert not list(folder.rglob("*.db"))


def test_a_prefect_server_that_needs_a_password(prefect_with_a_password, up, tmp_path):
    (folder := tmp_path / "project").mkdir()
    url = prefect_with_a_password
    refused = command(write_project(folder), "dsre align", PREFECT_API_URL=url)
    assert "PREFECT_API_AUTH_STRING" in refused.stderr and "Traceback" not in refused.stderr
    assert dsre_json(folder, "align", PREFECT_API_URL=url, PREFECT_API_AUTH_STRING=f"me:{PASSWORD}")["stages"]

    with dsre_up(
        folder, PREFECT_API_URL=url.replace("//", f"//me:{PASSWORD}@"), MLFLOW_TRACKING_URI=up.mlflow
    ) as servers:
        login = {"PREFECT_API_URL": url, "PREFECT_API_AUTH_STRING": f"me:{PASSWORD}"}
        finished = command(folder, "prefect deployment run dsre/align --watch --watch-interval 1", **login)
        assert finished.returncode == 0, finished.stdout + finished.stderr
    written = b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())
    assert PASSWORD.encode() not in written + servers.printed.encode()
