"""The end of an extraction: which of the candidates a user gets."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import polars as pl

from dsre.storage.readers.kb import read_facts
from dsre.storage.workspace import read_json
from dsre.storage.writers import ESCAPED
from dsre.tasks.settings import ExtractSettings
from dsre_model.calibration import FEWEST_FACTS, Calibration
from dsre_model.errors import DsreError
from dsre_model.progress import log
from dsre_model.schema import EXTRACTED, FACTS, check_format_version, read_table

DEFAULT_CONFIDENCE = 0.5


def calibration_of(model: Path, trust_code: bool) -> Calibration:
    """Refuses, before any slow work, a model that cannot be used."""
    if not (model / "model.json").is_file():
        raise DsreError(f"{model} has no model.json.\nGive the folder of a model, its name, or models:/NAME@ALIAS.")
    description = read_json(model / "model.json")
    check_format_version(description.get("format_version"), model)
    if not trust_code and any(".py:" in str(value) for value in description["settings"].values()):
        raise DsreError(f"The model in {model} has Python code of its own.\nIf you trust it, add --trust-code.")
    if not description.get("calibration"):
        raise DsreError(
            f"The model in {model} has no calibration, so its scores cannot be read as confidences.\n"
            "Train it again, on data whose validation split has facts."
        )
    return Calibration(**description["calibration"])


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


def read_rejected(paths: Sequence[Path], encoding: str) -> pl.DataFrame:
    """Rows cut from a CSV of ours may keep the mark that makes a spreadsheet show them as text."""
    tables = (read_facts(path, encoding, {}, may_be_empty=True) for path in paths if path.stat().st_size)
    facts = pl.concat([pl.DataFrame(FACTS.empty_table()), *(table.select(FACTS.names) for table in tables)])
    return pl.concat([facts, facts.select(pl.all().str.replace(ESCAPED, "$1"))])


def choose_facts(
    candidates: Path, min_confidence: float, kb: Path, rejected: pl.DataFrame, earlier: Sequence[Path] | None
) -> tuple[pl.DataFrame, dict[str, int]]:
    """The facts, most confident first, and how many were left out. With `earlier` outputs, only new ones are kept."""
    facts = pl.scan_parquet(candidates, glob=False).filter(pl.col("confidence") >= min_confidence).collect()
    known = pl.DataFrame(read_table(kb)).with_columns(in_kb=True)
    facts = facts.join(known, on=FACTS.names, how="left").with_columns(pl.col("in_kb").fill_null(False))
    steps = [facts, facts.filter(~pl.col("in_kb")) if earlier is not None else facts]
    steps.append(steps[-1].join(rejected, on=FACTS.names, how="anti"))
    steps.append(
        steps[-1].join(rejected, left_on=["head_name", "relation", "tail_name"], right_on=FACTS.names, how="anti")
    )
    for path in earlier or ():
        steps.append(steps[-1].join(pl.DataFrame(read_table(path, FACTS.names)), on=FACTS.names, how="anti"))
    sizes = [len(step) for step in steps]
    left_out = {"in_kb": sizes[0] - sizes[1], "rejected": sizes[1] - sizes[3], "reported_before": sizes[3] - sizes[-1]}
    return steps[-1].select(EXTRACTED.names).sort(
        "score", *FACTS.names, descending=[True, False, False, False]
    ), left_out
