"""The user's Dask cluster, through prefect-dask."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from dsre.flows.logs import logs_to_prefect
from dsre.storage.workspace import STAMP, Workspace
from dsre.tasks.stage import Job, Output
from dsre_model.errors import DsreError, without_credentials
from dsre_model.progress import log

_CONNECT_SECONDS = 15


@contextmanager
def dask_runner(address: str, workspace: Workspace) -> Iterator[Any]:
    if not find_spec("prefect_dask"):
        raise DsreError("`dask` under [run] needs prefect-dask.\nIn dsre's folder, run: pip install '.[dask]'")
    from prefect.settings import get_current_settings
    from prefect_dask import DaskTaskRunner

    with DaskTaskRunner(address=address, client_kwargs={"timeout": _CONNECT_SECONDS}) as runner:
        try:
            client = runner.client
        except (OSError, ValueError) as error:
            raise DsreError(
                f"The Dask scheduler at {address} does not answer: {error}\nStart it, or remove `dask` under [run]."
            ) from error
        try:
            obstacles = client.run(_obstacle, workspace, get_current_settings().api.url)
        except ImportError as error:
            raise DsreError(f"A Dask worker lacks a package: {error}.\nInstall dsre[dask] on each of them.") from error
        for worker, obstacle in obstacles.items():
            if obstacle:
                raise DsreError(f"The Dask worker at {worker} {obstacle}")
        if not obstacles:
            log.warning(
                "The Dask scheduler at %s has no workers yet, so the run waits for one.", without_credentials(address)
            )
        yield runner


def produce_on_worker(job: Job) -> Output:
    with logs_to_prefect():
        return job.produce()


def _obstacle(workspace: Workspace, api_url: str) -> str | None:
    import httpx

    if not (workspace.root / STAMP).is_file():
        return f"does not see {workspace.root}.\nPut the workspace and the inputs on a shared file system."
    try:
        httpx.get(f"{api_url}/health", timeout=_CONNECT_SECONDS)
    except httpx.TransportError:
        return f"cannot reach Prefect at {api_url}.\nSet PREFECT_API_URL to a server that all the workers reach."
    return None
