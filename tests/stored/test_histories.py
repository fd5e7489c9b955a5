"""Each archive's project ran `extract` thrice, on a/, b/ and c/: with new_only, without, and under another config."""

import tarfile
from pathlib import Path

import polars as pl
import pytest

from dsre.flows.data_steps import opened_steps
from dsre.flows.extraction import extract
from dsre.flows.history import history
from dsre.flows.model_choice import model_folder
from dsre.flows.options import ExtractOptions
from dsre.flows.request import make_request

FACT = ["head_id", "relation", "tail_id"]


def unpack(name, folder, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.chdir(folder)
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")


def facts_in(path):
    return set(pl.read_csv(path).select(FACT).rows())


def new_facts(out):
    """Every candidate that the KB lacks and the project has not reported, by the project's own best model."""
    request = make_request(Path("dsre.toml"), ExtractOptions(**{"out": out, "new_only": True, "min_confidence": 0}))
    with opened_steps("dsre-workspace", "extract", Path("dsre.toml")) as stages:
        stages.use(request.config)
        with model_folder(None, stages, trust_code=False) as model:
            extract(stages, request, model, trust_code=False)
    return facts_in(out)


@pytest.mark.parametrize("name", ["format-2-history", "format-3"])
def test_a_released_history_counts_for_its_project_in_another_folder(name, tmp_path, monkeypatch):
    unpack(name, tmp_path, monkeypatch)
    (weekly,) = Path("weekly").iterdir()
    reported, others = facts_in(weekly), facts_in("other.csv") - facts_in(weekly)
    scratch = set(pl.read_csv("scratch.csv").filter(~pl.col("in_kb")).select(FACT).rows()) - reported
    assert reported and scratch and others
    found = new_facts("now.csv")
    assert not found & reported and scratch | others <= found
    listed = history()
    assert [(each["output"], each["state"]) for each in listed] == [
        (str(weekly), "reported"),
        ("scratch.csv", "not new-only"),
        ("now.csv", "reported"),
    ]
    history(take_back=listed[0]["id"])
    assert new_facts("again.csv") == reported
    assert [each["output"] for each in history("other.toml")] == ["other.csv"]


def test_an_old_extraction_whose_run_is_not_known_still_counts(tmp_path, monkeypatch):
    unpack("format-2-history", tmp_path, monkeypatch)
    for journal in sorted(Path("dsre-workspace/runs").iterdir())[1:]:
        journal.unlink()
    assert not new_facts("now.csv") & (facts_in(next(Path("weekly").iterdir())) | facts_in("other.csv"))
