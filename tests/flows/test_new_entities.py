"""From seed facts to facts about entities that the KB lacks, through every interface."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
import spacy
from people import write_people
from stages import configured
from terminal import SMALL_MODELS, command, dsre_json

from dsre.storage.mlflow.runs import open_client
from dsre.storage.workspace import Workspace
from dsre.tasks.data.splits import is_in_train
from dsre.tasks.serving import load

FACT = ["head_id", "relation", "tail_id"]


@pytest.fixture(scope="module")
def people(tmp_path_factory, up):
    folder, server = tmp_path_factory.mktemp("people"), {"PREFECT_API_URL": f"{up.prefect}/api"}
    config = configured(folder, data=write_people(folder), align={"ner": "ner"})
    config.write_text(config.read_text() + SMALL_MODELS.replace("min_count = 20", "min_count = 5"))
    dsre_json(folder, "train --models dsre-text --epochs 4", **server)
    return folder, dsre_json(folder, "extract --gold gold.tsv --out facts.jsonl new.jsonl", **server)


def test_new_people_get_their_facts_and_the_score_is_logged(people, monkeypatch):
    folder, result = people
    assert (
        result["gold"]["candidate_recall"] == 1 and result["gold"]["precision"] > 0.9 and result["gold"]["recall"] > 0.6
    )
    missed = sum(count for name, count in result["gold"].items() if name.startswith("missed_"))
    assert missed == round(result["gold"]["true_facts"] * (1 - result["gold"]["recall"]))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    client = open_client(Workspace.open(folder / "dsre-workspace"))
    assert client.get_run(result["run_id"]).data.metrics["gold_f1"] == result["gold"]["f1"]
    assert len(pl.read_csv(client.download_artifacts(result["run_id"], "missed.csv"))) == missed


def test_a_missed_fact_has_the_step_that_lost_it(people, on_server):
    folder, _ = people
    (folder / "one.txt").write_text(
        "Mira Vossen was born on 4 August 1961. It rained in Tarnow. Jan Kelby saw Dunholm."
    )
    rows = {
        "unknown_relation": "Mira Vossen,likes,Tarnow",
        "entity_not_found": "Mira Vossen,born_in,Atlantis",
        "no_candidate_pair": "Mira Vossen,birth_date,Tarnow",
        "no_shared_sentence": "Mira Vossen,born_in,Tarnow",
        "low_score": "Jan Kelby,born_in,Dunholm",
    }
    (folder / "one.csv").write_text("\n".join(["head,relation,tail", *rows.values()]))
    gold = dsre_json(folder, "extract --gold one.csv --min-confidence 1 --out one.jsonl one.txt", **on_server)["gold"]
    assert {name: gold[f"missed_{name}"] for name in rows} == dict.fromkeys(rows, 1)


def test_every_interface_follows_the_model(people):
    folder, result = people
    expected = pl.read_ndjson(folder / "facts.jsonl").sort(FACT)
    texts = [json.loads(line)["text"] for line in (folder / "new.jsonl").read_text().splitlines()]
    model = load(result["model"])
    facts = model.extract(texts).sort(FACT)
    assert facts.select(*FACT, "head_type", "tail_type").equals(expected.select(*FACT, "head_type", "tail_type"))
    assert facts["confidence"].to_list() == pytest.approx(expected["confidence"].to_list(), abs=1e-4)

    nlp = spacy.blank("en")
    nlp.add_pipe("dsre", config={"model": result["model"]})
    assert [fact["tail_id"] for fact in nlp(texts[0])._.relations] == model.extract(texts[0])["tail_id"].to_list() != []


def test_types_rule_facts_out_and_a_symmetric_one_has_one_confidence(people):
    model = load(people[1]["model"])
    text = "Mira Vossen married Jan Kelby in Tarnow on 4 August 1961."
    facts = model.extract(text, min_confidence=0)
    assert set(facts.select("relation", "head_type", "tail_type").rows()) == {
        ("birth_date", "human", "date"),
        ("born_in", "human", "town"),
        ("spouse", "human", "human"),
    }
    one, other = facts.filter(relation="spouse")["confidence"]
    alone = model.score(text, "Jan Kelby", "Mira Vossen", head_type="person", tail_type="person")
    assert one == other and len(alone) == 3 and alone.filter(relation="birth_date")["confidence"].item() == 0
    assert model.score(text, "Jan Kelby", "4 August 1961")["tail_id"][0] == "1961-08-04"


def test_a_sentence_model_corrects_for_the_new_names_and_learns_from_verdicts_without_a_leak(
    people, on_server, tmp_path
):
    folder = shutil.copytree(people[0], tmp_path / "project")
    assert "an estimate that the KB has" in people[1]["confidence_basis"]
    facts = pl.read_ndjson(folder / "facts.jsonl")
    judged = facts.with_columns(
        verdict=pl.when(pl.col("relation") == "born_in").then(pl.lit("no")).otherwise(pl.lit("yes"))
    )
    config = folder / "dsre.toml"
    config.write_text(config.read_text().replace('"kb" = ', '"decisions" = "judged.jsonl", "kb" = '))
    models = []
    for kept in (judged, judged.filter(is_in_train(0.2))):
        kept.write_ndjson(folder / "judged.jsonl")
        run = dsre_json(folder, "train --models dsre-text --epochs 4", **on_server)
        models.append(Path(run["models"]["dsre-text"]["model"]))
    for name in ("weights.safetensors", "model.json"):
        assert (models[0] / name).read_bytes() == (models[1] / name).read_bytes()
    assert run["stages"]["align"]["cached"] and load(models[0]).model.calibration.verdicts > 5
    pl.read_csv(folder / "kb.tsv", separator="\t").filter(relation="spouse").with_columns(
        verdict=pl.lit("no")
    ).write_csv(folder / "dsre-decisions.csv")
    labels = dsre_json(folder, "annotate --min-confidence 0", **on_server)["relations"]
    assert labels["spouse"]["kept"] == 0 < labels["spouse"]["labelled"] < labels["born_in"]["kept"]
    text, names = "Ada Quill is a native of Tarnow.", ("Ada Quill", "Tarnow")
    before, after = (
        load(each).score(text, *names).filter(relation="born_in") for each in (people[1]["model"], models[0])
    )
    assert after["confidence"].item() < before["confidence"].item()


def test_a_moved_project_finds_its_pipeline(people, on_server, tmp_path):
    folder, _ = people
    moved = shutil.copytree(folder, tmp_path / "moved")
    (folder / "ner").rename(folder / "away")
    try:
        dsre_json(moved, "extract --out again.jsonl new.jsonl", **on_server)
    finally:
        (folder / "away").rename(folder / "ner")
    assert (moved / "again.jsonl").read_text() == (folder / "facts.jsonl").read_text()


def test_a_model_that_never_saw_new_names_refuses_ner(people, first, project, on_server):
    finished = command(project, f"dsre extract --ner {Path(people[0]) / 'ner'} --out refused.csv", **on_server)
    assert finished.returncode == 1 and "under [align], and train again" in finished.stderr
    assert not (project / "refused.csv").exists()
