"""Estimate how much of what the text states the KB has, for a model that was validated on bags."""

from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from dsre.tasks.data.splits import pair_draws
from dsre.tasks.data.unknown_pairs import MOST_UNKNOWN
from dsre_model.evaluation.calibration import estimate_coverage
from dsre_model.evaluation.metrics import facts_of
from dsre_model.model import Model
from dsre_model.schema import PAIR


def coverage_of(model: Model, val_bags: pa.Table, unknown: Path) -> float:
    """Rank validation's pairs among the `unknown` ones that align sampled from the same draws."""
    mentions = pl.read_parquet(unknown, glob=False)
    if len(mentions) == MOST_UNKNOWN:
        val_bags = val_bags.filter(pair_draws(pl.DataFrame(val_bags.select(PAIR))).to_numpy() <= mentions["draw"][-1])
    if not (facts := len(facts_of(val_bags))):
        return 1
    judged, others = (model.score_bags(bags).ravel() for bags in (val_bags, model.featuriser.bags(mentions.to_arrow())))
    return estimate_coverage(np.append(judged, others), np.arange(judged.size + others.size) < judged.size, facts)
