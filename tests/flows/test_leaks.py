"""No held-out fact reaches a model, though the user's KB holds them all."""

import random

import polars as pl
from terminal import dsre_json, write_project


def test_changing_the_test_facts_in_the_labels_and_the_kb_changes_no_score(first, on_server, tmp_path):
    folder, rng = write_project(tmp_path), random.Random(0)
    kb = pl.read_csv(folder / "triples.tsv", separator="\t")
    pairs = (
        pl.read_parquet(first["stages"]["align"]["output"])
        .filter(split="test")
        .select(head="head_id", tail="tail_id")
        .unique()
    )
    others = kb.join(pairs, on=["head", "tail"], how="anti")
    invented = pairs.sort(pl.all()).with_columns(
        relation=pl.Series(rng.choices(sorted(set(kb["relation"])), k=len(pairs)))
    )
    pl.concat([others, invented.select(kb.columns)]).write_csv(folder / "triples.tsv", separator="\t")
    ours, changed = first["models"]["dsre"], dsre_json(folder, "run --models dsre", **on_server)["models"]["dsre"]
    assert changed["auc"] != ours["auc"]
    assert pl.read_parquet(changed["predictions"]).equals(pl.read_parquet(ours["predictions"]))
