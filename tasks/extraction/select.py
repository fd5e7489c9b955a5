"""The end of an extraction: which of the candidates a user gets."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import polars as pl

from dsre.tasks.config.schema import ExtractSettings
from dsre_model.description import Description
from dsre_model.errors import DsreError
from dsre_model.evaluation.calibration import FEWEST_FACTS, Calibration, too_few_facts
from dsre_model.progress import log
from dsre_model.schema import EXTRACTED, FACTS

DEFAULT_CONFIDENCE = 0.5
LOWEST_KEPT = 0.05  # candidates are kept down to this confidence, so that another threshold scores nothing again


def calibration_of(model: Path, trust_code: bool) -> Calibration:
    """Return the model's calibration. This refuses a model that cannot be used, before any slow work."""
    if not (calibration := Description.load(model, trust_code=trust_code).calibration):
        raise DsreError(
            f"The model in {model} has no calibration, so its scores cannot be read as confidences.\n"
            "Train it again, on data whose validation split has facts."
        )
    return calibration


def choose_threshold(calibration: Calibration, settings: ExtractSettings) -> dict[str, Any]:
    """Return the lowest `confidence` to report, and with `min_precision` what it gave on validation."""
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


def confidence_basis(calibration: Calibration) -> str:
    """Say what the model's confidences rest on."""
    if calibration.verdicts:
        return f"Confidence rests on validation, and on {calibration.verdicts:,} verdicts that were not trained on."
    basis = f"Confidence rests on {calibration.facts:,} validation facts"
    if calibration.coverage == 1:
        return f"{basis}. It is too low where the KB lacks facts between its own names."
    return f"{basis}, and on an estimate that the KB has {calibration.coverage:.0%} of such facts."


def calibration_note(model: Path, trust_code: bool) -> str | None:
    """Say if the model's validation facts were too few for a high confidence, and what that means."""
    calibration, relations = calibration_of(model, trust_code), Description.load(model, trust_code=trust_code).relations
    if calibration.relation_facts is not None:
        note = too_few_facts(dict(zip(relations, calibration.relation_facts, strict=True)))
    else:
        note = too_few_facts({"any relation": calibration.facts})
    if (ceiling := calibration.corrected(calibration.ceiling)) < DEFAULT_CONFIDENCE:
        highest = f"No fact of this model can pass a confidence of {ceiling:.2f}."
        return f"{note or ''} {highest} To see its best guesses, give a lower min_confidence.".strip()
    return note


def with_accepted(
    confident: pl.DataFrame, candidates: pl.LazyFrame, accepted: pl.DataFrame, only: bool
) -> pl.DataFrame:
    """Return the confident facts and the accepted candidates, which have a confidence of 1.

    With `only`, return the accepted facts alone, and all of them. One that is no candidate has its verdict's evidence.
    """
    found = candidates.join(accepted.lazy(), on=FACTS.names, how="semi").collect()
    others = (
        accepted.drop("verdict").join(found, on=FACTS.names, how="anti") if only else accepted.clear().drop("verdict")
    )
    others = others.with_columns(sentences=pl.col("evidence").list.len())
    sure = pl.concat([found, others], how="diagonal_relaxed").with_columns(confidence=1.0).cast(confident.schema)
    return sure if only else pl.concat([sure, confident.join(accepted, on=FACTS.names, how="anti")])


def choose_facts(
    candidates: pl.DataFrame, kb: pl.DataFrame, rejected: pl.DataFrame, earlier: Iterable[pl.DataFrame] | None
) -> tuple[pl.DataFrame, dict[str, int]]:
    """Return the facts, most confident first, and how many were left out for each reason.

    With the facts of `earlier` outputs, even none, only new facts are kept.
    """
    every = candidates.join(kb.with_columns(in_kb=True), on=FACTS.names, how="left")
    every = every.with_columns(pl.col("in_kb").fill_null(False))
    wanted = every if earlier is None else every.filter(~pl.col("in_kb"))
    facts = allowed = wanted.join(rejected, on=FACTS.names, how="anti")
    for reported in earlier or ():
        facts = facts.join(reported, on=FACTS.names, how="anti")
    steps = {"in_kb": (every, wanted), "rejected": (wanted, allowed), "reported_before": (allowed, facts)}
    in_order = facts.select(EXTRACTED.names).sort(
        -pl.col("confidence"), -pl.col("score"), *FACTS.names, nulls_last=True
    )
    return in_order, {reason: len(before) - len(after) for reason, (before, after) in steps.items()}
