"""Real runs that are killed, cancelled or starved of disk, and then run again."""

import json
import re
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient
from terminal import BIN, alive, api, command, dsre_json, environment, outputs, until, write_project

from dsre.flows.cli.clean import clean
from dsre.flows.launch import run
from dsre.flows.servers.addresses import free_port
from dsre.storage.journal import journals
from dsre.storage.mlflow import runs as tracking
from dsre.storage.workspace import Workspace
from dsre_model.errors import DsreError

RUN = "run --models rank-cost,dsre"


def started(folder, arguments, **extra):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([BIN / "dsre", *arguments.split()], cwd=folder, env=environment(folder, **extra), **pipes)


def statuses(folder):
    client = MlflowClient(f"sqlite:///{folder}/dsre-workspace/mlflow/mlflow.db")
    return [run.info.status for run in client.search_runs(["1"]) if "mlflow.parentRunId" not in run.data.tags][::-1]


class Fault:
    """See tests/hooks."""

    def __init__(self, folder, stage, kind="pause"):
        self.file, self.paused = folder / "dsre-workspace" / f"fault-in-{stage}", folder / "dsre-workspace" / "paused"
        self.file.parent.mkdir(exist_ok=True)
        self.file.write_text(kind)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.file.unlink()
        self.paused.unlink(missing_ok=True)

    def process(self):
        return psutil.Process(int(until(lambda: self.paused.exists() and self.paused.read_text())))


def stopped_in(folder, stage, how, arguments=RUN, **extra):
    with Fault(folder, stage) as fault, started(folder, arguments, **extra) as process:
        try:
            fault.process()
            children = psutil.Process(process.pid).children(recursive=True)
            with pytest.raises(DsreError, match="A run is using"):
                clean(folder / "dsre-workspace")
        finally:
            process.send_signal(how)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    until(lambda: not alive(children))


def latest_flow_run(folder):
    return journals(Workspace(folder / "dsre-workspace"))[-1].read()["flow_run"][0]


def assert_cancelled(up, flow_run):
    def task_states():
        tasks = api(f"{up.prefect}/api/task_runs/filter", {"flow_runs": {"id": {"any_": [flow_run]}}})
        return {task["state_type"] for task in tasks}

    until(lambda: api(f"{up.prefect}/api/flow_runs/{flow_run}")["state_type"] not in ("RUNNING", "CANCELLING"), 30)
    until(lambda: task_states() - {"COMPLETED", "RUNNING", "PENDING"} and "RUNNING" not in task_states(), 30)
    assert api(f"{up.prefect}/api/flow_runs/{flow_run}")["state_type"] == "CANCELLED"
    assert task_states() == {"COMPLETED", "CANCELLED"}
    logs = api(f"{up.prefect}/api/logs/filter", {"logs": {"flow_run_id": {"any_": [flow_run]}}})
    assert logs and "Traceback" not in str(logs)


def test_a_training_is_live_in_mlflow_and_cancelled_in_its_worker(up, on_server, tmp_path):
    def losses():
        runs = client.search_runs(["1"], "params.model = 'rank-cost'")
        return runs and [
            (runs[0].info.status, point.step) for point in client.get_metric_history(runs[0].info.run_id, "loss")
        ]

    with (write_project(tmp_path) / "dsre.toml").open("a") as config:
        config.write("[run]\nworkers = 2\n")
    with (
        Fault(tmp_path, "train") as fault,
        started(tmp_path, "train --models rank-cost,rank-ave", **on_server) as process,
    ):
        try:
            fault.process()
            client = MlflowClient(f"sqlite:///{tmp_path}/dsre-workspace/mlflow/mlflow.db")
            assert until(losses, 60) == [("RUNNING", 1)]
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert losses() == [("KILLED", 1)]
    assert_cancelled(up, latest_flow_run(tmp_path))


