"""What MLflow shows of a run, and what a rerun adds to it."""

import re
import subprocess
from pathlib import Path

import pytest
import yaml
from mlflow import MlflowClient
from terminal import BIN, command, environment

from dsre.tasks.serving import load
from dsre_model.errors import DsreError


def own_client():
    return MlflowClient(f"sqlite:///{Path.cwd()}/dsre-workspace/mlflow/mlflow.db")


def test_each_model_is_a_logged_model_with_its_metrics(first, up, mlflow):
    for name, reported in first["models"].items():
        model = mlflow.get_logged_model(reported["model_uri"].removeprefix("models:/"))
        assert (model.source_run_id, model.params["model"], model.status) == (reported["run_id"], name, "READY")
        assert {metric.key: metric.value for metric in model.metrics}["auc"] == reported["auc"]
    folder = Path(model.artifact_location.removeprefix("file://"))
    flavour = yaml.safe_load((folder / "MLmodel").read_text())["flavors"]["python_function"]
    assert (folder / flavour["env"]["conda"]).is_file() and not list(folder.rglob("*.pkl"))
    for uri in (reported["model_uri"], f"runs:/{reported['run_id']}/model"):
        assert load(uri, workspace=up.folder / "dsre-workspace").model.calibration
    code = f"import mlflow; print(mlflow.pyfunc.load_model({reported['model_uri']!r}).predict(EXAMPLE).shape)"
    (up.folder / "by_id.py").write_text('EXAMPLE = [{"text": "Ann met Bo", "head": "Ann", "tail": "Bo"}]\n' + code)
    loaded = command(up.folder, "python by_id.py", MLFLOW_TRACKING_URI=up.mlflow)
    assert loaded.stdout.strip() == "(9, 5)", loaded.stderr


def test_a_parent_shows_its_results_and_only_settings_that_apply_are_logged(first, up, mlflow):
    parent = mlflow.get_run(first["run_id"])
    assert re.fullmatch(r"full: synthetic demo, \w+-\w+", parent.info.run_name)
    for name, model in first["models"].items():
        assert parent.data.metrics[f"test_auc.{name}"] == model["auc"]
        assert f"| {name} | {model['auc']:.3f} |" in parent.data.tags["mlflow.note.content"]
    params = {name: set(mlflow.get_run(model["run_id"]).data.params) for name, model in first["models"].items()}
    assert "na_weight" in params["rank-att"] - params["pcnn-att"] - params["dsre"]
    idle = {
        "transformer",
        "bfloat16",
        "fold",
        "align.ner_types",
        "align.never_match",
        "kb.types",
        "preprocess.max_vocabulary",
    }
    assert not idle & set().union(*params.values())


def test_a_cached_rerun_refers_to_the_stored_model_and_predictions(folder, launch):
    before, after = (launch.run(models="mintz")["models"]["mintz"] for _ in range(2))
    assert after["cached"] and after["model_uri"] == before["model_uri"] and after["run_id"] != before["run_id"]
    for name in ("weights.safetensors", "predictions.parquet"):
        assert len(list(folder.glob(f"dsre-workspace/mlflow/**/{name}"))) == 1
    assert own_client().get_run(after["run_id"]).data.tags["predictions.run_id"] == before["run_id"]
    assert load(f"runs:/{after['run_id']}/model").model.relations

    own_client().delete_logged_model(before["model_uri"].removeprefix("models:/"))
    assert launch.run(models="mintz")["models"]["mintz"]["model_uri"] != before["model_uri"]


def test_the_named_experiment_is_used_and_the_remedy_for_its_deletion_works(folder, launch, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "Mine")
    experiment = own_client().get_run(launch.run(stage="align")["run_id"]).info.experiment_id
    assert own_client().get_experiment(experiment).name == "Mine"
    own_client().delete_experiment(experiment)
    with pytest.raises(DsreError, match="was deleted") as refusal:
        launch.run(stage="align")
    remedy = str(refusal.value).partition("run: ")[2]
    subprocess.run(remedy, shell=True, check=True, env=environment(folder, PATH=str(BIN)), cwd=folder.parent)
    assert launch.run(stage="align")["stages"]["align"]["cached"]


def test_the_printed_address_opens_on_the_runs(first, up, browser):
    tab = browser.new_page()
    tab.goto(re.search(r"MLflow UI +(\S+)", up.printed)[1])
    tab.get_by_text(re.compile(r"\w+: synthetic demo, ")).first.wait_for()


def test_a_cached_rerun_imports_nothing_slow(first, up, on_server):
    finished = command(up.folder, "dsre run", **on_server, PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert "prefect" in imported and "train dsre: cached" in imported
    assert not imported & {"torch", "numba", "spacy", "gensim", "matplotlib"}
