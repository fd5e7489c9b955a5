"""Extraction, annotation and serving, with the shared project's models."""

import csv
import json
import re
import shutil
import subprocess
from copy import deepcopy
from functools import partial
from pathlib import Path
from statistics import fmean
from urllib.error import HTTPError

import polars as pl
import psutil
import pytest
import spacy
from polars.testing import assert_frame_equal
from stages import read_inputs
from terminal import BIN, SCHEDULE, SMALL_MODELS, api, command, dsre_json, dsre_review, environment, until

from dsre.flows.data_steps import opened_steps
from dsre.flows.extraction import extract
from dsre.flows.options import ExtractOptions
from dsre.flows.request import make_request
from dsre.flows.servers.addresses import answers, free_port
from dsre.storage.demo import _RELATIONS, states, write_demo
from dsre.tasks.serving import load
from dsre_model.errors import DsreError
from dsre_model.schema import EXTRACTED, read_table

FACT = ["head_id", "relation", "tail_id"]
DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def extracted(first, folder):
    """In this process and without the servers. Returns the counts and the Parquet file's rows."""

    def extracted(model="dsre", force=False, **options):
        request = make_request(folder / "dsre.toml", ExtractOptions(**options))
        with opened_steps("dsre-workspace", "extract", folder / "dsre.toml", force) as stages:
            stages.settings = request.config.run
            result, counts = extract(stages, request, Path(first["models"][model]["model"]), trust_code=False)
        return result | counts, pl.DataFrame(read_table(request.out)) if request.out.suffix == ".parquet" else None

    return extracted


def articles(folder):
    return dict(pl.read_ndjson(folder / "articles.jsonl").select("id", "text").rows())


def keys(facts):
    return set(facts.select(FACT).rows())


def assert_same_scores(facts, expected):
    joined = expected.join(facts, on=FACT, how="left")
    assert len(joined) == len(expected) > 0
    assert joined["score_right"].to_list() == pytest.approx(joined["score"].to_list(), abs=1e-4)


def with_fitting_types(predictions):
    """In the demo an id starts with its type."""
    signatures = {name: f"{head} {tail}" for name, (head, tail, _) in _RELATIONS.items()}
    types = pl.concat_str(pl.col("head_id", "tail_id").str.split("-").list.first(), separator=" ")
    return predictions.filter(types == pl.col("relation").replace_strict(signatures))


def kb_facts(folder):
    kb = set(pl.read_csv(folder / "triples.tsv", separator="\t").rows())
    return kb | {fact[::-1] for fact in kb if fact[1] == "married_to"}


@pytest.mark.parametrize("model", ["dsre", "rank-cost"])
def test_the_command_and_python_give_evaluations_scores(first, folder, extracted, model):
    predictions = pl.read_parquet(first["models"][model]["predictions"])
    extractor = load(shutil.copytree(first["models"][model]["model"], folder / "moved"))
    test = pl.read_parquet(first["stages"]["align"]["output"]).filter(split="test")
    assert_same_scores(extracted(model, min_confidence=0)[1], with_fitting_types(predictions))
    assert_same_scores(extractor.extract(articles(folder).values(), min_confidence=0), with_fitting_types(predictions))
    assert_same_scores(
        extractor.score_rows(test.select("text", head="head_name", tail="tail_name").to_dicts()), predictions
    )


def test_facts_have_their_evidence_and_say_whether_the_kb_has_them(folder, extracted):
    (result, facts), texts = extracted(min_confidence=0.1), articles(folder)
    assert read_table(folder / "facts.parquet").schema.equals(EXTRACTED)
    assert facts["confidence"].is_sorted(descending=True) and facts["confidence"].min() >= 0.1
    assert keys(facts.filter("in_kb")) == keys(facts) & kb_facts(folder)
    assert 0 < result["new_facts"] < result["facts"] == len(keys(facts))
    for fact in facts.iter_rows(named=True):
        weights = [sentence["weight"] for sentence in fact["evidence"]]
        assert len(weights) == min(3, fact["sentences"]) and weights == sorted(weights, reverse=True)
        for sentence in fact["evidence"]:
            assert texts[sentence["document_id"]][sentence["text_start"] :].startswith(sentence["text"])
            for side in ("head", "tail"):
                assert (
                    sentence["text"][sentence[f"{side}_char_start"] : sentence[f"{side}_char_end"]]
                    == fact[f"{side}_name"]
                )