def test_after_a_fault_in_each_stage_the_result_is_that_of_an_unbroken_run(first, up, on_server, tmp_path):
    folder = write_project(tmp_path)
    stopped_in(folder, "find_mentions", signal.SIGKILL)  # with a Prefect server of its own, which must end too
    for stage in ("align", "preprocess", "train"):
        stopped_in(folder, stage, signal.SIGKILL, **on_server)
    assert list(folder.glob("dsre-workspace/outputs/train/*.checkpoint"))

    with Fault(folder, "train", "full disk"):
        failed = command(folder, f"dsre {RUN}", **on_server)
    assert re.search(r"going on after epoch 1(?s:.*)Error: train \S+ failed: .*\nThe disk is full", failed.stderr)
    assert "Traceback" not in failed.stderr
    stopped_in(folder, "evaluate", signal.SIGKILL, **on_server)
    stopped_in(folder, "intervals", signal.SIGINT, **on_server)
    assert_cancelled(up, latest_flow_run(folder))

    with Fault(folder, "page") as fault:
        parameters = f"-p config={folder}/dsre.toml -p workspace={folder}/dsre-workspace -p models=rank-cost,dsre"
        flow_run = re.search(
            r"UUID: (\S+)", command(up.folder, f"prefect deployment run dsre/full {parameters}").stdout
        )[1]
        process = fault.process()
        api(f"{up.prefect}/api/flow_runs/{flow_run}/set_state", {"state": {"type": "CANCELLING"}})  # as the UI does
        until(lambda: not alive([process]))
    assert_cancelled(up, flow_run)
    assert statuses(folder) == ["KILLED"] * 4 + ["FAILED"] + ["KILLED"] * 3

    result = dsre_json(folder, RUN, **on_server)
    assert outputs(result) == outputs(first, result["models"])
    assert all(part["cached"] for part in (result["stages"] | result["models"]).values())
    assert not list(folder.glob("dsre-workspace/outputs/*/*.*"))
    assert not api(f"{up.prefect}/api/flow_runs/filter", {"flow_runs": {"state": {"type": {"any_": ["RUNNING"]}}}})


def test_two_runs_share_a_new_workspace(first, tmp_path):
    folder = write_project(tmp_path)
    processes = [started(folder, "run --models rank-cost --json") for _ in range(2)]
    printed = [process.communicate(timeout=400) for process in processes]
    assert [process.returncode for process in processes] == [0, 0], printed
    results = [json.loads(stdout) for stdout, _ in printed]
    assert outputs(results[0]) == outputs(results[1]) == outputs(first, ["rank-cost"])
    assert sorted(result["models"]["rank-cost"]["cached"] for result in results) == [False, True]
    assert statuses(folder) == ["FINISHED"] * 2


def test_a_dead_worker_costs_only_its_own_model(first, up, on_server):
    (up.folder / "fatal.py").write_text("import os\nos._exit(9)")
    tables = '[train.doomed]\npreset = "rank-cost"\nloss = "fatal.py:Loss"\n[run]\nworkers = 2\n'
    (up.folder / "fatal.toml").write_text((up.folder / "dsre.toml").read_text() + tables)
    failed = command(up.folder, "dsre run --config fatal.toml --models doomed,cnn-max,cnn-att --json", **on_server)
    assert failed.returncode == 1
    assert "Error: A worker died during train doomed" in failed.stderr
    result = json.loads(failed.stdout)
    assert (list(result["failed"]), list(result["models"])) == (["doomed"], ["cnn-max", "cnn-att"])
    assert all(model["auc"] > 0 for model in result["models"].values())
    assert re.search("doomed.* failed.* A worker died", Path(result["report"]).read_text())


def test_models_outlast_a_failure_of_tracking_and_are_logged_by_the_next_run(first, up, mlflow, monkeypatch):
    from prefect.settings import temporary_settings

    def train():
        with temporary_settings({"api.url": f"{up.prefect}/api"}):
            return run(
                up.folder / "alone.toml",
                stage="train",
                workspace=up.folder / "dsre-workspace",
                models="mintz,multir",
                seed=7,
            )

    def down(*_, **__):
        raise ConnectionError("no route")

    def fail_from_now_on(*arguments):
        for name in ("log_batch", "set_terminated"):
            patches.setattr(tracking.MlflowClient, name, down)
        return whole(*arguments)

    (up.folder / "alone.toml").write_text((up.folder / "dsre.toml").read_text() + "[run]\nworkers = 1\n")
    monkeypatch.setenv("PREFECT_API_URL", f"{up.prefect}/api")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    whole = tracking.Run.log_series
    with monkeypatch.context() as patches, pytest.raises(DsreError, match="MLflow could not record this run: no route"):
        patches.setattr(tracking.Run, "log_series", fail_from_now_on)
        train()
    for model in train()["models"].values():
        assert model["cached"]
        assert mlflow.get_logged_model(model["model_uri"].removeprefix("models:/")).status == "READY"
    assert not mlflow.search_runs(["1"], "attributes.status = 'RUNNING'")


def test_the_users_mlflow_server_being_down_is_named(up, on_server):
    down = {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{free_port()}", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
    failed = command(up.folder, "dsre align", **on_server, **down)
    assert "Error: MLflow cannot be opened" in failed.stderr
    assert "Traceback" not in failed.stderr
