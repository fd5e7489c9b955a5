"""Score a model on the validation split of other data than its own, so that it compares with a model of that data."""

from pathlib import Path

import polars as pl

from dsre.storage.workspace import write_json
from dsre.tasks.stage import stage
from dsre_model.evaluation.metrics import Curve, correct_candidates, facts_of
from dsre_model.model import Model


@stage()
def validate(output: Path, *, model: Path, mentions: Path) -> None:
    """Measure a model's AUC on the validation split of the given mentions.

    Any code in the model is trusted, so the caller must have checked that the user allows it.
    """
    loaded = Model.load(model, trust_code=True)
    bags = loaded.featuriser.bags(pl.scan_parquet(mentions, glob=False).filter(split="val").collect().to_arrow())
    facts = facts_of(bags)
    curve = Curve.of(loaded.score_bags(bags), correct_candidates(bags, loaded.relations, facts), len(facts))
    write_json(output / "metrics.json", {"val_auc": curve.auc()})
