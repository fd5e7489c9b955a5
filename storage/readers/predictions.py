"""Read another system's predictions: a score for each head, tail and relation, as a table or as JSON."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import msgspec
import polars as pl
import pyarrow.parquet as pq

from dsre.storage.readers.files import beginning, format_suffix, malformed, reading
from dsre.storage.readers.json_rows import json_rows
from dsre.storage.readers.tables import Columns, read_rows, tidy
from dsre_model.errors import DsreError

CANDIDATE = ["head_id", "tail_id", "relation"]

_COLUMNS = Columns(
    required={
        "head_id": ("head_id", "head", "subject"),
        "tail_id": ("tail_id", "tail", "object"),
        "relation": ("relation", "predicate"),
        "score": ("score", "probability", "confidence"),
    },
    optional={},
    remedy="Add a header row with these names.",
    needs_header=True,  # nothing else tells heads from tails
)
_AS_TEXT = dict.fromkeys([*_COLUMNS.required, "place"], pl.String)
_MAY_BE_THOUSANDS = r"^[+-]?[1-9]\d{0,2},\d{3}$"
_STARTS_JSON = re.compile(r'(\[\s*)?\{\s*"')


class _JsonRow(msgspec.Struct):
    head_id: str | int
    tail_id: str | int
    relation: str
    score: float | str


def read_predictions(path: Path, encoding: str) -> pl.DataFrame:
    """Return every row's head_id, tail_id, relation, finite score and place."""
    rows = _plain_parquet(path)
    if rows is None:
        rows = _rows_as_text(path, encoding)
        rows = rows.with_columns(score=_numbers(path, rows))
    return rows.with_columns(_tidied(rows[name]) for name in CANDIDATE)


def _plain_parquet(path: Path) -> pl.DataFrame | None:
    """Read a clean Parquet file without turning its cells into text. Return None for any other file."""
    if path.suffix.lower() != ".parquet":
        return None
    with reading(path), pq.ParquetFile(path) as file:
        if any(file.schema_arrow.names.count(name) != 1 for name in _COLUMNS.required):
            return None
        rows = pl.DataFrame(file.read(list(_COLUMNS.required)))
    if rows.is_empty() or rows.select(CANDIDATE).dtypes != [pl.String] * 3 or not rows["score"].dtype.is_float():
        return None
    filled = pl.all_horizontal(pl.col(CANDIDATE).str.strip_chars() != "", pl.col("score").is_finite())
    if not rows.select(filled.fill_null(False).all()).item():
        return None
    return rows.with_columns(pl.col("score").cast(pl.Float64), place=pl.format("row {}", pl.int_range(1, pl.len() + 1)))


def _rows_as_text(path: Path, encoding: str) -> pl.DataFrame:
    placed = _json_cells(path, encoding) if _is_json(path, encoding) else read_rows(path, encoding, _COLUMNS)
    rows, parts = ((*cells, place) for place, cells in placed), []
    while some := list(islice(rows, 10_000)):
        parts.append(pl.DataFrame(list(zip(*some, strict=True)), schema=_AS_TEXT, orient="col"))
    if not parts:
        raise DsreError(f"{path} holds no predictions.\nAdd rows of {', '.join(_COLUMNS.required)}.")
    return pl.concat(parts)


def _is_json(path: Path, encoding: str) -> bool:
    suffix = format_suffix(path)
    if suffix in (".parquet", ".xlsx", ".xlsm"):
        return False
    return suffix in (".json", ".jsonl") or bool(_STARTS_JSON.match(beginning(path, encoding)))


def _json_cells(path: Path, encoding: str) -> Iterator[tuple[str, list[str]]]:
    decode = msgspec.json.Decoder(_JsonRow).decode
    for place, text in json_rows(path, encoding):
        try:
            row = decode(text)
        except (msgspec.DecodeError, RecursionError) as error:
            remedy = 'Write each as {"head_id": "a", "tail_id": "b", "relation": "born_in", "score": 0.9}, never NaN.'
            raise malformed(path, place, f"the row is no prediction ({error}).", remedy) from error
        yield place, [str(row.head_id), str(row.tail_id), row.relation, str(row.score)]


def _numbers(path: Path, rows: pl.DataFrame) -> pl.Series:
    """Parse the scores.

    A comma is a decimal mark if no score has a point, and some score's comma cannot be a thousands separator.
    """

    def refuse(wrong: pl.Series, cause: str, remedy: str) -> None:
        if wrong.any():
            row = rows.filter(wrong).row(0, named=True)
            raise malformed(path, row["place"], f"the score {row['score'][:40]!r} {cause}.", remedy)

    texts = rows["score"].str.strip_chars().str.replace_all("−", "-", literal=True)
    commas = texts.str.contains(",", literal=True)
    remedy = "Write every score with a decimal point, and with no thousands separator."
    if texts.str.contains(".", literal=True).any():
        refuse(commas, "has a comma, in a file whose scores have points", remedy)
    if texts.filter(commas).str.contains(_MAY_BE_THOUSANDS).all():
        refuse(commas, "may have a decimal comma or a thousands separator", remedy)
    numbers = texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    remedy = "Write it as in 0.25 or -1e-3, or remove the row to leave that candidate unranked."
    refuse(~numbers.is_finite().fill_null(False), "is not a finite number", remedy)
    return numbers


def _tidied(names: pl.Series) -> pl.Series:
    distinct = names.unique().to_list()
    return names.replace({name: tidier for name in distinct if (tidier := tidy(name)) != name})
