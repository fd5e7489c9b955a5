"""Measure the AUC of a run's models without entity types or known ids, and of `dsre` trained on shuffled labels.

dsre run --models dsre,dsre-text,rank-cost --json > run.json
python benchmarks/fallbacks.py run.json
"""

import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import dsre_model
from dsre.storage.workspace import read_json
from dsre.tasks.report.tables import Spread, markdown_table
from dsre_model.evaluation.metrics import Curve, correct_candidates, facts_of
from dsre_model.model import Model
from dsre_model.schema import PAIR, TYPE_COLUMNS, read_table
from dsre_model.settings import FUSION_PRESETS


def auc(model: Model, bags: pa.Table, scores: np.ndarray | None = None) -> float:
    facts = facts_of(bags)
    scores = model.score_bags(bags) if scores is None else scores
    return Curve.of(scores, correct_candidates(bags, model.relations, facts), len(facts)).auc()


def with_columns(bags: pa.Table, columns: dict[str, pa.Array]) -> pa.Table:
    return pa.table({name: columns.get(name, bags[name]) for name in bags.column_names})


def main(result: dict) -> None:
    folder = Path(result["stages"]["preprocess"]["output"])
    train, val, test = (read_table(folder / f"{split}.parquet") for split in ("train", "val", "test"))
    kb = read_table(Path(next(iter(result["stages"].values()))["output"]).with_name("kb.parquet"))
    known = pa.chunked_array([chunk for name in PAIR for chunk in kb[name].chunks])
    renamed = {name: pc.binary_join_element_wise("?", test[name], "") for name in PAIR}
    untyped = {name: pa.nulls(len(test), pa.string()) for name in TYPE_COLUMNS}
    outside = test.filter(pc.invert(pc.and_(*(pc.is_in(test[name], known) for name in PAIR))))
    cases = {
        "As it is": test,
        "No types": with_columns(test, untyped),
        "Unknown ids": with_columns(test, renamed),
        "Neither": with_columns(test, renamed | untyped),
        f"The {len(outside)} pairs ({len(facts_of(outside))} facts) with an entity outside the KB": outside,
    }
    found: dict[str, list[list[float]]] = defaultdict(list)
    for run in result["models"].values():
        model = dsre_model.load(run["model"])
        found[run["variant"]].append([auc(model, bags) for bags in cases.values()])
    rows = [[name, *(Spread(column, 3) for column in zip(*runs, strict=True))] for name, runs in found.items()]
    print(markdown_table([["Model", *cases], *rows]))

    rng = np.random.default_rng(0)
    train, val = (
        with_columns(bags, {"relations": bags["relations"].take(rng.permutation(len(bags)))}) for bags in (train, val)
    )
    settings = replace(FUSION_PRESETS["dsre"], members=1)
    model = Model.untrained(model.featuriser, np.load(folder.with_name("embeddings.npy")), model.relations, settings)
    model.fit(train, val, kb=kb)  # whose graph gets the shuffled training facts too
    shares = correct_candidates(train, model.relations, facts_of(train)).mean(axis=0)
    shuffled = with_columns(test, {"relations": test["relations"].take(rng.permutation(len(test)))})
    for name, bags in (("shuffled", shuffled), ("true", test)):
        chance = auc(model, bags, shares + 1e-9 * rng.random((len(bags), len(shares))))
        print(f"Trained on shuffled labels, against {name} test labels: {auc(model, bags):.4f}; chance is {chance:.4f}")


if __name__ == "__main__":
    main(read_json(Path(sys.argv[1])))
