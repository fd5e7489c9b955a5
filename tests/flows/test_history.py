"""`new_only` loses no fact, and an output loses no file."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from terminal import api, command, dsre_json, until

from dsre.flows.history import history
from dsre.storage.mlflow import runs as tracking
from dsre_model.errors import DsreError

FACT = ["head_id", "relation", "tail_id"]


@pytest.fixture
def extract(first, folder, launch, write):
    """Extracts from a/ or b/, which share no document, and returns the result with the facts of the file."""
    lines = (folder / "articles.jsonl").read_text().splitlines(keepends=True)
    write("a/1.jsonl", "".join(lines[:40]))
    write("b/1.jsonl", "".join(lines[40:80]))

    def extract(corpus, out, config=None, **options):
        settings = {"model": first["models"]["rank-cost"]["model"], "new_only": True, "min_confidence": 0.1}
        result = launch.extract(config, corpus, out=out, **settings | options)
        return result | {"rows": facts_in(out)}

    return extract


def facts_in(*files):
    return {row for file in files for row in pl.read_csv(file).select(FACT).rows()}


def test_only_finished_new_only_runs_of_the_same_project_count(extract, folder, monkeypatch):
    def down(*_):
        raise DsreError("MLflow is down")

    assert extract("a", "scratch.csv", new_only=False)["new_facts"] > 0
    shutil.copy("dsre.toml", "other.toml")
    expected = extract("a", "other.csv", "other.toml")["rows"]
    with monkeypatch.context() as patches, pytest.raises(DsreError, match="MLflow is down"):
        patches.setattr(tracking.Run, "log_path", down)
        extract("a", "failed.csv")
    assert extract("a", "monday.csv")["rows"] == expected != set()
    later = extract("a", "tuesday.csv")
    assert (later["rows"], later["left_out_reported_before"]) == (set(), len(expected))


def test_every_reported_fact_stays_in_some_file(extract, folder):
    reported = [extract(corpus, "new.csv")["rows"] for corpus in ("a", "b", "a")]
    assert reported[0] and reported[1] and not reported[0] & reported[1]
    assert facts_in(*folder.glob("new*.csv")) == reported[0] | reported[1]
    assert [each["output"] for each in history()] == ["new.2.csv", "new.csv"]
    for copy in folder.glob("new.*.csv"):
        copy.rename(copy.with_name(f"kept-{copy.name}"))
    extract("b", "new.csv", new_only=False, min_confidence=1)
    assert facts_in(*folder.glob("new*.csv")) == reported[2]


def test_a_second_try_gives_back_what_it_no_longer_reports(extract, folder):
    every, fewer = extract("a", "new.csv")["rows"], extract("a", "new.csv", min_confidence=0.2)["rows"]
    assert fewer < every and not list(folder.glob("new.*.csv"))
    assert extract("a", "later.csv")["rows"] == every - fewer


def test_a_user_lists_the_runs_and_takes_one_back_after_moving_the_project(extract, folder, monkeypatch):
    monday, tuesday = extract("a", "monday.csv")["rows"], extract("b", "tuesday.csv")["rows"]
    monkeypatch.chdir(moved := shutil.copytree(folder, folder.with_name(f"{folder.name}-moved")))
    listed = dsre_json(moved, "history")
    assert [(each["output"], each["facts"]) for each in listed] == [
        ("monday.csv", len(monday)),
        ("tuesday.csv", len(tuesday)),
    ]
    table = command(moved, f"dsre history --take-back {listed[1]['id']}", COLUMNS="100").stdout
    assert listed[1]["date"][:10] in table and "taken back" in table
    assert extract("b", "again.csv")["rows"] == tuesday
    assert extract("a", "none.csv")["rows"] == set()
    assert "no extraction 'nonsense'" in command(moved, "dsre history --take-back nonsense").stderr


def test_prefect_says_how_many_facts_were_left_out_and_how_to_get_them(extract, up):
    count, result = len(extract("a", "1.csv")["rows"]), extract("a", "2.csv")
    run = tracking.MlflowClient(f"sqlite:///{Path.cwd()}/dsre-workspace/mlflow/mlflow.db").get_run(result["run_id"])
    of_run = {"flow_run_id": {"any_": [run.data.tags["prefect.flow_run_id"]]}}
    for kind in ("artifacts", "logs"):

        def text(kind=kind):
            return json.dumps(api(f"{up.prefect}/api/{kind}/filter", {kind: of_run}))

        until(lambda: f"Left out {count} reported before. To get them" in text(), seconds=20)
        assert "dsre history" in text()


def test_a_file_is_replaced_only_if_it_is_still_what_dsre_wrote(first, extract, folder, launch, write):
    extract("a", "new.csv")
    edited = pl.read_csv("new.csv").with_columns(verdict=pl.lit("mine")).write_csv()
    write("new.csv", edited).chmod(0o600)
    assert extract("a", "new.csv")["rows"]
    assert (folder / "new.1.csv").read_text() == edited
    assert {(folder / name).stat().st_mode & 0o777 for name in ("new.csv", "new.1.csv")} == {0o600}

    write("plain.csv", "by hand")
    write("labels.jsonl", "by hand")
    for corpus, splits in (("a", "val"), ("b", "test")):
        extract(corpus, "plain.csv", new_only=False)
        launch.annotate(model=first["models"]["rank-cost"]["model"], splits=splits)
    assert [file.read_text() for name in ("plain", "labels") for file in folder.glob(f"{name}.*.*")] == ["by hand"] * 2


def test_an_output_that_is_a_link_stays_one(extract, folder):
    (folder / "link.csv").symlink_to("live.csv")
    assert extract("a", "link.csv")["rows"] == facts_in("live.csv")


@pytest.mark.parametrize(
    ("corpus", "out"),
    [
        ("a/**/*.jsonl", "a/1.jsonl"),
        ("**/*.jsonl", "a/x/y/new.jsonl"),
        ("[ab]", "a/x/facts.csv"),
        ("linked", "a/1.jsonl"),
        ("b", "model/names.parquet"),
        ("b", "dsre-workspace/runs/mine.jsonl"),
    ],
)
def test_an_input_is_never_the_output(first, extract, folder, launch, write, corpus, out):
    write("dsre-workspace/workspace.json", '{"format_version": 2}')
    (folder / "linked").mkdir()
    (folder / "linked" / "1.jsonl").symlink_to(folder / "a" / "1.jsonl")
    model = shutil.copytree(first["models"]["rank-cost"]["model"], folder / "model")
    with pytest.raises(DsreError, match="is among the"):
        launch.extract(None, corpus, out=out, model=model)


def test_annotate_never_writes_over_the_corpus_or_the_rejections(first, extract, folder, launch):
    config = (folder / "dsre.toml").read_text().replace('"articles.jsonl"', '"a/**/*.jsonl"')
    (folder / "dsre.toml").write_text(config + '[extract]\nrejected = "no.jsonl"\n')
    for out in ("a/1.jsonl", "no.jsonl"):
        with pytest.raises(DsreError, match="among the inputs"):
            launch.annotate(model=first["models"]["rank-cost"]["model"], out=out)
