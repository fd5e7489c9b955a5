"""The tests share one project and one `dsre up`, since it takes a while to start."""

import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
from terminal import BIN, dsre_json, dsre_up, environment, write_project

from dsre.flows.servers.addresses import free_port

USERS_ENV = "SECRET=kept\n"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    folder = write_project(tmp_path_factory.mktemp("project"))
    (folder / "tasks.py").write_text("raise SystemExit('the user has a module of this name')")
    (folder / ".env").write_text(USERS_ENV)
    return folder


@pytest.fixture(scope="session")
def first(project):
    """A run with no server up."""
    return dsre_json(project, "run", ADDRESS_LOG=str(project / "run.addresses"))


@pytest.fixture(scope="session")
def up(project, first):
    with dsre_up(project, ADDRESS_LOG=str(project / "up.addresses")) as servers:
        yield servers
    assert (project / ".env").read_text() == USERS_ENV


@pytest.fixture(scope="session")
def mlflow(up):
    from mlflow import MlflowClient

    return MlflowClient(up.mlflow)


@pytest.fixture
def on_server(up):
    """The environment in which a command uses the running Prefect server, which saves it starting one."""
    return {"PREFECT_API_URL": f"{up.prefect}/api"}


@pytest.fixture
def launch(up, monkeypatch):
    """The Python interface, on the running Prefect server. A run in this process has nothing left to import."""
    from prefect.settings import temporary_settings

    from dsre.flows import launch

    monkeypatch.setenv("PREFECT_API_URL", f"{up.prefect}/api")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    with temporary_settings({"api.url": f"{up.prefect}/api"}):
        yield launch


@pytest.fixture
def folder(project, tmp_path, monkeypatch):
    """A copy of the project's inputs, as the current folder."""
    for name in ("triples.tsv", "entities.tsv", "articles.jsonl"):
        shutil.copy(project / name, tmp_path)
    (tmp_path / "dsre.toml").write_text((project / "dsre.toml").read_text() + "[run]\nworkers = 1\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@contextmanager
def dask(folder, arguments):
    with (folder / "dask.log").open("a") as log:
        options = {"cwd": folder, "env": environment(folder), "stdout": log, "stderr": log}
        process = subprocess.Popen([BIN / "dask", *arguments.split(), "--host", "127.0.0.1"], **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def cluster(tmp_path):
    port, quiet = free_port(), "--no-dashboard --dashboard-address 127.0.0.1:0"
    worker = f"worker tcp://127.0.0.1:{port} --nthreads 1 --no-nanny --local-directory {tmp_path} {quiet}"
    with ExitStack() as stack:
        stack.enter_context(dask(tmp_path, f"scheduler --port {port} {quiet}"))
        yield f"tcp://127.0.0.1:{port}", [stack.enter_context(dask(tmp_path, worker)) for _ in range(2)]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not CHROMIUM:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield browser
        browser.close()
