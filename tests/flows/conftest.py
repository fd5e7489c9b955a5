"""The tests share one project and one `dsre up`, since it takes a while to start."""

import pytest
from terminal import dsre_json, dsre_up, write_project

USERS_ENV = "SECRET=kept\n"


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
