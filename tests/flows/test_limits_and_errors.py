"""Inputs that are large, empty or in an unusual place give a result or a clear error."""

import errno
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from mlflow.exceptions import MlflowException
from polars.testing import assert_frame_equal
from stages import stages_in
from terminal import environment

import dsre_model
from dsre.storage.mlflow.runs import open_client
from dsre.storage.workspace import Workspace
from dsre.tasks.data.demo import generate_demo
from dsre.tasks.serving import load
from dsre.tasks.serving.pyfunc import ServedModel
from dsre_model.errors import DsreError


def python(folder, code, **extra):
    options = {"cwd": folder, "env": environment(folder, **extra), "capture_output": True, "text": True}
    finished = subprocess.run([sys.executable, "-c", code], **options)
    assert finished.returncode == 0, finished.stderr[-2000:]
    return finished.stdout


def test_a_long_text_is_scored_in_little_memory(first, tmp_path):
    mentions = pl.read_parquet(first["stages"]["align"]["output"])
    pair = mentions.select("head_name", "tail_name").row(0)
    (tmp_path / "text").write_text(" ".join(mentions["text"])[:200_000].ljust(200_000))
    code = f"""
import resource
from dsre.tasks.serving import load
model, text = load({first["models"]["rank-cost"]["model"]!r}), open("text").read()
model.score(text[:2000], *{pair})
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(len(model.score(text, *{pair})), (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1000)
"""
    relations, megabytes = map(int, python(tmp_path, code).split())
    assert relations == 9 and megabytes < 200


def test_bags_are_scored_a_bounded_number_at_a_time_with_the_same_result(first, project, monkeypatch):
    model, texts = load(first["models"]["dsre"]["model"]), pl.read_ndjson(project / "articles.jsonl")["text"]
    whole, sizes, score = model.extract(texts, 0), [], model.model.score_bags
    monkeypatch.setattr("dsre.tasks.serving.extractor.MENTIONS_AT_ONCE", 300)
    monkeypatch.setattr(model.model, "score_bags", lambda bags: sizes.append(len(bags)) or score(bags))
    in_parts = model.extract(texts, 0)
    assert len(sizes) > 3 and max(sizes) <= 300
    assert_frame_equal(
        *(facts.drop("evidence").sort("head_id", "relation", "tail_id") for facts in (in_parts, whole)), abs_tol=1e-4
    )


def test_text_past_the_limits_is_refused(first):
    served = ServedModel(Path(first["models"]["rank-cost"]["model"]))
    with pytest.raises(DsreError, match="2,000,010 characters, and the limit is 2,000,000"):
        served.extractor.score(["Ann met Bo".ljust(1_000_005)] * 2, "Ann", "Bo")
    with pytest.raises(MlflowException, match="100,000 rows"):
        served.predict(pd.DataFrame({"text": ["Ann met Bo"] * 100_001, "head": "Ann", "tail": "Bo"}))


def test_an_alias_is_found_in_a_workspace_given_by_a_relative_path(first, tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.chdir(tmp_path)
    client = open_client(Workspace.open("dsre-workspace"))
    client.create_registered_model("facts")
    client.create_model_version("facts", Path(first["models"]["rank-cost"]["model"]).as_uri())
    client.set_registered_model_alias("facts", "best", "1")
    assert load("models:/facts@best").model.relations == load(first["models"]["rank-cost"]["model"]).model.relations


def test_the_kernels_run_with_nowhere_to_cache_them(tmp_path):
    """A file in place of each cache folder stops even root."""
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(Path(dsre_model.__file__).parent, tmp_path / "dsre_model", ignore=ignored)
    for init in package.rglob("__init__.py"):
        init.with_name("__pycache__").touch()
    code = """
import pkgutil, numpy, dsre_model
for module in pkgutil.walk_packages(dsre_model.__path__, "dsre_model."):
    __import__(module.name)
print(dsre_model.__file__, dsre_model.kernels.paths.volumes(numpy.array([0, 1, 2]), numpy.array([1, 0])))
"""
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], "/dev/null/none") | {"NUMBA_CACHE_DIR": ""}
    assert str(package) in python(tmp_path, code, **nowhere)


def test_more_files_than_a_flows_parameters_can_name(first, folder, launch, write):
    names = [f"{'folder' * 40}/{'name' * 50}-{number}.txt" for number in range(1300)]
    for name in names:
        write(name, "Nobody.")
    assert len(json.dumps(names)) > 512 * 1024
    assert launch.extract(None, names, model=first["models"]["rank-cost"]["model"])["documents"] == len(names)


def test_annotating_an_empty_split_is_explained(first, folder, launch):
    (folder / "dsre.toml").write_text((folder / "dsre.toml").read_text() + "[align]\nval_share = 0\n")
    with pytest.raises(DsreError, match="There is no sentence in val"):
        launch.annotate(model=first["models"]["rank-cost"]["model"], splits="val")


@pytest.mark.parametrize(
    ("error", "is_full"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), True),
        (OSError("No space left on device (os error 28)"), True),
        (PermissionError(errno.EACCES, "Permission denied"), False),
        (OSError(errno.EMFILE, "Too many open files"), False),
    ],
)
def test_only_a_full_disk_is_blamed_on_a_full_disk(tmp_path, monkeypatch, error, is_full):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("dsre.tasks.data.demo.write_demo", fail)
    with pytest.raises(DsreError) as in_stage:
        stages_in(tmp_path).run(generate_demo.job())
    code = f"""
from dsre.flows.cli import commands as cli
def fail(): raise {error!r}
cli.app = fail
try: cli.main()
except SystemExit as error: print(error)
"""
    for message in (str(in_stage.value), python(tmp_path, code)):
        assert str(error) in message
        assert ("full" in message) == is_full
