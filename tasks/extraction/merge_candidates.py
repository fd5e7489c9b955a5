"""Collect a corpus's candidate facts, with what a later extraction needs in order to build on them."""

import shutil
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from dsre.tasks.data.mentions import PAIR_HASH
from dsre.tasks.extraction.evidence import NO_CANDIDATES
from dsre.tasks.stage import stage


@stage()
def merge_candidates(output: Path, *, grouped: Path, scored: Mapping[str, Path]) -> None:
    """Merge the newly scored candidate facts with those kept from an earlier extraction.

    `grouped` and `scored` are the outputs of group_bags and score_bags.
    """
    files = [*grouped.glob("kept.parquet"), *(folder / "candidates.parquet" for folder in scored.values())]
    none = NO_CANDIDATES.lazy().with_columns(PAIR_HASH)
    pl.concat([none, *(pl.scan_parquet(file, glob=False) for file in files)]).sink_parquet(
        output / "candidates.parquet"
    )
    for name in ("bags.parquet", "report.json"):
        shutil.copyfile(grouped / name, output / name)
