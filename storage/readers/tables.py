"""Read tables, finding their columns by name."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path

from dsre.storage.readers.files import malformed
from dsre.storage.readers.grids import Grid, grids
from dsre_model.errors import DsreError

_ROWS_COMPARED = 10_000


@dataclass(frozen=True)
class Columns:
    """This lists the columns to read from a table, each with the headers that it may have."""

    required: Mapping[str, Sequence[str]]  # in the header, and in every row
    optional: Mapping[str, Sequence[str]]
    remedy: str  # for a table without them
    expected: frozenset[str] = frozenset()  # optional in a row, but not in the header
    needs_header: bool = False  # if not, a table may have just the required columns, in order

    def named(self, headers: Mapping[str, str]) -> "Columns":
        """Return a copy with the user's own headers for some columns."""
        required, optional = (
            {name: [headers[name]] if name in headers else accepted for name, accepted in part.items()}
            for part in (self.required, self.optional)
        )
        renamed = replace(self, required=required, optional=optional, expected=self.expected.union(headers))
        return replace(renamed, needs_header=True) if headers else self

    @property
    def accepted(self) -> dict[str, list[str]]:
        """Return each column's headers as `header_key` spells them."""
        return {name: list(map(header_key, headers)) for name, headers in {**self.required, **self.optional}.items()}

    @property
    def needed(self) -> list[str]:
        """Return the columns that the header must have."""
        return [name for name in (*self.required, *self.optional) if name in self.required or name in self.expected]


@dataclass(frozen=True)
class _Layout:
    """A layout says where a grid's header is, and at which position each column is."""

    grid: Grid
    header_row: int
    header: list[str]
    positions: list[int | None]

    def is_header(self, cells: list[str]) -> bool:
        """Tell whether a row repeats the header, as in joined files, where it may have a byte-order mark."""
        return cells[1:] == self.header[1:] and cells[0].lstrip("\ufeff").strip('"') == self.header[0]


@lru_cache(maxsize=1 << 17)  # a KB repeats its ids and relations in row after row
def tidy(value: str) -> str:
    """Normalise the spaces and accents of an id or a label, so that two which look the same are equal."""
    if not value.isprintable():  # fixed-width exports, joined files and web pages leave these
        value = value.replace("\0", "").replace("\ufeff", "").strip().strip("\u200b")
    return " ".join(unicodedata.normalize("NFC", value).split())


def header_key(cell: str) -> str:
    """Return the form in which headers are compared, such as head_id for "Head ID"."""
    return re.sub(r"[\W_]+", "_", tidy(cell).casefold()).strip("_") or tidy(cell)


def read_rows(path: Path, encoding: str, columns: Columns) -> Iterator[tuple[str, list[str]]]:
    """Yield each row's place and its cells, as written, in the order of `columns`."""
    required = list(columns.required)
    for layout in _layouts(path, encoding, columns):
        grid, width = layout.grid, len(layout.header)
        is_in_order = layout.positions == list(range(len(layout.positions)))
        for number, cells in grid.rows_after(layout.header_row):
            if not "".join(cells).strip() or layout.is_header(cells):
                continue
            place = f"{grid.unit} {number}"
            if grid.separator and len(cells) > width and "".join(cells[width:]).strip():
                cause = f"the row has {len(cells)} cells, and the table has {width} columns."
                mend = "Remove the tab from" if grid.separator == "\t" else "Put quotes around"
                raise malformed(path, place, cause, f"{mend} a value that holds {grid.separator!r}.")
            row = cells
            if not (is_in_order and len(cells) == len(layout.positions)):
                row = ["" if at is None or at >= len(cells) else cells[at] for at in layout.positions]
            if not all(map(tidy, row[: len(required)])):
                between = f", separated by {grid.separator!r}" if grid.separator else ""
                remedy = f"Give every row its {', '.join(required)}{between}, or remove the row."
                raise malformed(path, place, f"the row has no {required[list(map(tidy, row)).index('')]}.", remedy)
            yield place, row


def _layouts(path: Path, encoding: str, columns: Columns) -> list[_Layout]:
    """Return the table's layout, or for a workbook the layout of each sheet that has the columns."""
    filled = [grid for grid in grids(path, encoding) if grid.top]
    needed = ", ".join({**columns.required, **columns.optional}[name][0] for name in columns.needed)
    if not filled:
        raise DsreError(f"{path} is empty.\nGive a table with the columns {needed}.")
    is_text = bool(filled[0].separator)
    if layouts := [layout for grid in filled if (layout := _under_header(path, grid, columns))]:
        return [min(layouts, key=lambda layout: layout.header_row)] if is_text else layouts
    if not columns.needs_header and (is_text or len(filled) == 1):
        count = len(columns.required)
        for grid in filled:
            first = grid.top[0][1]
            fits = len(first) >= count and not "".join(first[count:]).strip()  # a row may end in a separator
            if fits and not _may_have_header(grid, columns):
                return [_Layout(grid, 0, [""] * count, [*range(count), *[None] * len(columns.optional)])]
    number, cells = max((grid.top[0] for grid in filled), key=lambda row: len(row[1]))
    found = ", ".join(repr(cell[:30]) for cell in cells[:12])
    cause = f"no header names the columns {needed}. The first row has {found}."
    raise malformed(path, f"{filled[0].unit} {number}" if is_text else "at the top", cause, columns.remedy)


def _under_header(path: Path, grid: Grid, columns: Columns) -> _Layout | None:
    for number, cells in grid.top:
        keys = list(map(header_key, cells))
        found = {name: next((key for key in wanted if key in keys), None) for name, wanted in columns.accepted.items()}
        if all(found[name] for name in columns.needed):
            if twice := [key for key in found.values() if key and keys.count(key) > 1]:
                raise malformed(path, f"{grid.unit} {number}", f"two columns are called {twice[0]!r}.", "Rename one.")
            return _Layout(grid, number, cells, [keys.index(key) if key else None for key in found.values()])
    return None


def _may_have_header(grid: Grid, columns: Columns) -> bool:
    """Tell whether the first row may be a header that we don't know, which must not be read as data."""
    number, first = grid.top[0][0], grid.top[0][1][: len(columns.required)]
    keys = list(map(header_key, first))
    known = {key for accepted in columns.accepted.values() for key in accepted}
    if number == 0 or 2 * len(known.intersection(keys)) >= len(keys) or any(k.startswith("relation") for k in keys):
        return True
    styles = (str.istitle, str.islower, str.isupper)
    if not any(all(style(cell) and re.fullmatch(r"[^\W\d][^\d]*", cell.strip()) for cell in first) for style in styles):
        return False
    below = [cells for _, cells in islice(grid.rows_after(number), _ROWS_COMPARED) if any(cells)]
    return len(below) > 1 and not any(cell in first for cells in below for cell in cells)
