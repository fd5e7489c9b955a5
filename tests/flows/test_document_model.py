"""dsre-doc through every interface, on facts of which some span two sentences."""

import csv
import json
import re
import shutil
from pathlib import Path
from statistics import fmean

import polars as pl
import pytest
import spacy
from people import FIRST, TOWNS, write_people
from playwright.sync_api import expect
from pyoxigraph import Store
from stages import configured
from terminal import command, dsre_json, dsre_review, until

from dsre.tasks.config.trainings import DEFAULT_MODELS
from dsre.tasks.data.splits import is_in_train
from dsre.tasks.serving import load
from dsre_model.schema import FACTS

FACT = FACTS.names


def small(encoder, steps):
    return {"transformer": encoder, "min_steps": steps, "max_steps": steps, "bfloat16": False, "adamw_rate": 0.005}


def project(folder, encoder, steps):
    data = write_people(folder)
    for name in ("corpus.jsonl", "new.jsonl"):  # a pronoun takes the birthplace out of the name's sentence
        (folder / name).write_text(re.sub(r"\w+ is a native", "She is a native", (folder / name).read_text()))
    train = {"models": ["dsre-doc", "mintz"], "dsre-doc": small(encoder, steps)}
    configured(folder, data=data, align={"ner": "ner"}, train=train, run={"workers": 1})
    return folder


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """Two would spin against the tests on the other core."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


@pytest.fixture(scope="module")
def trained(tmp_path_factory, up, small_encoder):
    folder = project(tmp_path_factory.mktemp("documents"), small_encoder, 120)
    server = {"PREFECT_API_URL": f"{up.prefect}/api"}
    run = dsre_json(folder, "run", **server)
    finished = command(folder, "dsre extract --gold gold.tsv --out facts.jsonl new.jsonl --json", **server)
    assert finished.returncode == 0 and "takes about" in finished.stderr, finished.stderr
    return folder, run, json.loads(finished.stdout)


def texts_of(folder):
    return {row["id"]: row["text"] for row in map(json.loads, (folder / "new.jsonl").read_text().splitlines())}


def test_it_is_chosen_and_finds_facts_across_sentences_with_both_as_evidence(trained):
    folder, run, result = trained
    assert run["models"]["dsre-doc"]["auc"] > 0.6  # from single sentences, which it was not trained on
    assert json.loads((folder / result["model"] / "model.json").read_text())["kind"] == "document"
    assert result["gold"]["precision"] > 0.85 and result["gold"]["missed_no_shared_sentence"] == 0
    facts, texts = pl.read_ndjson(folder / "facts.jsonl"), texts_of(folder)
    assert len(born := facts.filter(relation="born_in")) > 40 and set(born["evidence"].list.len()) == {2}
    for fact in facts.to_dicts():
        for sentence in fact["evidence"]:
            assert texts[sentence["document_id"]][sentence["text_start"] :].startswith(sentence["text"])
        for side in ("head", "tail"):
            sentence = next(each for each in fact["evidence"] if each[f"{side}_char_start"] is not None)
            assert (
                sentence["text"][sentence[f"{side}_char_start"] : sentence[f"{side}_char_end"]] in fact[f"{side}_name"]
            )


def test_python_and_spacy_agree_with_the_command(trained):
    folder, _, result = trained
    model, texts = load(result["model"]), list(texts_of(folder).values())
    expected, facts = pl.read_ndjson(folder / "facts.jsonl").sort(FACT), model.extract(texts).sort(FACT)
    assert facts.select(FACT).equals(expected.select(FACT))
    assert facts["score"].to_list() == pytest.approx(expected["score"].to_list(), abs=1e-3)
    assert model.extract(["", "Nobody."]).is_empty()
    assert (
        model.score("Mira Vossen was born on 4 August 1961.", "Mira Vossen", "4 August 1961")["relation"][0]
        == "birth_date"
    )

    nlp = spacy.blank("en")
    nlp.add_pipe("dsre", config={"model": result["model"]})
    doc = nlp(texts[0])
    assert [fact["tail_id"] for fact in doc._.relations] == model.extract(texts[0])["tail_id"].to_list() != []
    assert all(doc.text[fact["tail_start"] : fact["tail_end"]] == fact["tail_name"] for fact in doc._.relations)


def test_a_second_week_reports_only_what_is_new(trained, on_server):
    folder, rows = trained[0], (trained[0] / "new.jsonl").read_text().splitlines()
    (folder / "news").mkdir()
    weeks = []
    for week in (0, 1):
        (folder / "news" / f"{week}.jsonl").write_text("\n".join(rows[10 * week : 10 * week + 10]))
        dsre_json(folder, f"extract --new-only --out {week}.csv news", **on_server)
        weeks.append(list(csv.DictReader((folder / f"{week}.csv").open(encoding="utf-8-sig"))))
    first, second = ({tuple(row[name] for name in FACT) for row in week} for week in weeks)
    assert first and second and not first & second
    assert all(" … " in row["sentence"] for row in weeks[0] if row["relation"] == "born_in")


def test_from_the_first_key_to_a_retrained_model_and_a_graph(trained, on_server, browser, tmp_path):
    """The reviewer rejects every birthplace, though the KB has some, and accepts all else."""
    folder, verdicts = shutil.copytree(trained[0], tmp_path / "project"), {}
    config = folder / "dsre.toml"  # the pipeline's place is in the keys
    config.write_text(config.read_text().replace('"ner" = "ner"', f'"ner" = "{trained[0] / "ner"}"'))
    before = dsre_json(folder, "extract --out before.jsonl", **on_server)
    with dsre_review(folder) as url:
        (tab := browser.new_page()).goto(url)
        for count in range(1, 121):
            expect(tab.locator("body")).to_have_attribute("aria-busy", "false")
            shown = tuple(tab.locator("#statement bdi").all_inner_texts())
            verdicts[shown] = key = "r" if shown[1] == "born_in" else "a"
            tab.keyboard.press(key)
            until(lambda count=count: sum(map(int, re.findall(r"\d+", tab.inner_text("#counts")))) == count, 10)
    accepted, rejected = ({shown for shown, given in verdicts.items() if given == key} for key in "ar")

    run = dsre_json(folder, "run --models dsre-doc", **on_server)
    model, first = run["models"]["dsre-doc"], trained[1]["models"]["dsre-doc"]
    assert (
        run["verdicts"] == {"accepted": len(accepted), "rejected": len(rejected)} and run["stages"]["align"]["cached"]
    )
    assert Path(model["evaluated_model"]).parent.name == Path(first["evaluated_model"]).parent.name
    assert model["auc"] == first["auc"] and not model["cached"]
    after = dsre_json(folder, "extract --min-confidence 0 --out after.jsonl", **on_server)
    assert after["model"] == model["model"] and "verdicts that were not trained on" in after["confidence_basis"]
    named = ["head_name", "relation", "tail_name"]
    facts = pl.read_ndjson(folder / "after.jsonl")
    assert rejected.isdisjoint(facts[named].rows()) and accepted <= set(facts.filter(confidence=1)[named].rows())
    texts = [json.loads(line)["text"] for line in (folder / "corpus.jsonl").read_text().splitlines()]
    assert rejected.isdisjoint(load(after["model"]).extract(texts, 0)[named].rows())
    scores = []
    for each in (load(before["model"]), load(after["model"])):
        each.rejected = each.rejected.clear()
        scores.append(fmean(row[-1] for row in each.extract(texts, 0)[*named, "score"].rows() if row[:3] in rejected))
    assert scores[1] < scores[0] - 0.5

    dsre_json(folder, "extract --accepted --out graph.nt new.jsonl", **on_server)
    (store := Store()).load(path=folder / "graph.nt")
    query = "SELECT * { [] <urn:dsre:vocabulary:confidence> 1.0; <urn:dsre:vocabulary:sentence> ?text }"
    assert len(list(store.query(query))) == len(accepted) + sum(relation == "spouse" for _, relation, _ in accepted)


def test_a_deployment_trains_it_on_labelled_documents_on_dask(tmp_path, up, mlflow, small_encoder, cluster):
    """Every fact spans two sentences, and only a third one says which of two towns it is."""

    def document(number):
        name, towns, is_first = FIRST[number % 12], [TOWNS[number % 16], TOWNS[(number + 5) % 16]], number % 3 == 0
        sentences = [[name, "wrote", "."], *([town, "is", "a", "town", "."] for town in towns)]
        entities = [[{"sent_id": at, "pos": [0, 1], "type": "LOC" if at else "PER"}] for at in range(3)]
        sentences.append(f"She was born in the {'former' if is_first else 'latter'} .".split())
        labels = [{"h": 0, "t": 2 - is_first, "r": "born_in"}]
        return {"title": f"Page {number}", "sents": sentences, "vertexSet": entities, "labels": labels}

    data = {"train": range(100), "val": range(100, 130), "test": range(130, 160)}
    for split, numbers in data.items():
        (tmp_path / f"{split}.json").write_text(json.dumps(list(map(document, numbers))))
    train = {"models": ["dsre-doc", "mintz"], "dsre-doc": small(small_encoder, 90) | {"transformer_rate": 0.001}}
    files = {split: f"{split}.json" for split in data}
    config = configured(tmp_path, data=files, train=train, run={"dask": cluster[0]}, preprocess={"min_count": 1})
    finished = command(up.folder, f"prefect deployment run dsre/full -p config={config} --watch --watch-interval 1")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    runs = mlflow.search_runs(
        [each.experiment_id for each in mlflow.search_experiments()], f"params.`data.name` = '{tmp_path.name}'"
    )
    aucs = {run.data.params["model"]: run.data.metrics["auc"] for run in runs if "auc" in run.data.metrics}
    assert aucs["dsre-doc"] > 0.95 > aucs["mintz"]


def test_changing_the_test_facts_changes_no_weight_of_the_evaluated_model(tmp_path, on_server, small_encoder):
    folder, weights = project(tmp_path, small_encoder, 4), []
    kb = pl.read_csv(folder / "kb.tsv", separator="\t", new_columns=FACT)
    wrong = (
        pl.when(is_in_train(0.2) | (pl.col("relation") == "birth_date")).then("relation").otherwise(pl.lit("born_in"))
    )
    for facts in (kb, kb.with_columns(wrong).filter(is_in_train(0.1))):
        facts.write_csv(folder / "kb.tsv", separator="\t")
        model = dsre_json(folder, "train --models dsre-doc", **on_server)["models"]["dsre-doc"]["evaluated_model"]
        weights.append([(folder / model / name).read_bytes() for name in ("weights.safetensors", "model.json")])
    assert weights[0] == weights[1]


def test_offline_the_other_models_finish_and_the_message_names_the_remedy(tmp_path, on_server):
    small = {"epochs": 1, "min_steps_per_epoch": 1, "filters": 4, "members": 1}
    configured(tmp_path, data=write_people(tmp_path), train=small, run={"workers": 1})
    offline = {"HF_HOME": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    finished = command(tmp_path, "dsre train --json", **offline, **on_server)
    result = json.loads(finished.stdout)
    assert finished.returncode == 0 and list(result["models"]) == list(DEFAULT_MODELS)
    assert re.search("(?s)dsre-doc is left out.*copy its folder here", " ".join(result["notes"]))
