"""Read the cells of a delimited file, a workbook or a Parquet file, all as text."""

import csv
import json
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import datetime, time
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from dsre.storage.readers.files import format_suffix, malformed, numbered_lines, reading
from dsre.storage.readers.limits import LONGEST_RECORD, Expansion, check_expansion, too_long

HEADER_WITHIN = 30  # rows
_PARQUET_BATCH = 250_000_000  # bytes at the very worst
_SEPARATORS = "\t,;|"
_INSIDE_QUOTES = r'(?:[^"\t]|"")*+'
_QUOTED = re.compile(f'"({_INSIDE_QUOTES})"')
_ENDS_OPEN = re.compile(rf'(?:^|\t)"{_INSIDE_QUOTES}\Z')
_GOES_ON = re.compile(rf'{_INSIDE_QUOTES}(?:"(?:\t|$)|\Z)')

csv.field_size_limit(max(csv.field_size_limit(), LONGEST_RECORD))

Rows = Iterator[tuple[int, list[str]]]


class Grid(NamedTuple):
    """A grid is one way to read a file as rows: one of its sheets, or its text split at one separator."""

    unit: str  # what a row's number counts, in messages
    separator: str
    top: list[tuple[int, list[str]]]  # the first rows that are not empty
    rows_after: Callable[[int], Rows]


def grids(path: Path, encoding: str) -> list[Grid]:
    """Return every way to read the file as rows, for the caller to choose from by their headers."""
    if format_suffix(path) == ".parquet":
        return [_grid("row", partial(_parquet_rows, path))]
    if format_suffix(path) in (".xlsx", ".xlsm"):
        with reading(path), closing(_workbook(path)) as workbook:
            sheets = [sheet.title for sheet in workbook.worksheets]
        return [_grid(f"sheet {sheet!r}, row", partial(_sheet_rows, path, sheet)) for sheet in sheets]
    lines = [(n, line[:10_000]) for n, line in islice(numbered_lines(path, encoding), HEADER_WITHIN) if line.strip()]
    return [
        Grid(
            "line",
            sep,
            [(n, _split_leniently(line, sep)) for n, line in lines],
            partial(_delimited, path, encoding, sep),
        )
        for sep in _SEPARATORS
    ]


def _grid(unit: str, rows: Callable[[], Rows]) -> Grid:
    top = [(number, cells) for number, cells in islice(rows(), HEADER_WITHIN) if any(cells)]
    return Grid(unit, "", top, lambda skip: (row for row in rows() if row[0] > skip))


def unquoted(cell: str) -> str:
    """Remove the quotes around a whole cell, which spreadsheets write even in tab-separated files."""
    return match[1].replace('""', '"') if cell[:1] == '"' and (match := _QUOTED.fullmatch(cell)) else cell


def _split_leniently(line: str, separator: str) -> list[str]:
    if separator == "\t":
        return _tabbed(line)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _tabbed(line: str) -> list[str]:
    cells = line.rstrip("\n").split("\t")
    return list(map(unquoted, cells)) if '"' in line else cells


def _delimited(path: Path, encoding: str, separator: str, skip: int) -> Rows:
    lines = islice(numbered_lines(path, encoding), skip, None)
    return _tab_separated(path, lines) if separator == "\t" else _quoted(path, lines, separator, skip + 1)


def _tab_separated(path: Path, lines: Iterator[tuple[int, str]]) -> Rows:
    """Yield the rows of a tab-separated file.

    Most programs write these without quoting, so a quote opens a value only if another closes it before a tab.
    """
    for number, line in lines:
        if '"' in line:
            parts, size, is_open = [line], 0, _ENDS_OPEN.search(line)
            while is_open and (more := next(lines, (0, ""))[1]) and _GOES_ON.match(more):
                if (size := size + len(more)) > LONGEST_RECORD:
                    raise too_long(f"{path}, line {number}", "a quoted value")
                parts.append(more)
                is_open = _ENDS_OPEN.search(f'"{more}')
            line = "".join(parts)
            if is_open or any(cell[:1] == '"' and cell.count('"') % 2 for cell in line.split("\t")):
                cause = "a quote opens a value and is not closed before the next tab."
                raise malformed(path, number, cause, "Close it, or save the table with commas.")
        yield number, _tabbed(line)


def _quoted(path: Path, lines: Iterator[tuple[int, str]], separator: str, first: int) -> Rows:
    reader = csv.reader((line for _, line in lines), delimiter=separator, skipinitialspace=True, strict=True)
    number = first
    try:
        for cells in reader:
            yield number, cells
            number = first + reader.line_num
    except csv.Error as error:
        remedy = "Put quotes around the whole value, and double the quotes inside it."
        raise malformed(path, number, f"the row cannot be split ({error}).", remedy) from error


def _parquet_rows(path: Path) -> Rows:
    """Yield the rows of a Parquet file, with the column names as row 0."""
    import pyarrow.parquet as pq

    with reading(path), pq.ParquetFile(path) as file:
        yield 0, file.schema_arrow.names
        for number, values in enumerate(_parquet_values(path, file), 1):
            yield number, list(map(_as_text, values))


def _parquet_values(path: Path, file: Any) -> Iterator[tuple[object, ...]]:
    """Yield each row's values, in batches small enough for the worst case.

    Parquet stores a repeated value once, so each row may be as large as its whole row group.
    """
    size = path.stat().st_size
    largest = max([1, *(file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups))])
    check_expansion(path, size, largest)
    expansion = Expansion(path, lambda: size)
    for batch in file.iter_batches(min(max(_PARQUET_BATCH // largest, 1), 1000), use_threads=False):
        expansion.add(batch.nbytes)
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _workbook(path: Path) -> Any:
    import openpyxl  # it expands no XML entities, because defusedxml is installed

    with zipfile.ZipFile(path) as archive:
        check_expansion(path, path.stat().st_size, sum(member.file_size for member in archive.infolist()))
    with warnings.catch_warnings(action="ignore"):  # about styles
        return openpyxl.load_workbook(path, read_only=True, data_only=True)


def _sheet_rows(path: Path, sheet: str) -> Rows:
    with reading(path), closing(_workbook(path)) as workbook:
        workbook[sheet].reset_dimensions()  # some programs state them wrongly, which would cut rows off
        for number, values in enumerate(workbook[sheet].iter_rows(values_only=True), 1):
            yield number, list(map(_as_text, values))


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, list):
        if value and isinstance(value[0], dict):  # as an output's evidence is
            return json.dumps(value, default=str)
        return "|".join(map(_as_text, value))
    if isinstance(value, float) and value.is_integer():  # a column of ids turns into floats where one is missing
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return "" if value is None or value != value else str(value)
