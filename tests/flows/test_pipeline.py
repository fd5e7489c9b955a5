"""The commands and deployments against real servers."""

import re
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import polars as pl
import psutil
import pytest
from terminal import SMALL_MODELS, api, artifacts, command, dsre_json, until

import dsre_model
from dsre_model.errors import DsreError
from dsre_model.schema import read_table

MODELS = ["rank-ave", "rank-att", "rank-cost", "pcnn-att", "dsre"]
TASKS = 19  # five for the data, two for each model, and four for the report


def cached(result):
    return {name: part["cached"] for name, part in (result["stages"] | result["models"]).items()}


def task_states(up, flow_run_id, expected):
    """The server records task runs a moment after they end."""
    for _ in range(40):
        runs = api(f"{up.prefect}/api/task_runs/filter", {"flow_runs": {"id": {"any_": [flow_run_id]}}})
        if len(runs) == expected and all(run["state_type"] == "COMPLETED" for run in runs):
            break
        time.sleep(0.5)
    return {run["name"]: run["state_name"] for run in runs}


def test_a_run_gives_models_that_score_as_reported(first):
    assert cached(first) == dict.fromkeys(["align", "preprocess", *MODELS], False)
    test = pl.DataFrame(read_table(Path(first["stages"]["align"]["output"]))).filter(split="test")
    facts = set(test.explode("relations").select("head_id", "tail_id", "relations").rows())
    for reported in first["models"].values():
        predictions = pl.read_parquet(reported["predictions"])
        assert pl.DataFrame(dsre_model.load(reported["model"]).score(test.to_arrow())).equals(predictions)
        top = predictions.sort("score", descending=True).head(100).drop("score").rows()
        assert reported["p_at_100"] == pytest.approx(len(facts.intersection(top)) / 100, abs=0.011)
        assert reported["auc"] > 3 * len(facts) / len(predictions)
        assert reported["train_mentions_per_second"] > 0 < reported["train_seconds"]


def test_mlflow_holds_everything_under_the_same_names(first, mlflow):
    parent = mlflow.get_run(first["run_id"])
    children = [mlflow.get_run(model["run_id"]) for model in first["models"].values()]
    assert {run.info.status for run in (parent, *children)} == {"FINISHED"}
    assert {
        "curves.png",
        "report.html",
        "align/report.txt",
        "align/manifest.json",
        "preprocess/manifest.json",
    } < artifacts(mlflow, first["run_id"])
    for child, (name, reported) in zip(children, first["models"].items(), strict=True):
        assert child.data.tags["mlflow.parentRunId"] == first["run_id"]
        assert child.data.tags["version.torch"]
        assert child.data.metrics.keys() == children[0].data.metrics.keys()
        assert child.data.metrics["auc"] == reported["auc"]
        assert {"model": name, "filters": "16", "align.test_share": "0.2"}.items() < child.data.params.items()
        assert {d.dataset.name for d in child.inputs.dataset_inputs} == {"kb", "entities", "corpus"}
        for series in ("loss", "val_auc"):
            assert [point.step for point in mlflow.get_metric_history(child.info.run_id, series)] == [1, 2]
        logged = artifacts(mlflow, child.info.run_id)
        assert {"predictions.parquet", "train/manifest.json", "evaluate/manifest.json"} < logged


def test_a_run_made_with_no_server_shows_in_prefect_later(first, up, mlflow):
    tags = mlflow.get_run(first["run_id"]).data.tags
    assert tags["prefect.flow_run_id"] in tags["mlflow.note.content"]
    assert list(task_states(up, tags["prefect.flow_run_id"], TASKS).values()) == ["Completed"] * TASKS


def test_the_deployment_takes_what_is_cached_and_links_to_mlflow(up, mlflow):
    finished = command(up.folder, "prefect deployment run dsre/full --watch")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    flow_run_id = re.search(r"UUID: (\S+)", finished.stdout)[1]
    assert list(task_states(up, flow_run_id, TASKS).values()) == ["Cached"] * TASKS
    filters = {"artifacts": {"flow_run_id": {"any_": [flow_run_id]}, "key": {"any_": ["mlflow-run"]}}}
    (link,) = api(f"{up.prefect}/api/artifacts/filter", filters)
    assert up.mlflow in link["data"]
    url = mlflow.get_run(re.search(r"runs/(\w+)", link["data"])[1]).data.tags["prefect.flow_run_url"]
    assert url.startswith(up.prefect)
    assert url.endswith(flow_run_id)


def test_a_stages_deployment_takes_parameters(up):
    names = {deployment["name"] for deployment in api(f"{up.prefect}/api/deployments/filter", {})}
    assert names == {"full", "align", "ingest", "preprocess", "train", "evaluate", "reproduce", "extract", "annotate"}
    line = "prefect deployment run dsre/train -p config=dsre.toml -p models=rank-cost,pcnn-att --watch"
    finished = command(up.folder, f"{line} -p epochs=1 -p seed=41")
    assert task_states(up, re.search(r"UUID: (\S+)", finished.stdout)[1], 7) == {
        "read kb": "Cached",
        "build gazetteer": "Cached",
        "find mentions 1 of 1": "Cached",
        "align": "Cached",
        "preprocess": "Cached",
        "train rank-cost": "Completed",
        "train pcnn-att": "Completed",
    }


def test_a_forced_stage_alone_is_redone_with_the_same_result(first, up):
    again = dsre_json(up.folder, "train --models rank-cost --force")
    assert cached(again) == {"align": True, "preprocess": True, "rank-cost": False}
    assert again["models"]["rank-cost"]["best_val_auc"] == first["models"]["rank-cost"]["best_val_auc"]


