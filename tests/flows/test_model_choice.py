"""Extraction uses the project's best model, reads as that was trained to, and never falls back on the demo."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from terminal import command

from dsre.tasks.serving import load
from dsre_model.errors import DsreError


def edit(config, old, new):
    Path(config).write_text(Path(config).read_text().replace(old, new))


def train(launch, model, config=None, **options):
    return launch.run(config, stage="train", models=model, **options)["models"][model]["model"]


def test_a_quick_try_on_newer_data_does_not_displace_a_better_model(folder, launch, write):
    lines = (folder / "articles.jsonl").read_text().splitlines(keepends=True)
    write("news/1.jsonl", "".join(lines[:-10]))
    edit("dsre.toml", "articles.jsonl", "news")
    edit("dsre.toml", "[run]", "[train.mintz]\nepochs = 10\n[train.cnn-max]\nmin_steps_per_epoch = 1\n[run]")
    good = train(launch, "mintz")
    write("news/2.jsonl", "".join(lines[-10:]))
    weak = train(launch, "cnn-max", epochs=1)
    assert launch.extract()["model"] == good
    assert launch.extract(model="cnn-max")["model"] == weak
    again = train(launch, "mintz")
    assert launch.extract()["model"] == again != good

    edit(
        "dsre.toml", "[run]", "[align]\ntest_share = 0.4\n[run]"
    )  # the earlier models trained on this validation split
    assert train(launch, "cnn-max", epochs=1) == launch.extract()["model"]


def test_a_config_has_only_its_own_models(folder, launch):
    train(launch, "mintz")
    shutil.copy("dsre.toml", "other.toml")
    with pytest.raises(DsreError, match="no trained model for this config"):
        launch.extract("other.toml")
    assert launch.extract((folder / "dsre.toml").rename("renamed.toml"))["model"]


@pytest.mark.parametrize("moved", ["project", "workspace", "both"])
def test_models_outlast_a_move(folder, launch, monkeypatch, moved):
    (before := folder / "before").mkdir()
    for file in list(folder.glob("*.*")):
        file.rename(before / file.name)
    edit(before / "dsre.toml", 'name = "synthetic demo"', "")
    workspace = before / "w" if moved == "both" else folder / "w"
    key = Path(train(launch, "mintz", before / "dsre.toml", workspace=workspace)).parent.name
    project = before if moved == "workspace" else before.rename(folder / "after")
    workspace = {"project": workspace, "both": project / "w"}.get(moved) or workspace.rename(before / "deep")
    assert Path(launch.extract(project / "dsre.toml", workspace=workspace)["model"]).parent.name == key


def test_the_command_reads_as_the_model_was_trained_to(folder, launch, write):
    texts = pl.read_ndjson("articles.jsonl").with_columns(pl.col("text").str.to_lowercase())
    texts.write_ndjson("articles.jsonl")
    name = next(row[1] for row in pl.read_csv("entities.tsv", separator="\t").rows() if row[2] == "city")
    plain = (folder / "dsre.toml").read_text()
    write("training.toml", plain + f'[align]\nrequire_capital = false\nnever_match = "{name}"\n')
    model = train(launch, "mintz", "training.toml")
    assert launch.extract(model=model, min_confidence=0)["facts"] == len(load(model).extract(texts["text"], 0)) > 0

    write("dsre.toml", plain + "[align]\nrequire_capital = true\n")
    result = launch.extract(model=model, min_confidence=0)
    assert result["facts"] == 0
    assert "require_capital is True as the config says, but the model was trained with False." in result["notes"]


@pytest.mark.parametrize("line", ["extract --model MODEL --out facts.csv", "extract a.txt", "extract", "annotate"])
def test_without_a_config_nothing_is_extracted_from_the_demo(first, on_server, tmp_path, write, line):
    write("a.txt", "Ann met Bo.")
    failed = command(tmp_path, f"dsre {line.replace('MODEL', first['models']['dsre']['model'])}", **on_server)
    assert (failed.returncode, "There is no dsre.toml in" in failed.stderr) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["a.txt"]


def test_a_flow_in_a_workers_empty_folder_fails_and_the_command_keeps_the_demo(launch, tmp_path, monkeypatch):
    from dsre.flows.entry_points import align

    monkeypatch.chdir(tmp_path)
    with pytest.raises(DsreError, match=r"There is no dsre\.toml"):
        align()
    with monkeypatch.context() as worker, pytest.raises(DsreError, match=r"There is no dsre\.toml"):
        worker.setenv("PREFECT__FLOW_RUN_ID", "any")
        launch.run(stage="align")
    assert launch.run(stage="train", models="mintz", epochs=1)["data"] == "synthetic demo"
    assert launch.extract(model="mintz")["data"] == "synthetic demo"


def test_few_validation_facts_give_no_high_confidence_and_every_command_says_so(tmp_path, launch, write, monkeypatch):
    people = [
        f"{first} {last}" for first in ("Ann", "Bo", "Cy", "Di", "Ed") for last in ("Lee", "Marr", "Voss", "Quin")
    ]
    facts = [
        (name, *(("works_for", f"Firm{n}") if n % 2 else ("lives_in", f"Town{n}"))) for n, name in enumerate(people)
    ]
    write("known.tsv", "".join("\t".join(fact) + "\n" for fact in facts))
    write("a.txt", "".join(f"{head} {relation.replace('_', ' ')} {tail}.\n\n" for head, relation, tail in facts))
    write("dsre.toml", '[data]\nkb = "known.tsv"\ncorpus = "a.txt"\n[align]\nval_share = 0.15\n')
    monkeypatch.chdir(tmp_path)
    trained = launch.run(stage="train", models="mintz")
    scores = load(trained["models"]["mintz"]["model"]).score("Ann Lee has never heard of Oslo.", "Ann Lee", "Oslo")
    assert scores["confidence"].max() < 0.5
    extracted = launch.extract()
    assert extracted["facts"] == 0 < launch.extract(min_confidence=0.2)["facts"]
    for said in (command(tmp_path, "dsre check").stdout, *(json.dumps(each["notes"]) for each in (trained, extracted))):
        assert all(words in said for words in ("too few facts", "works_for (", "lives_in ("))
