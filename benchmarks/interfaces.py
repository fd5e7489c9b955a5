"""The three ways to run a stage. Each works in a folder, and gives a function of the stage and its options."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from dsre.flows.launch import run
from dsre.flows.options import COMMANDS

Runner = Callable[[str, dict[str, Any]], object]
_BIN = Path(sys.executable).parent


def new_process(**options: Any) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"), **options)


def _call(folder: Path, program: str, *arguments: str) -> None:
    finished = subprocess.run([_BIN / program, *arguments], cwd=folder, capture_output=True, text=True)
    if finished.returncode:
        raise SystemExit(finished.stdout + finished.stderr)


@contextmanager
def command(folder: Path) -> Iterator[Runner]:
    yield lambda stage, options: _call(
        folder, "dsre", stage.replace("full", "run"), *(f"--{name}={value}" for name, value in options.items())
    )


@contextmanager
def deployment(folder: Path) -> Iterator[Runner]:
    def deploy(stage: str, options: dict[str, Any]) -> None:
        parameters = (
            f"--param={name}={value}" for name, value in options.items() if name in COMMANDS[stage].parameters
        )
        _call(folder, "prefect", "deployment", "run", f"dsre/{stage}", "--watch", "--watch-interval=1", *parameters)

    with subprocess.Popen([_BIN / "dsre", "up"], cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as up:
        try:
            up.stdout.readline()
            yield deploy
        finally:
            up.send_signal(signal.SIGINT)
            up.communicate()


@contextmanager
def python(folder: Path) -> Iterator[Runner]:
    """One interpreter makes all the calls, as in a notebook."""
    os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    with new_process(initializer=os.chdir, initargs=(folder,)) as process:
        yield lambda stage, options: process.submit(run, stage=stage, **options).result()


INTERFACES = {"command": command, "deployment": deployment, "python": python}