def test_the_terminal_ends_with_a_table(first, up):
    finished = command(up.folder, "dsre evaluate --models rank-att")
    assert "synthetic demo" in finished.stdout
    assert re.search(rf"rank-att +{first['models']['rank-att']['auc']:.3f}", finished.stdout)


def test_labelled_files_with_the_users_own_servers(up, mlflow, tmp_path):
    def write_rows(split, relation):
        rows = [(f"{split}{n}", *([relation, "likes"] if n % 2 else ["NA", "saw"])) for n in range(80)]
        lines = [f"{name}\tx\t{name}\tx\t{label}\t{name} {verb} x ###END###\n" for name, label, verb in rows]
        (tmp_path / f"{split}.txt").write_text("".join(lines))

    def run(arguments):
        return dsre_json(tmp_path, arguments, PREFECT_API_URL=f"{up.prefect}/api", MLFLOW_TRACKING_URI=up.mlflow)

    write_rows("train", "r")
    write_rows("test", "r")
    (tmp_path / "dsre.toml").write_text('[data]\ntrain = "train.txt"\ntest = "test.txt"\n' + SMALL_MODELS)
    result = run("run --models rank-cost")
    assert result["models"]["rank-cost"]["auc"] == pytest.approx(1)
    tags = mlflow.get_run(result["run_id"]).data.tags
    assert api(f"{up.prefect}/api/flow_runs/{tags['prefect.flow_run_id']}")["state_name"] == "Completed"
    assert not list(tmp_path.rglob("*.db"))

    write_rows("test", "another")  # test labels never reach training
    assert cached(run("run --models rank-cost")) == {"ingest": False, "preprocess": False, "rank-cost": True}


def test_a_mistake_inside_the_flow_fails_both_runs_without_a_traceback(up, mlflow):
    (up.folder / "bad.csv").write_text("Nobody,knows,Nothing\n")
    (up.folder / "bad.toml").write_text('[data]\nname = "bad"\nkb = "bad.csv"\ncorpus = "articles.jsonl"\n')
    finished = command(up.folder, "dsre run --config bad.toml")
    assert finished.returncode == 1
    assert "Error: No fact of" in finished.stderr
    assert len(finished.stderr.partition("Error:")[2].splitlines()) < 6
    (run,) = mlflow.search_runs(["1"], "params.`data.name` = 'bad'")
    assert run.info.status == "FAILED"
    flow_run_id = run.data.tags["prefect.flow_run_id"]
    assert "No fact of" in api(f"{up.prefect}/api/flow_runs/{flow_run_id}")["state"]["message"]
    logs = api(f"{up.prefect}/api/logs/filter", {"logs": {"flow_run_id": {"any_": [flow_run_id]}}})
    assert logs
    assert "Traceback" not in str(logs)


def test_a_mistake_in_a_deployments_run_shows_no_traceback_in_up(up):
    assert command(
        up.folder, "prefect deployment run dsre/align -p config=gone.toml --watch --watch-interval 1"
    ).returncode
    until(lambda: "gone.toml cannot be read" in (up.folder / "up.log").read_text(), 30)
    time.sleep(1)
    assert "Traceback" not in (up.folder / "up.log").read_text()


def test_the_python_examples_in_the_docs_run(up):
    page = (Path(__file__).parents[2] / "docs" / "running.md").read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    (up.folder / "example.py").write_text(f"{code}\nprint(*predictions['relation'].to_pylist())")
    finished = command(up.folder, "python example.py")
    assert "born_in" in finished.stdout.split(), finished.stderr


def test_nothing_leaves_the_machine(first, up):
    """Every address that any process of `dsre run` or `dsre up` has bound, looked up or connected to."""
    for name in ("run", "up"):
        assert {"127.0.0.1"} <= set((up.folder / f"{name}.addresses").read_text().split()) <= {"127.0.0.1", "::1"}


def test_up_listens_on_loopback_only_and_runs_once(up):
    sockets = [c for child in psutil.Process(up.pid).children(recursive=True) for c in child.net_connections()]
    assert {c.raddr.ip for c in sockets if c.raddr} <= {"127.0.0.1"}
    assert {c.laddr.ip for c in sockets if c.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert "already runs" in command(up.folder, "dsre up").stderr


NOTEBOOK = """
import asyncio
from dsre.flows.launch import run

async def cell():
    return run(models="mintz")

print(*asyncio.run(cell())["models"])
"""


def test_python_gets_its_result_inside_an_event_loop_as_in_a_notebook(folder):
    (folder / "notebook.py").write_text(NOTEBOOK)
    finished = command(folder, "python notebook.py")
    assert finished.stdout.strip() == "mintz", finished.stderr
    assert "never awaited" not in finished.stderr and "Traceback" not in finished.stderr


def test_workers_lines_reach_the_runs_own_server_and_prefect_starts_no_unguarded_one(folder):
    (folder / "dsre.toml").write_text((folder / "dsre.toml").read_text().replace("workers = 1", "workers = 2"))
    dsre_json(folder, "train --models rank-ave,pcnn-att --epochs 1")
    assert not (folder / ".prefect" / "prefect.db").exists()
    with closing(sqlite3.connect(folder / "dsre-workspace" / "prefect" / "prefect.db")) as database:
        assert len(database.execute("select 1 from log where message like '%epoch 1/1%'").fetchall()) == 2


def test_the_demo_refuses_an_option_of_another_stage_too(launch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DsreError, match="`predictions` is for evaluate"):
        launch.run(predictions="theirs.csv")
