"""Write a user's files whole or not at all, and never over an input."""

import glob
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from itertools import count
from pathlib import Path

import polars as pl

from dsre.storage.workspace import FOLDERS, STAMP
from dsre_model.errors import DsreError, explain_os_error

_FORMULA = r"(\s*[=+\-@]|[\t\r])"  # how a cell starts that a spreadsheet would compute
ESCAPED = f"^'{_FORMULA}"


def check_destination(path: Path, formats: tuple[str, ...], inputs: Iterable[Path]) -> None:
    """Refuse an output that is one of the inputs, or would be read as one. `inputs` are files, folders and globs."""
    if path.suffix.lower() not in formats or path.is_dir():
        raise DsreError(f"{path} cannot be the output.\nGive a file whose name ends in {', '.join(formats)}.")
    target = path.resolve()
    spellings = {target.parts, (path.parent.resolve() / path.name).parts}
    for place in inputs:
        pattern = place.resolve().parts
        if any(_is_within(parts, pattern) for parts in spellings) or (path.exists() and _links_to(place, target)):
            raise DsreError(f"{path} is among the inputs, at {place}.\nGive another output, outside the corpus.")
    for folder in target.parents:
        if (folder / STAMP).is_file() and target.relative_to(folder).parts[0] in FOLDERS:
            raise DsreError(f"{path} is among the files of the workspace {folder}.\nGive another output.")


def _is_within(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Tell whether the glob matches the path, or a folder above it."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return any(_is_within(parts[skipped:], pattern[1:]) for skipped in range(len(parts)))
    return (parts[0] == pattern[0] or fnmatchcase(parts[0], pattern[0])) and _is_within(parts[1:], pattern[1:])


def _links_to(place: Path, target: Path) -> bool:
    """Tell whether a folder or glob reaches the target through a symbolic link."""
    pattern = glob.escape(str(place)) if place.is_dir() else str(place)
    found = (name for each in (pattern, f"{pattern}/**") for name in glob.iglob(each, recursive=True))  # noqa: PTH207
    return not place.is_file() and any(Path(name).resolve() == target for name in found)


def keep_copy(path: Path) -> Path:
    copy = next(name for number in count(1) if not os.path.lexists(name := path.with_stem(f"{path.stem}.{number}")))
    with replacing(copy) as partial:
        shutil.copy2(path, partial)
    return copy


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a file to write, which takes the place of `path` if all goes well, and is no more widely readable."""
    suffix, path = path.suffix, path.resolve()  # a link stays, and its target is written
    partial = path.with_name(f".{path.stem}.{os.getpid()}.partial{suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.touch(mode=path.stat().st_mode & 0o666 | 0o600 if path.exists() else 0o666)
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise DsreError(f"{path} cannot be written: {explain_os_error(error)}") from error


def write_spreadsheet(table: pl.DataFrame, path: Path) -> None:
    """Write a CSV file in which a spreadsheet reads no cell as a formula."""
    path.write_bytes(spreadsheet_bytes(table))


def spreadsheet_bytes(table: pl.DataFrame, with_header: bool = True) -> bytes:
    """Return what `write_spreadsheet` writes, or without the header the rows to add to such a file."""
    escaped = table.with_columns(pl.col(pl.String).str.replace(f"^{_FORMULA}", "'$1"))
    return escaped.write_csv(include_bom=with_header, include_header=with_header, quote_style="non_numeric").encode()
