"""Write extracted facts in the format that the output's name asks for."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl

from dsre.storage.exports import neo4j
from dsre.storage.exports.html import write_html
from dsre.storage.exports.rdf import write_rdf
from dsre.storage.exports.tables import write_csv, write_parquet

_WRITERS: dict[str, Callable[[pl.DataFrame, Path], object]] = {
    ".parquet": write_parquet,
    ".csv": write_csv,
    ".jsonl": pl.DataFrame.write_ndjson,
    ".ttl": write_rdf,
    ".nt": write_rdf,
    ".html": write_html,
}
FORMATS = tuple(_WRITERS)


def files_of(out: Path) -> list[Path]:
    """Return the files that make up this output, with itself last."""
    return [out.with_suffix(f".nodes{out.suffix}"), out] if out.name.lower().endswith(neo4j.SUFFIX) else [out]


def writers_of(out: Path, facts: pl.DataFrame) -> dict[Path, Callable[[Path], object]]:
    """Return each of the output's files, with a function that writes its content to a path of the same suffix."""
    files = files_of(out)
    writers = [neo4j.write_nodes, neo4j.write_relationships] if len(files) > 1 else [_WRITERS[out.suffix.lower()]]
    return {file: partial(write, facts) for file, write in zip(files, writers, strict=True)}
