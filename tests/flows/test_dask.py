"""A real Dask scheduler with two worker processes, on loopback."""

import json
import re
import subprocess
import time

import psutil
from terminal import BIN, command, dsre_json, environment, outputs, write_project


def is_training(worker):
    return any("locks/train-" in file.path for file in psutil.Process(worker.pid).open_files())


def test_a_cluster_gives_the_local_outputs_though_a_worker_is_killed(first, on_server, cluster, tmp_path):
    address, workers = cluster
    with (write_project(tmp_path) / "dsre.toml").open("a") as config:
        config.write(f'[run]\ndask = "{address}"\n')
    options = {"cwd": tmp_path, "env": environment(tmp_path, **on_server), "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([BIN / "dsre", "run", "--json"], **options) as run:
        while not (busy := next(filter(is_training, workers), None)):
            assert run.poll() is None
            time.sleep(0.02)
        busy.kill()
        result = json.loads(run.communicate(timeout=300)[0])
    assert not any(model["cached"] for model in result["models"].values())
    assert outputs(result) == outputs(first)

    (tmp_path / "articles.jsonl").write_text("{broken\n")
    failed = command(tmp_path, "dsre align", **on_server)
    assert re.search(r"Error: .*articles.jsonl, line 1", failed.stderr)
    assert "Traceback" not in failed.stderr


def test_a_cached_run_needs_no_scheduler_and_a_missing_one_is_named(first, up, on_server):
    text = (up.folder / "dsre.toml").read_text()
    (up.folder / "dask.toml").write_text(f'{text}[run]\ndask = "nonsense://127.0.0.1:1"\n')
    assert dsre_json(up.folder, "train --config dask.toml", **on_server)["models"]["rank-cost"]["cached"]
    failed = command(up.folder, "dsre train --config dask.toml --seed 99", **on_server)
    assert "Error: The Dask scheduler at nonsense://127.0.0.1:1 does not answer" in failed.stderr
