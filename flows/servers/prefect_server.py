"""The Prefect server that a command talks to: the user's own, or one on the workspace's database."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from dsre.flows.servers.addresses import HOST, answers
from dsre.flows.servers.processes import Server, python_server
from dsre.storage.workspace import Workspace
from dsre_model.errors import DsreError, require_scheme, split_credentials


@contextmanager
def users_server() -> Iterator[dict[str, str] | None]:
    """Use the server that the `prefect` command would find, if any, and give the environment that names it.

    A password in its URL moves to Prefect's setting for one, since Prefect prints the URL in links and errors.
    """
    from prefect.settings import get_current_settings, temporary_settings

    settings = get_current_settings()
    if not settings.api.url:
        yield None
        return
    require_scheme(settings.api.url, "PREFECT_API_URL")
    url, credentials = split_credentials(settings.api.url)
    moved = {"api.url": url, "ui_url": split_credentials(settings.ui_url or url)[0]}
    if credentials:
        moved["api.auth_string"] = ":".join(credentials)
    with temporary_settings(cast(Any, moved)):
        from prefect.client.orchestration import get_client
        from prefect.exceptions import PrefectHTTPStatusError

        with get_client(sync_client=True) as client:
            if problem := client.api_healthcheck():
                raise DsreError(
                    f"The Prefect server at {url} does not answer: {problem}\n"
                    "Start it, or unset PREFECT_API_URL for dsre to use its own."
                )
            try:
                client.hello()  # unlike the health check, this needs the password
            except PrefectHTTPStatusError as error:
                raise DsreError(
                    f"The Prefect server at {url} refuses dsre, with status {error.response.status_code}.\n"
                    "Set PREFECT_API_AUTH_STRING to its user:password, or PREFECT_API_KEY to your key."
                ) from None
        yield {f"PREFECT_{name.replace('.', '_').upper()}": value for name, value in moved.items()}


@contextmanager
def own_server(
    workspace: Workspace, port: int, ui: bool, meanwhile: Callable[[], object] = lambda: None
) -> Iterator[Server]:
    """`meanwhile` runs while the server starts, which takes seconds."""
    home = workspace.root / "prefect"
    home.mkdir(exist_ok=True)
    environment = {
        "PREFECT_HOME": str(home),
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{home / 'prefect.db'}",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": str(ui),  # only the UI offers them
        "PREFECT__SERVER_EPHEMERAL": "" if ui else "1",
    }
    command = [
        "uvicorn",
        "--factory",
        "dsre.flows.servers.same_origin:prefect_app",
        "--host",
        HOST,
        "--port",
        str(port),
    ]
    # The lock keeps two servers from creating the database at once.
    lock = workspace.lock("prefect")
    with lock, python_server(workspace, "prefect", [*command, "--log-level", "warning"], environment) as server:
        meanwhile()
        server.wait_until(lambda: answers(port, "/api/health"))
        lock.release()
        yield server
