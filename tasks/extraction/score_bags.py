"""Turn one part of the bags into candidate facts."""

from pathlib import Path

import polars as pl

from dsre.tasks.data.mentions import PAIR_HASH, unpacked, without_repeats
from dsre.tasks.extraction.evidence import Bags, kept_model
from dsre.tasks.stage import stage


@stage()
def score_bags(output: Path, *, part: Path, model: Path, min_confidence: float, evidence: int) -> None:
    """Score one part of the bags with the model, and write the confident facts with their evidence."""
    mentions = unpacked(without_repeats(pl.read_ipc(part.read_bytes())))
    facts = Bags(kept_model(model), mentions).confident_facts(min_confidence, evidence)
    facts.with_columns(PAIR_HASH).write_parquet(output / "candidates.parquet")