def test_two_successive_weeks(folder, extracted, write):
    lines = (folder / "articles.jsonl").read_text().splitlines(keepends=True)
    write("news/1.jsonl", "".join(lines[:-15]))
    weekly = {"corpus": "news", "new_only": True, "min_confidence": 0.1, "rejected": "rejected.csv"}
    write("rejected.csv", "head,relation,tail\n")
    before, one = extracted(out="1.parquet", **weekly)
    assert before["pairs_scored"] == before["pairs"]
    assert len(one) and not one["in_kb"].any()
    assert_frame_equal(extracted(out="1.parquet", **weekly)[1], one)  # a repeat empties nothing

    write("news/2.jsonl", "".join(lines[-15:]))
    whole = load(before["model"]).extract(articles(folder).values(), 0.1)
    kb = kb_facts(folder)
    names = {
        tuple(row[:3]): row[3:]
        for row in whole.select(*FACT, "head_name", pl.col("relation").alias("r"), "tail_name").rows()
    }
    rejected, *expected = sorted(keys(whole) - keys(one) - kb)
    write("rejected.csv", "Rejected\n\nHead;Relation;Tail\n" + ";".join(names[rejected]).upper())
    after, two = extracted(out="1.parquet", **weekly)
    assert_frame_equal(pl.read_parquet(folder / "1.1.parquet"), one)
    assert keys(two) == set(expected) != set()
    assert 0 < after["pairs_scored"] < 0.2 * after["pairs"]
    assert after["left_out_rejected"] == 1

    built_on, afresh = (
        extracted(corpus="news", min_confidence=0.1, force=force)[1].sort(FACT) for force in (False, True)
    )
    assert_frame_equal(built_on, afresh, abs_tol=1e-4)
    (folder / "news" / "2.jsonl").unlink()
    write("news/1.jsonl", "".join(lines[:20]))
    smaller = extracted(corpus="news", min_confidence=0.1)[1]
    assert keys(smaller) == keys(load(before["model"]).extract([json.loads(line)["text"] for line in lines[:20]], 0.1))


def test_a_precision_out_of_reach_is_said(extracted, caplog):
    assert extracted(min_precision=0.1)[0]["threshold"]["reached"]
    assert "a precision of" not in caplog.text
    result, facts = extracted(min_precision=1)
    assert not result["threshold"]["reached"]
    assert re.search("No threshold reaches|too few facts", caplog.text)
    assert facts["confidence"].min() >= result["threshold"]["confidence"]


def test_names_stay_text_in_a_spreadsheet_and_can_be_rejected_from_it(folder, extracted, write):
    write("entities.tsv", "id\tname\taliases\n=a\t=1+1\tAnn\n@b\t<script>\tRome\n")
    write("triples.tsv", "head\trelation\ttail\n=a\tx\t@b\n")
    write("a.txt", '-Hi, "Ann" was born in Rome.')
    options = {"corpus": "a.txt", "min_confidence": 0}
    for name in ("facts.csv", "facts.jsonl"):
        result = extracted(out=name, **options)[0]
    header, *rows = csv.reader((folder / "facts.csv").read_text(encoding="utf-8-sig").splitlines())
    assert {row[header.index("head_name")] for row in rows} == {"'=1+1", "<script>"}
    assert not [cell for row in rows for cell in row if re.match(r"[=@+]|-\D", cell)]
    first_fact = json.loads((folder / "facts.jsonl").read_text().splitlines()[0])
    assert json.loads(rows[0][header.index("evidence")]) == first_fact["evidence"]
    for name in ("facts.csv", "facts.jsonl"):
        assert extracted(rejected=name, **options)[0]["left_out_rejected"] == result["facts"] == 18


