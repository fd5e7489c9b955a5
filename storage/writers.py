"""Writing facts for users: Parquet, CSV and JSON Lines, whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import polars as pl

from dsre_model.errors import DsreError
from dsre_model.schema import EXTRACTED, write_table

FORMATS = (".parquet", ".csv", ".jsonl")
_FORMULA = r"(\s*[=+\-@]|[\t\r])"  # how a cell starts that a spreadsheet would compute
ESCAPED = f"^'{_FORMULA}"


def check_destination(path: Path, formats: tuple[str, ...], inputs: list[Path]) -> None:
    """`inputs` are files, folders and globs."""
    if path.suffix.lower() not in formats or path.is_dir():
        raise DsreError(f"{path} cannot be the output.\nGive a file whose name ends in {', '.join(formats)}.")
    for place in map(Path.resolve, inputs):
        if path.resolve().is_relative_to(place) or path.resolve().match(str(place)):
            raise DsreError(f"{path} is among the inputs, at {place}.\nGive another output, outside the corpus.")


def keep_copy(path: Path) -> Path:
    copy = next(name for number in count(1) if not (name := path.with_stem(f"{path.stem}.{number}")).exists())
    return Path(shutil.copy2(path, copy))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` if all goes well."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise DsreError(f"{path} cannot be written: {error.strerror or error}.\nGive another output.") from error


def write_facts(facts: pl.DataFrame, path: Path) -> None:
    with replacing(path) as partial:
        if path.suffix.lower() == ".parquet":
            write_table(facts.to_arrow(), EXTRACTED, partial)
        elif path.suffix.lower() == ".jsonl":
            facts.write_ndjson(partial)
        else:
            _for_spreadsheets(facts).write_csv(partial, include_bom=True, quote_style="non_numeric")


def _for_spreadsheets(facts: pl.DataFrame) -> pl.DataFrame:
    """The best sentence gets a column of its own, and all the evidence is JSON."""
    evidence = pl.col("evidence")
    flat = facts.select(
        pl.exclude("evidence"),
        sentence=evidence.list.first().struct.field("text"),
        evidence=pl.format("[{}]", evidence.list.eval(pl.element().struct.json_encode()).list.join(",")),
    )
    return flat.with_columns(pl.col(pl.String).str.replace(f"^{_FORMULA}", "'$1"))
