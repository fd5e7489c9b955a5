"""Each archive is a small project, as the first release of its format left it after `dsre run`. None may be remade."""

import shutil
import tarfile
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import dsre_model
from dsre.flows.cli.clean import clean
from dsre.flows.servers.review import Reviews
from dsre.storage.mlflow.models import fetched
from dsre.storage.mlflow.runs import open_client
from dsre.storage.workspace import Workspace, intact_manifest, read_json
from dsre.tasks.extraction.select import calibration_of
from dsre.tasks.review.session import Filters
from dsre.tasks.serving import load
from dsre_model.errors import DsreError
from dsre_model.schema import FORMAT_VERSION, PREDICTIONS, read_table, write_table
from dsre_model.tagger.network import Tagger


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_released_workspace_opens_whole(version, tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    with tarfile.open(Path(__file__).with_name(f"format-{version}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    assert read_json(tmp_path / "dsre-workspace" / "workspace.json") == {"format_version": version}
    workspace = Workspace.open(tmp_path / "dsre-workspace")
    outputs = workspace.root / "outputs"
    assert all(map(intact_manifest, outputs.glob("*/*")))
    for name in ("mentions", "kb", "test_facts", "train", "predictions"):
        assert len(read_table(next(outputs.rglob(f"{name}.parquet"))))

    test = pl.DataFrame(read_table(next(outputs.glob("align/*/mentions.parquet")))).filter(split="test")
    client = open_client(workspace)
    runs = client.search_runs(["1"], "metrics.auc > 0")
    assert len(runs) >= 4
    for run in runs:
        predictions = Path(client.download_artifacts(run.info.run_id, "predictions.parquet"))
        with fetched(f"runs:/{run.info.run_id}/model", workspace) as folder:
            model = shutil.copytree(folder, tmp_path / run.info.run_id)
        if (key := run.data.tags.get("evaluated.key")) not in (None, run.data.tags["train.key"]):  # it is a refit
            assert dsre_model.load(model).known_facts and len(load(model).rejected)
            model = outputs / "train" / key / "model"
        expected = pl.DataFrame(read_table(predictions))
        assert_frame_equal(pl.DataFrame(dsre_model.load(model).score(test.to_arrow())), expected, abs_tol=1e-3)
        rows = test.select(
            "text", *(pl.col(r"^(head|tail)_(id|type)$"),), head="head_name", tail="tail_name"
        ).to_dicts()
        scores = load(model).score_rows(rows).select(expected.columns)
        assert_frame_equal(scores, expected, abs_tol=1e-3, check_row_order=False)
        if version == 1:
            with pytest.raises(DsreError, match="Train it again"):
                calibration_of(model, trust_code=False)
    assert not [output for output in clean(workspace.root) if output.path.parent.name == "train"]


def test_released_verdicts_and_their_extraction_open_for_a_review(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-4.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    review = Reviews(Workspace.open(tmp_path / "dsre-workspace"), tmp_path / "dsre.toml").open()
    assert [row.verdict for row in review.decisions.read()] == ["accept", "reject", "skip"]
    (fact,) = review.view(Filters(show="accept"))["facts"]
    assert fact["confidence"] == 1 and all(review.passages(fact["row"]))


def test_a_released_tagger_loads(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-4.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    tagger = Tagger.load(tmp_path / "tagger")
    text, names = read_json(tmp_path / "tagger-example.json")
    assert list(map(list, tagger.find([text])[0])) == names != []


def test_a_table_from_a_newer_release_is_refused(tmp_path):
    newer = PREDICTIONS.with_metadata({"dsre.format_version": str(FORMAT_VERSION + 1)})
    write_table(newer.empty_table(), newer, tmp_path / "a.parquet")
    with pytest.raises(DsreError, match="If a newer dsre wrote it, upgrade"):
        read_table(tmp_path / "a.parquet")
