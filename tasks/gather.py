"""Gather: all the candidate facts of a corpus, with what a later extraction needs in order to build on them."""

import shutil
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from dsre.tasks.facts import NO_CANDIDATES
from dsre.tasks.mentions import PAIR_HASH


def gather(*, pooled: Path, judged: Mapping[str, Path], output: Path) -> None:
    """`pooled` and `judged` are the outputs of `pool` and `judge`."""
    files = [*pooled.glob("kept.parquet"), *(folder / "candidates.parquet" for folder in judged.values())]
    none = NO_CANDIDATES.lazy().with_columns(PAIR_HASH)
    pl.concat([none, *(pl.scan_parquet(file, glob=False) for file in files)]).sink_parquet(
        output / "candidates.parquet"
    )
    for name in ("bags.parquet", "report.json"):
        shutil.copyfile(pooled / name, output / name)
