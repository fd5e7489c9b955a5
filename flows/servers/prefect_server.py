"""The Prefect server that a command talks to: the user's own, or one on the workspace's database."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from typing import Any, cast

from dsre.flows.servers.addresses import HOST, Ports, answers, free_port, local_url
from dsre.flows.servers.announcement import announced_port
from dsre.flows.servers.processes import Server, python_server
from dsre.storage.workspace import Workspace
from dsre_model.errors import DsreError, require_scheme, split_credentials
from dsre_model.progress import log

_MIGRATED = "migrated"  # a file with the version of Prefect that last brought the database up to date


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
def server_for_a_run(workspace: Workspace, meanwhile: Callable[[], object]) -> Iterator[None]:
    """Use the user's server, or else start one that ends with the block. `meanwhile` runs while that starts."""
    with ExitStack() as stack:
        # The server of a `dsre up` in this folder is not used, or stopping that would break this run.
        is_named = "PREFECT_API_URL" in os.environ
        may_be_users = is_named or not announced_port()
        port, own = free_port(), stack.enter_context(ExitStack())
        start = cache(lambda: own.enter_context(own_server(workspace, port, ui=False)))
        if not is_named and _is_migrated(workspace):  # it will be needed again, and asking Prefect takes a while
            start()
        if may_be_users and stack.enter_context(users_server()):
            own.close()
            yield
            return

        log.info("Starting a Prefect server for this run ...")
        server = start()
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker
        from prefect.settings import temporary_settings

        meanwhile()
        server.wait()
        # This server ends with the run, so links name the one that `dsre up` starts on the same database.
        with temporary_settings(
            {"api.url": f"{local_url(port)}/api", "ui_url": local_url(Ports.of(workspace).prefect)}
        ):
            try:
                yield
            finally:
                with ThreadPoolExecutor(1) as thread:  # in an event loop, such as a notebook's, these would not wait
                    thread.submit(APILogWorker.drain_all, timeout=10).result()
                    thread.submit(EventsWorker.drain_all, timeout=10).result()


@dataclass(frozen=True)
class Starting:
    """Holds a server that has been started, and a function that waits until it answers."""

    server: Server
    wait: Callable[[], None]


@contextmanager
def own_server(workspace: Workspace, port: int, ui: bool) -> Iterator[Starting]:
    """Start a server on the workspace's database. It takes seconds, which the caller can use before it waits."""
    home = workspace.root / "prefect"
    home.mkdir(exist_ok=True)
    command = [
        "uvicorn",
        "--factory",
        "dsre.flows.servers.same_origin:prefect_app",
        "--host",
        HOST,
        "--port",
        str(port),
    ]
    with workspace.lock("prefect") as lock:  # so that two servers do not create the database at once
        environment = {
            "PREFECT_HOME": str(home),
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{home / 'prefect.db'}",
            "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": str(ui or not _is_migrated(workspace)),
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": str(ui),  # only the UI offers them
            "PREFECT__SERVER_EPHEMERAL": "" if ui else "1",
        }
        with python_server(workspace, "prefect", [*command, "--log-level", "warning"], environment) as server:

            def wait() -> None:
                server.wait_until(lambda: answers(port, "/api/health"))
                (home / _MIGRATED).write_text(metadata.version("prefect"), encoding="utf-8")
                lock.release()

            yield Starting(server, wait)


def _is_migrated(workspace: Workspace) -> bool:
    home = workspace.root / "prefect"
    try:
        return (home / "prefect.db").stat().st_size > 0 and (home / _MIGRATED).read_text("utf-8") == metadata.version(
            "prefect"
        )
    except FileNotFoundError:
        return False
