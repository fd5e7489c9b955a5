"""Variants, seeds, folds, the papers' tables, other systems' predictions and parts from the user's file."""

import csv
import re
import signal
import subprocess
from pathlib import Path
from statistics import fmean

import polars as pl
import psutil
import pytest
from terminal import BIN, api, artifacts, command, dsre_json, environment

from dsre.storage.workspace import read_json


def config_with(up, name, text):
    """The shared project's config, with no list of models and with more under [train]."""
    before, _, after = re.sub("models = .*", "", (up.folder / "dsre.toml").read_text()).partition("[preprocess]")
    (up.folder / f"{name}.toml").write_text(f"{before}{text}\n[preprocess]{after}")
    return f"--config {name}.toml"


def test_an_interrupted_sweep_continues_and_equal_variants_train_once(up, on_server):
    variants = '[train.a]\npreset = "cnn-ave"\n[train.b]\npreset = "pcnn-ave"\nencoder = "cnn"\n[run]\nworkers = 2'
    arguments = f"run {config_with(up, 'sweep', variants)} --seeds 0,1,2,3 --epochs 5"
    options = {"cwd": up.folder, "env": environment(up.folder, **on_server), "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([BIN / "dsre", *arguments.split()], **options) as process:
        lines = iter(process.stderr)
        assert "8 trainings" in next(lines)
        finished = next(match[1] for line in lines if (match := re.match(r"train (.*): done in", line)))
        workers = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert workers
    assert not [worker for worker in psutil.wait_procs(workers, 10)[1] if worker.status() != psutil.STATUS_ZOMBIE]

    result = dsre_json(up.folder, arguments, **on_server)
    assert result["models"][finished]["cached"]
    assert not result["models"]["a seed=3"]["cached"]
    assert len({model["model"] for model in result["models"].values()}) == 4
    aucs = [result["models"][f"a seed={seed}"]["auc"] for seed in range(4)]
    assert result["intervals"]["models"]["a"]["auc"]["mean"] == pytest.approx(fmean(aucs))
    assert result["intervals"]["differences"][0]["auc"] == {"mean": 0, "low": 0, "high": 0}


def test_a_diverging_variant_is_named_after_the_others_are_trained(up, on_server):
    config = config_with(up, "rates", 'models = "cnn-att"\nlearning_rate = [1e38, 0.2]\n[run]\nworkers = 1')
    failed = command(up.folder, f"dsre train {config}", **on_server)
    assert re.search(
        r"(?s)learning_rate=0.2: done.*Error: train cnn-att learning_rate=1e\+38: the loss is", failed.stderr
    )


def test_tuning_validates_on_folds_of_train_and_never_scores_test(up, on_server):
    config = config_with(up, "tuning", 'models = "rank-cost"\ncross_validation = 3\nword_size = [4, 8]')
    result = dsre_json(up.folder, f"run {config} --epochs 1", **on_server)
    assert list(result["models"]) == [f"rank-cost word_size={size} fold={n}" for size in (4, 8) for n in (1, 2, 3)]
    assert not any("auc" in model for model in result["models"].values())
    assert len({model["best_val_auc"] for model in result["models"].values()}) == 6
    sizes = [read_json(Path(model["model"]) / "model.json")["word_size"] for model in result["models"].values()]
    assert sizes == [4, 4, 4, 8, 8, 8]


def test_the_reproduce_deployment_logs_every_table_and_figure(up, mlflow):
    finished = command(up.folder, "prefect deployment run dsre/reproduce -p epochs=1 -p seeds=0 --watch")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    flow_run_id = re.search(r"UUID: (\S+)", finished.stdout)[1]
    logs = api(f"{up.prefect}/api/logs/filter", {"logs": {"flow_run_id": {"any_": [flow_run_id]}}})
    assert "This needs 26 trainings of 26 variants." in [line["message"] for line in logs]
    runs = mlflow.search_runs(["1"], f"tags.`prefect.flow_run_id` = '{flow_run_id}'")
    by_model = {run.data.params.get("model"): run for run in runs}
    parent = by_model.pop(None)
    assert len(by_model) == 26
    # After one epoch, a model may have no candidate confident enough for a calibration error.
    assert by_model["miml"].data.metrics.keys() ^ by_model["cnn-max"].data.metrics.keys() <= {"calibration_error"}
    tables = ["li-table-1", *(f"ye-table-{number}" for number in (1, 3, 4, 5, 6))]
    figures = ["li-figure-3", "li-figure-4", *(f"ye-figure-{number}" for number in range(3, 9))]
    expected = {f"reproduce/{name}.{kind}" for name in tables for kind in ("md", "csv", "tex")}
    expected |= {f"reproduce/{name}.{kind}" for name in figures for kind in ("png", "pdf")}
    assert expected | {"ties.png", "intervals.json"} < artifacts(mlflow, parent.info.run_id)

    (path,) = up.folder.glob("dsre-workspace/outputs/reproduce/*/ye-table-5.csv")
    rows = list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))
    assert [row["Mean"] for row in rows[1::2]] == ["78.4", "79.3", "76.5", "80.3"]  # the paper's
    for row in rows[::2]:
        run = by_model[row["Model"]].data
        assert float(row["P@100"]) == pytest.approx(100 * run.metrics["p_at_100"], abs=0.05)
        assert "synthetic demo" in row["Note"]
    assert by_model["rank-cost λ=1"].data.params["na_weight"] == "1.0"


def test_another_systems_predictions_score_as_our_own(first, up, on_server):
    ours = first["models"]["rank-cost"]
    pl.read_parquet(ours["predictions"]).reverse().write_csv(up.folder / "theirs.csv", separator=";")
    result = dsre_json(up.folder, "evaluate --predictions theirs.csv --models rank-cost", **on_server)
    assert result["models"]["theirs.csv"]["auc"] == pytest.approx(ours["auc"])
    assert result["intervals"]["differences"][0]["auc"] == pytest.approx({"mean": 0, "low": 0, "high": 0})
    alone = command(up.folder, "dsre evaluate --predictions theirs.csv", **on_server)
    assert re.search(rf"theirs.csv +{ours['auc']:.3f}", alone.stdout), alone.stderr
    assert "rank-" not in alone.stdout


def test_the_docs_own_selector_trains_and_an_edit_retrains(up, on_server):
    page = (Path(__file__).parents[2] / "docs" / "experiments.md").read_text(encoding="utf-8")
    code, variant = re.search(r"```python\n(.*?)```.*?```toml\n(.*?)```", page, re.DOTALL).groups()
    arguments = f"run {config_with(up, 'own', variant)}"

    def run(code):
        (up.folder / "gate.py").write_text(code)
        (model,) = dsre_json(up.folder, arguments, **on_server)["models"].values()
        return model

    before, again, after = run(code), run(code), run(code.replace("sigmoid()", "exp()"))
    assert [model["cached"] for model in (before, again, after)] == [False, True, False]
    assert before["auc"] == again["auc"] != after["auc"]
