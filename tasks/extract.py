"""The end of an extraction: which of the candidates a user gets."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

import polars as pl

from dsre.tasks.settings import ExtractSettings
from dsre_model.calibration import FEWEST_FACTS, Calibration
from dsre_model.description import Description
from dsre_model.errors import DsreError
from dsre_model.progress import log
from dsre_model.schema import EXTRACTED, FACTS, read_table

DEFAULT_CONFIDENCE = 0.5


def calibration_of(model: Path, trust_code: bool) -> Calibration:
    """Refuses, before any slow work, a model that cannot be used."""
    if not (calibration := Description.load(model, trust_code=trust_code).calibration):
        raise DsreError(
            f"The model in {model} has no calibration, so its scores cannot be read as confidences.\n"
            "Train it again, on data whose validation split has facts."
        )
    return calibration


def choose_threshold(calibration: Calibration, settings: ExtractSettings) -> dict[str, Any]:
    """The lowest `confidence` to report, and for `min_precision` what that gave on validation."""
    asked = settings.min_precision
    if asked is None:
        return {"confidence": DEFAULT_CONFIDENCE if settings.min_confidence is None else settings.min_confidence}
    threshold = calibration.threshold(asked)
    is_sound = threshold.candidates >= FEWEST_FACTS
    found = f"{threshold.precision:.2f}, over {threshold.candidates:,} candidates"
    if not is_sound:
        log.warning("Validation has too few facts to vouch for a precision of %g. Its best is %s.", asked, found)
    elif threshold.precision < asked:
        log.warning(
            "No threshold reaches a precision of %g on %d or more of validation's candidates. Using the best: %s.",
            *(asked, FEWEST_FACTS, found),
        )
    return asdict(threshold) | {"reached": is_sound and threshold.precision >= asked}


def choose_facts(
    candidates: Path, min_confidence: float, kb: Path, rejected: Iterable[Sequence[str]], earlier: Sequence[Path] | None
) -> tuple[pl.DataFrame, dict[str, int]]:
    """The facts, most confident first, and how many were left out. With `earlier` outputs, only new ones are kept."""
    confident = pl.scan_parquet(candidates, glob=False).filter(pl.col("confidence") >= min_confidence).collect()
    known = pl.DataFrame(read_table(kb)).with_columns(in_kb=True)
    confident = confident.join(known, on=FACTS.names, how="left").with_columns(pl.col("in_kb").fill_null(False))
    wanted = confident if earlier is None else confident.filter(~pl.col("in_kb"))
    facts = allowed = _without_rejected(wanted, rejected)
    for path in earlier or ():
        facts = facts.join(pl.DataFrame(read_table(path, FACTS.names)), on=FACTS.names, how="anti")
    steps = {"in_kb": (confident, wanted), "rejected": (wanted, allowed), "reported_before": (allowed, facts)}
    in_order = facts.select(EXTRACTED.names).sort(-pl.col("score"), *FACTS.names)
    return in_order, {reason: len(before) - len(after) for reason, (before, after) in steps.items()}


def _without_rejected(facts: pl.DataFrame, rejected: Iterable[Sequence[str]]) -> pl.DataFrame:
    """A head or tail may be an id, or a name in any letter case."""
    rows = pl.DataFrame(list(rejected), dict.fromkeys(["head", "relation", "tail"], pl.String), orient="row")
    relation = pl.col("relation").str.to_lowercase()
    for kinds in product(("id", "name"), repeat=2):
        ours, theirs = [relation], [relation]
        for side, kind in zip(("head", "tail"), kinds, strict=True):
            for keys, column in ((ours, pl.col(f"{side}_{kind}")), (theirs, pl.col(side))):
                keys.append(column.str.to_lowercase() if kind == "name" else column)
        facts = facts.join(rows, left_on=ours, right_on=theirs, how="anti")
    return facts