def test_a_corpus_without_a_pair_gives_an_empty_table(extracted, write):
    write("a.txt", "Nobody is named here.")
    assert extracted(corpus="a.txt")[1].is_empty()
    assert extracted(corpus="a.txt", out="none.csv", new_only=True)[0]["facts"] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "facts.xlsx"}, "cannot be the output"),
        ({"out": "articles.jsonl", "corpus": "triples.tsv"}, "among the inputs"),
        ({"out": "new.jsonl", "corpus": "*.jsonl"}, "among the inputs"),
        ({"min_precision": 80}, "less than or equal to 1"),
        ({"min_precision": 0.8, "min_confidence": 0.5}, "not both"),
        ({"rejected": "gone.csv"}, "gone.csv is not a file"),
        ({"corpus": "gone"}, "No corpus file"),
        ({"ner": "en_core_gone"}, "not a spaCy pipeline"),
        ({"model": "."}, "has no model.json"),
    ],
)
def test_a_mistake_is_found_before_any_work(folder, options, message):
    with pytest.raises(DsreError, match=message):
        make_request(folder / "dsre.toml", ExtractOptions(**options))


def recogniser():
    nlp = spacy.blank("en")
    nlp.add_pipe("entity_ruler").add_patterns(
        [{"label": "PERSON", "pattern": "Otto Marr"}, {"label": "DATE", "pattern": "May"}]
    )
    return nlp


def test_the_spacy_component_scores_each_doc_as_python_does(first, folder):
    model, nlp = first["models"]["dsre"]["model"], recogniser()
    nlp.add_pipe("dsre", config={"model": model, "min_confidence": 0.0})
    extractor, texts = load(model), list(articles(folder).values())[:4]
    for text, doc in zip([*texts, ""], nlp.pipe([*texts, ""]), strict=True):
        expected = extractor.extract(text, min_confidence=0)
        assert len(doc._.relations) == len(expected)
        for relation in doc._.relations:
            assert doc.text[relation["head_start"] : relation["head_end"]] == relation["head_name"]
        if text:
            assert_same_scores(pl.DataFrame(doc._.relations), expected)
    city = extractor.names.filter(type="city")["name"][0]
    assert not nlp(f"Otto Marr lives in {city}.")._.relations  # this model has never seen a new name
    doc = nlp.make_doc(f"It rained.\n\nMira Voss lives in {city}.")
    doc.ents = [doc.char_span(12, 21, "PERSON", kb_id="X1")]
    doc = nlp.get_pipe("dsre")(doc)
    expected = extractor.score(f"Mira Voss lives in {city}.", "Mira Voss", city, head_id="X1", head_type="person")
    expected = expected.filter(
        pl.col("relation").is_in([fact["relation"] for fact in doc._.relations if fact["head_id"] == "X1"])
    )
    assert len(expected)
    assert_same_scores(pl.DataFrame(doc._.relations), expected)
    assert doc.to_bytes()
    with pytest.raises(DsreError, match="does not hold both"):
        extractor.score("Nobody lives here.", "Mira Voss", city)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.score([["Ann", "met", "Bo"]], "Ann", "Bo"), "Expected `str`"),
        (lambda model: model.score_rows({"text": "Ann met Bo", "head": "Ann", "tail": "Bo"}), "list of dicts"),
        (lambda model: model.score("Ann met Ann", "Ann", "Ann"), "one entity"),
        (lambda model: model.extract([{"text": "Ann met Bo"}]), "the texts alone"),
        (lambda model: model.extract("Ann met Bo", min_confidence=50), "between 0 and 1"),
        (lambda model: model.extract("Ann met Bo", min_confidence="high"), "between 0 and 1"),
        (lambda model: model.score("Ann met Bo", "Ann", "Bo", evidence=-1), "evidence is -1"),
        (lambda model: model.score("Ann met Bo", "Ann", "Bo", evidence=1.5), "whole number"),
    ],
)
def test_a_mistake_in_python_is_named(first, call, message):
    with pytest.raises(DsreError, match=message):
        call(load(first["models"]["rank-cost"]["model"]))


