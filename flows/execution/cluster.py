"""Compute jobs on the user's Dask cluster. The flow's process keeps their Prefect tasks, so workers need no server."""

import logging
from importlib.util import find_spec

from dsre.flows.execution.workers import Stopped
from dsre.storage.workspace import STAMP, Workspace
from dsre.tasks.stage import KeyedJob, Output
from dsre_model.errors import DsreError, without_credentials
from dsre_model.progress import log

_CONNECT_SECONDS = 15
_FEWEST_SLOTS = 8  # jobs sent at once, so that a cluster that grows on demand sees some


class Cluster:
    def __init__(self, address: str, workspace: Workspace) -> None:
        if not find_spec("distributed"):
            raise DsreError("`dask` under [run] needs Dask.\nIn dsre's folder, run: pip install '.[dask]'")
        from distributed import Client

        try:
            self.client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise DsreError(
                f"The Dask scheduler at {address} does not answer: {error}\nStart it, or remove `dask` under [run]."
            ) from error
        try:
            self._check_workers(address, workspace)
        except BaseException:
            self.client.close()
            raise
        self.client.forward_logging(log.name, logging.INFO)
        self.slots, self.is_stopped = max(_FEWEST_SLOTS, 2 * sum(self.client.nthreads().values())), False

    def _check_workers(self, address: str, workspace: Workspace) -> None:
        try:
            sees_workspace = self.client.run(_sees, workspace)
        except ImportError as error:
            raise DsreError(f"A Dask worker lacks a package: {error}.\nInstall dsre[dask] on each of them.") from error
        if blind := [worker for worker, sees in sees_workspace.items() if not sees]:
            raise DsreError(
                f"The Dask worker at {blind[0]} does not see {workspace.root}.\n"
                "Put the workspace and the inputs on a shared file system."
            )
        if not sees_workspace:
            log.warning("The Dask scheduler at %s has no workers yet, so the run waits.", without_credentials(address))

    def produce(self, job: KeyedJob, threads: int) -> Output:
        """Compute the job on any worker, which uses as many threads as it was started with."""
        try:
            return self.client.submit(_produce, job, pure=False).result()
        except Exception:
            if self.is_stopped:
                raise Stopped from None
            raise

    def stop(self) -> None:
        self.is_stopped = True
        self.client.unforward_logging(log.name)
        self.client.close()


def _sees(workspace: Workspace) -> bool:
    return (workspace.root / STAMP).is_file()


def _produce(job: KeyedJob) -> Output:
    log.setLevel(log.level or logging.INFO)
    return job.produce()
