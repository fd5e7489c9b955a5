"""Driving the installed commands as a user does."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from types import SimpleNamespace
from urllib.error import HTTPError

import psutil

from dsre.flows.servers.addresses import answers, free_port
from dsre.storage.demo import write_demo
from dsre.storage.workspace import file_digest, folder_digests

BIN = Path(sys.executable).parent
SMALL_MODELS = """[train]
models = ["rank-ave", "rank-att", "rank-cost", "pcnn-att", "dsre"]
epochs = 2
filters = 16
min_steps_per_epoch = 30
members = 2
hidden_size = 32
adamw_rate = 0.02
[preprocess]
word_size = 8
min_count = 20
"""
SCHEDULE = "0 6 29 2 *"  # seldom enough never to run in a test


def write_project(folder):
    write_demo(folder, scale=0.1)
    data = (folder / "dsre.toml").read_text().partition("[train]")[0]
    (folder / "dsre.toml").write_text(data + SMALL_MODELS)
    return folder


def environment(folder, **extra):
    """None of the developer's own servers or profiles."""
    own = ("PREFECT_API_URL", "PREFECT_API_KEY", "PREFECT_PROFILE", "MLFLOW_TRACKING_URI")
    return {name: value for name, value in os.environ.items() if name not in own} | {
        "PREFECT_HOME": str(folder / ".prefect"),
        "PYTHONPATH": str(Path(__file__).with_name("hooks")),
        **extra,
    }


def command(folder, line, **extra):
    program, *arguments = line.split()
    return subprocess.run(
        [BIN / program, *arguments],
        cwd=folder,
        env=environment(folder, **extra),
        capture_output=True,
        text=True,
        timeout=400,
    )


def dsre_json(folder, arguments, **extra):
    finished = command(folder, f"dsre {arguments} --json", **extra)
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


@contextmanager
def dsre_up(folder, schedule=SCHEDULE, **extra):
    """Ends with Ctrl-C, and checks that nothing is left running."""
    ports = ["--prefect-port", str(free_port()), "--mlflow-port", str(free_port()), "--review-port", str(free_port())]
    with (folder / "up.log").open("w") as log:
        options = {"cwd": folder, "env": environment(folder, **extra), "stdout": subprocess.PIPE, "stderr": log}
        process = subprocess.Popen([BIN / "dsre", "up", *ports, "--schedule", schedule], text=True, **options)
    with process:
        try:
            printed = "".join(takewhile(lambda line: "Ctrl-C" not in line, process.stdout))
            assert printed, (folder / "up.log").read_text()
            prefect, mlflow, review = re.findall(r"http://[\d.:]+", printed)
            yield SimpleNamespace(
                prefect=prefect, mlflow=mlflow, review=review, pid=process.pid, folder=folder, printed=printed
            )
            started = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.send_signal(signal.SIGINT)
            process.wait(90)
    assert process.returncode == 0
    assert alive(started) == []


@contextmanager
def dsre_review(folder):
    """Gives the page's address, and ends with a kill, which must lose nothing."""
    options = {"cwd": folder, "env": environment(folder), "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([BIN / "dsre", "review", "--port", str(port := free_port())], **options) as process:
        try:
            url = re.search(r"http://\S+", process.stdout.readline())[0]
            until(lambda: answers(port, "/"), 30)
            yield url
        finally:
            process.kill()


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] if process.is_running() and process.status() != psutil.STATUS_ZOMBIE else []
    return found


def until(condition, seconds=150):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def outputs(result, names=None):
    """What must be the same to the byte, however it was computed."""
    models = [result["models"][name] for name in names or result["models"]]
    files = [result["stages"]["align"]["output"], *(model["predictions"] for model in models)]
    return [file_digest(Path(file)) for file in files], [folder_digests(Path(model["model"])) for model in models]


def api(url, body=None, method=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"}, method=method)
    for tries_left in reversed(range(10)):
        try:
            with urllib.request.urlopen(request, timeout=30) as response:
                return json.loads(response.read() or "null")
        except HTTPError as error:
            if error.code != 503 or not tries_left:  # Prefect asks for a retry while its SQLite file is busy
                raise
            time.sleep(0.2)


def artifacts(mlflow, run_id, folder=None):
    entries = mlflow.list_artifacts(run_id, folder)
    return {path for e in entries for path in (artifacts(mlflow, run_id, e.path) if e.is_dir else [e.path])}