def test_the_spacy_component_can_be_spawned_and_refuses_a_fork(first):
    component = spacy.blank("en").add_pipe("dsre", config={"model": first["models"]["rank-cost"]["model"]})
    doc = spacy.blank("en")("Nobody.")
    assert deepcopy(component)(doc)._.relations == []
    component.process += 1
    with pytest.raises(DsreError, match="forked"):
        component(doc)


def test_a_registered_model_is_served_and_found_by_its_alias(first, up, mlflow, on_server, folder):
    reported, port = first["models"]["dsre"], free_port()
    mlflow.create_registered_model("kb")
    version = mlflow.create_model_version(
        "kb", reported["model_uri"], reported["run_id"], model_id=reported["model_uri"][8:]
    )
    mlflow.set_registered_model_alias("kb", "best", version.version)
    extra = {"MLFLOW_TRACKING_URI": up.mlflow, "PATH": f"{BIN}:/usr/bin:/bin"}
    line = f"models serve -m models:/kb@best --env-manager local --host 127.0.0.1 --port {port}"
    with subprocess.Popen([BIN / "mlflow", *line.split()], cwd=folder, env=environment(folder, **extra)) as server:
        try:
            dsre_json(
                up.folder, f"extract --model models:/kb@best --min-confidence 0 --out {folder}/all.parquet", **on_server
            )
            until(lambda: answers(port, "/ping"))
            test = pl.read_parquet(first["stages"]["align"]["output"]).filter(split="test")
            rows = test.select("text", head="head_name", tail="tail_name").to_dicts()
            served = api(f"http://127.0.0.1:{port}/invocations", {"dataframe_records": rows})["predictions"]
            asked = {"dataframe_records": rows, "params": {"min_confidence": 0.2}}
            confident = api(f"http://127.0.0.1:{port}/invocations", asked)["predictions"]
            assert 0 < len(confident) == sum(row["confidence"] >= 0.2 for row in served)
            with pytest.raises(HTTPError) as refusal:
                api(f"http://127.0.0.1:{port}/invocations", {"dataframe_records": [rows[0] | {"text": "Nobody."}]})
            assert (refusal.value.code, "does not hold both" in json.load(refusal.value)["message"]) == (400, True)
            download = f"mlflow artifacts download -u runs:/{reported['run_id']}/model -d {folder}/copy"
            assert command(folder, download, **extra).returncode == 0
            example = json.loads((folder / "copy" / "model" / "input_example.json").read_text())
            assert len(api(f"http://127.0.0.1:{port}/invocations", {"dataframe_split": example})["predictions"]) == 9
        finally:
            children = psutil.Process(server.pid).children(recursive=True)
            for process in (*children, server):
                process.kill()
    assert_same_scores(pl.DataFrame(served), predictions := pl.read_parquet(reported["predictions"]))
    assert_same_scores(pl.read_parquet(folder / "all.parquet"), with_fitting_types(predictions))
    assert load("models:/kb@best", workspace=up.folder / "dsre-workspace").model.calibration
    with pytest.raises(DsreError, match="MLflow has no model at models:/kb@worst"):
        load("models:/kb@worst", workspace=up.folder / "dsre-workspace")


