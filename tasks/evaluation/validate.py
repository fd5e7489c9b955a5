"""Score a model on the validation split of other data than its own, so that it compares with a model of that data."""

from pathlib import Path

import numpy as np
import polars as pl

from dsre.storage.workspace import write_json
from dsre.tasks.stage import stage
from dsre_model.evaluation.metrics import Curve, correct_candidates, facts_of
from dsre_model.model import Model
from dsre_model.schema import PAIR


@stage()
def validate(output: Path, *, model: Path, mentions: Path, pairs: Path | None = None) -> None:
    """Measure a model's AUC on the validation split of the given mentions.

    `pairs` lists the pairs of whole documents to measure it on instead, with their facts. A fact that shares no
    sentence then counts against the model. It is not told who the entities are, so that its KB cannot guess for it.

    Any code in the model is trusted, so the caller must have checked that the user allows it.
    """
    loaded = Model.load(model, trust_code=True)
    val = pl.scan_parquet(mentions, glob=False).filter(split="val").collect()
    if pairs:
        listed = pl.read_parquet(pairs, glob=False)
        val = val.join(listed, on=PAIR, how="semi")
        val, listed = (table.with_columns(pl.col(PAIR) + "\0") for table in (val, listed))
    bags = loaded.featuriser.bags(val.to_arrow())
    facts = facts_of(listed.to_arrow() if pairs else bags)
    scores = loaded.score_bags(bags) if len(bags) else np.zeros((0, len(loaded.relations)))
    curve = Curve.of(scores, correct_candidates(bags, loaded.relations, facts), len(facts))
    write_json(output / "metrics.json", {"val_auc": curve.auc()})
