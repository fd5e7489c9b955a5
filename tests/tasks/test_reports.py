import csv
import json
from pathlib import Path

import numpy as np
import pytest
from toy import random_bags, toy_model

from dsre.flows.experiments import EXPERIMENTS, choose_experiments, variants_of
from dsre.storage.workspace import read_json
from dsre.tasks.config.trainings import choose_trainings
from dsre.tasks.report.experiment import Claim, Experiment
from dsre.tasks.report.reproduce import reproduce
from dsre.tasks.report.tables import Spread, Table
from dsre.tasks.report.ties import plot_ties
from dsre_model.errors import DsreError
from dsre_model.schema import BAGS, write_table


def test_the_experiments_share_their_trainings_and_differ_as_named():
    trainings = choose_trainings({"filters": 9, "na_weight": 0.5}, Path(), variants_of(EXPERIMENTS))
    assert len(trainings) == 26
    settings = trainings["rank-att λ=0 no-Θ"].settings
    assert (settings.na_weight, settings.tie_weight, settings.relation_penalty, settings.filters) == (0, 0, False, 9)
    assert len({each.settings for each in choose_trainings({}, Path(), variants_of(EXPERIMENTS)).values()}) == 26
    assert list(choose_experiments("LI_Figure-4, ye-table-5")) == ["ye-table-5", "li-table-1"]
    with pytest.raises(DsreError, match="Did you mean ye-table"):
        choose_experiments("ye-table-2")


def test_a_table_keeps_users_text_as_text_in_each_format(tmp_path):
    table = Table(
        "T", "Data: =1+1 <b>|50%_\\x", ["Model", "AUC"], [["λ=0", Spread([0.1, 0.3], 2)], ["b", Spread([None], 2)]]
    )
    table.write(tmp_path, "t")
    markdown, latex = ((tmp_path / name).read_text(encoding="utf-8") for name in ("t.md", "t.tex"))
    assert "| λ=0 | 0.20 ± 0.14 |\n| b | - |" in markdown
    assert "<b>" not in markdown
    assert r"$<$b$>$$|$50\%\_\textbackslash{}x" in latex
    assert r"$\lambda$=0 & 0.20 $\pm$ 0.14 \\" in latex
    rows = list(csv.reader((tmp_path / "t.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert rows == [["Model", "AUC", "AUC sd", "Note"], ["λ=0", "0.20", "0.14", table.note], ["b", "", "", table.note]]


@pytest.mark.parametrize(
    ("low", "high", "verdicts"),
    [
        (0.01, 0.2, ["held", "did not hold"]),
        (-0.01, 0.2, ["within noise"] * 2),
        (-0.2, -0.01, ["did not hold", "held"]),
    ],
)
def test_a_claim_is_judged_by_the_interval_of_the_difference(write, tmp_path, low, high, verdicts):
    difference = {
        "first": "a",
        "second": "b",
        "auc": {"mean": 0, "low": low, "high": high},
        "mean_p_at_100_to_500": None,
    }
    metrics = write("metrics.json", '{"auc": 0.5, "p_at_100": null}')
    reproduce(
        experiments={"e": Experiment(title="E", rows={"a": ()}, tops=[100], claims=[Claim("a", "b"), Claim("b", "a")])},
        curves={},
        metrics={"a": {"a": metrics}},
        histories={},
        intervals=write("intervals.json", json.dumps({"differences": [difference]})),
        report=write("report.json", '{"splits": {}, "protocol": "paper"}'),
        data_name="mine",
        vectors="none",
        output=tmp_path,
    )
    rows = list(csv.DictReader((tmp_path / "e-claims.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [row["By AUC"] for row in rows] == verdicts
    assert rows[0]["Note"].startswith("Data: mine. Protocol: paper")


def test_ties_count_shared_pairs_and_compare_embeddings(tmp_path):
    labels = [["born_in", "lives_in"], ["born_in"], ["works_for"], []]
    write_table(random_bags(0, pairs=4).set_column(2, "relations", [labels]), BAGS, tmp_path / "bags.parquet")
    model = toy_model(filters=1)
    model.learner.network.relations.data.numpy()[:] = [[9, 9, 9], [1, 0, 0], [3, 4, 0], [0, 0, 2]]
    model.save(tmp_path)
    plot_ties(model=tmp_path, train_bags=tmp_path / "bags.parquet", title="$_$", output=tmp_path)
    found = read_json(tmp_path / "ties.json")
    assert found["shares"] == [[1, 0.5, 0], [1, 1, 0], [0, 0, 1]]
    np.testing.assert_allclose([found["mean_cosine_of_tied"], found["mean_cosine_of_untied"]], [0.6, 0], atol=1e-6)
