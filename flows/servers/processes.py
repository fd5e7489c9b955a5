"""Background servers that end with the block that started them."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from dsre.storage.workspace import Workspace
from dsre_model.errors import DsreError

_START_SECONDS = 180
_STOP_SECONDS = 15


@dataclass(frozen=True)
class Server:
    name: str
    process: subprocess.Popen[bytes]
    log: Path

    def check_alive(self) -> None:
        if self.process.poll() is not None:
            last = self.log.read_text(encoding="utf-8", errors="replace").strip().rpartition("\n")[2]
            raise DsreError(f"The {self.name} process stopped: {last[:300]}\nIts log is {self.log}.")

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not ready():
            self.check_alive()
            if time.monotonic() > deadline:
                raise DsreError(f"The {self.name} process is not ready after {_START_SECONDS} s.\nSee {self.log}.")
            time.sleep(0.02)


@contextmanager
def python_server(
    workspace: Workspace, name: str, arguments: Sequence[str], environment: Mapping[str, str]
) -> Iterator[Server]:
    """Run `python -m ARGUMENTS` in a session of its own, so that Ctrl-C reaches only us and we stop things in order."""
    log = workspace.root / "logs" / f"{name}.log"
    log.parent.mkdir(exist_ok=True)
    with log.open("ab") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "dsre.flows.servers.watchdog", str(os.getpid()), *arguments],
            # The safe path keeps a user's own prefect.py or tasks.py in this folder from being imported.
            env={**os.environ, "PYTHONSAFEPATH": "1", "PYTHONUNBUFFERED": "1", **environment},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield Server(name, process, log)
    finally:
        _stop(process)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Ask it to stop, then kill whatever is left of it and its descendants."""
    descendants: list[psutil.Process] = []
    try:
        with suppress(psutil.NoSuchProcess, subprocess.TimeoutExpired):
            if process.poll() is None:
                descendants = psutil.Process(process.pid).children(recursive=True)
                process.terminate()
                process.wait(_STOP_SECONDS)
    finally:
        for descendant in descendants:
            with suppress(psutil.NoSuchProcess):
                descendant.kill()
        process.kill()
        process.wait()
        psutil.wait_procs(descendants, timeout=2)