def test_the_deployment_has_its_schedule_and_takes_the_best_model(first, up, mlflow):
    deployment = api(f"{up.prefect}/api/deployments/name/dsre/extract")
    assert [each["schedule"]["cron"] for each in deployment["schedules"]] == [SCHEDULE]
    finished = command(
        up.folder, "prefect deployment run dsre/extract -p out=weekly/{date}.csv -p new_only=true --watch"
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    (written,) = up.folder.glob("weekly/????-??-??.csv")
    (run,) = mlflow.search_runs(["1"], "params.`extract.new_only` = 'True'")
    assert [artifact.path for artifact in mlflow.list_artifacts(run.info.run_id)] == [written.name]
    chosen = json.loads((Path(run.data.params["extract.model"]).parent / "training.json").read_text())
    assert chosen["metrics"]["best_val_auc"] >= max(model["best_val_auc"] for model in first["models"].values())


def test_the_tutorial_and_the_python_examples_run_and_filtering_betters_the_labels(on_server, tmp_path):
    write_demo(tmp_path, scale=0.3)
    names = dict(pl.read_csv(tmp_path / "entities.tsv", separator="\t").select("id", "name").rows())
    kb = pl.read_csv(tmp_path / "triples.tsv", separator="\t").with_columns(pl.col("head", "tail").replace(names))
    kb.write_csv(tmp_path / "known.csv")
    (tmp_path / "articles.txt").write_text("\n\n".join(articles(tmp_path).values()))
    # dsre-doc would take minutes, and test_document_model.py takes it through the same steps.
    page = (DOCS / "tutorial.md").read_text(encoding="utf-8").replace("--models dsre-doc", "--models dsre")
    small = (
        SMALL_MODELS.replace("epochs = 2", "epochs = 5")
        .replace("filters = 16", "filters = 64")
        .partition("[preprocess]")[0]
    )
    (tmp_path / "dsre.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1] + small)
    for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines():
        if line.startswith("dsre review"):
            with dsre_review(tmp_path) as url:
                call = partial(api, url.replace("/?", "/api/view?"))
                shown = call({})["facts"][0]
                call({"row": shown["row"], "verdicts": {shown["relation"]: "accept"}})
            continue
        finished = command(tmp_path, line.partition("#")[0], **on_server)
        assert finished.returncode == 0, finished.stderr
    assert shown["head_name"] in (tmp_path / "graph.ttl").read_text("utf-8")
    facts = pl.read_csv(tmp_path / "new.csv")
    assert (
        facts.select("head_name", "relation", "tail_name")
        .join(kb, left_on=["head_name", "relation", "tail_name"], right_on=kb.columns)
        .is_empty()
    )
    assert fmean(states(*row) for row in facts.head(20)["sentence", "head_name", "relation", "tail_name"].rows()) > 0.5

    result = dsre_json(tmp_path, "annotate", **on_server)
    kept = read_inputs(tmp_path, data={"train": "labels.jsonl", "test": "labels.jsonl"}).test
    distant = pl.read_parquet(next(tmp_path.glob("dsre-workspace/outputs/align/*/mentions.parquet"))).filter(
        split="train"
    )
    before, after = (
        [
            states(re.sub(r" ([,.])", r"\1", text), *fact)
            for text, *fact in rows.explode("relations")
            .drop_nulls("relations")
            .select("text", "head_name", "relations", "tail_name")
            .rows()
        ]
        for rows in (distant, kept)
    )
    assert len(before) == result["labelled"] - result["relations"]["NA"]["labelled"]
    assert fmean(after) > fmean(before) + 0.15
    assert sum(after) > 0.55 * sum(before)

    examples = re.findall(r"```python\n(.*?)```", (DOCS / "serving.md").read_text(encoding="utf-8"), re.DOTALL)
    shutil.copytree(result["model"], tmp_path / "model")
    (tmp_path / "example.py").write_text("\n".join(example for example in examples if "mlflow" not in example))
    finished = command(tmp_path, "python example.py")
    assert "born_in" in finished.stdout, finished.stderr
