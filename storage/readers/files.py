"""Find and open the user's files, compressed or not."""

import glob
import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import chain
from pathlib import Path, PurePath
from typing import IO

from xopen import xopen

from dsre.storage.readers.limits import LONGEST_RECORD, Expansion, Metered, too_long
from dsre.storage.workspace import STAMP
from dsre_model.errors import DsreError

_COMPRESSIONS = {".gz", ".bz2", ".xz", ".zst"}
_UNREAD = {".zip": "Unpack it", ".7z": "Unpack it", ".xls": "Save it as .xlsx", ".ods": "Save it as .xlsx"}


def malformed(path: Path, place: int | str, cause: str, remedy: str) -> DsreError:
    """Return the error for a mistake in a file. `place` is a line's number, or words such as "row 3"."""
    return DsreError(f"{path}, {f'line {place}' if isinstance(place, int) else place}: {cause}\n{remedy}")


def format_suffix(path: PurePath) -> str:
    """Return the suffix that tells the format, such as `.tsv` for `facts.TSV.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in _COMPRESSIONS else path).suffix.lower()


def find_files(entries: Sequence[str], base: Path, other_inputs: Sequence[Path] = ()) -> dict[str, Path]:
    """Return the files behind paths, folders and globs, by their names relative to `base`.

    Folders and globs leave out what is surely no corpus: hidden files, configs, the other inputs and workspaces.
    """
    others, in_workspace = {path.resolve() for path in other_inputs}, cache(_in_workspace)

    def belongs(path: Path) -> bool:
        if path.is_symlink() and not path.exists():
            raise _left_out(path, "is a link to nothing")
        return (
            path.is_file()
            and path.suffix != ".toml"
            and path.resolve() not in others
            and not in_workspace(path.parent, base)
        )

    found: dict[Path, str] = {}
    for entry in entries:
        typed = Path(entry).expanduser()
        if (base / typed).is_file():
            names = [str(typed)]
        else:
            pattern = glob.escape(str(typed)) if (base / typed).is_dir() else str(typed)
            matches = (glob.glob(each, root_dir=base, recursive=True) for each in (pattern, f"{pattern}/**"))  # noqa: PTH207
            names = sorted(name for name in chain(*matches) if belongs(base / name))
            for folder in _searched_folders(pattern, base):
                if not os.access(folder, os.R_OK | os.X_OK) and not in_workspace(folder.parent, base):
                    raise _left_out(folder, "cannot be read")
        if not names:
            raise DsreError(f"No corpus file is found at {base / typed}.\nCorrect `corpus`: paths start from {base}.")
        for resolved, name in {(base / name).resolve(): Path(name).as_posix() for name in names}.items():
            found.setdefault(resolved, name)
    return {name: base / name for name in sorted(found.values())}


def _searched_folders(pattern: str, base: Path) -> set[Path]:
    """Return the folders that the pattern lists or matches. glob passes over those that it may not read."""
    parts = Path(pattern).parts
    first = next((at for at, part in enumerate(parts) if glob.escape(part) != part), len(parts))
    prefixes = [*(Path(*parts[:end]) for end in range(first, len(parts) + 1)), Path(pattern, "**")]
    return {base / name for each in prefixes for name in glob.glob(f"{each}/", root_dir=base, recursive=True)}  # noqa: PTH207


def _left_out(path: Path, problem: str) -> DsreError:
    return DsreError(f"{path} {problem}, so its text would be left out.\nMend it, or give a `corpus` without it.")


def _in_workspace(folder: Path, base: Path) -> bool:
    return any((above / STAMP).is_file() for above in (folder, *folder.parents) if not base.is_relative_to(above))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a library raises while it reads the file into a DsreError that names the file."""
    if remedy := _UNREAD.get(path.suffix.lower()):
        raise DsreError(f"{path} is a {path.suffix} file, which dsre does not read.\n{remedy}.")
    try:
        yield
    except (DsreError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise DsreError(f"{path} cannot be read: {cause}.\nCheck that the file is whole and readable.") from error


@contextmanager
def decompressed(stream: IO[bytes], expansion: Expansion) -> Iterator[IO[bytes]]:
    """Open a stream's content, and count it against the limit on expansion if it is compressed."""
    with xopen(stream, "rb", threads=0) as plain:
        yield stream if plain is stream else io.BufferedReader(Metered(plain, expansion), 1 << 16)


@contextmanager
def unpacked(path: Path) -> Iterator[tuple[IO[bytes], Expansion]]:
    """Open a file as decompressed bytes, with the `Expansion` that limits them."""
    with reading(path), path.open("rb") as packed:
        expansion = Expansion(path, packed.tell)
        with decompressed(packed, expansion) as plain:
            yield plain, expansion


@contextmanager
def decoded(path: Path, stream: IO[bytes], encoding: str) -> Iterator[IO[str]]:
    """Open a stream as text, and explain a wrong encoding."""
    try:
        yield io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding)
    except UnicodeError as error:
        raise DsreError(
            f"{path} is not {encoding} text: {error}.\n"
            'Save it as UTF-8, or set `encoding` for that input alone under [data], as in encoding.kb = "cp1252".'
        ) from error


@contextmanager
def opened(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Open a file as text, compressed or not."""
    with unpacked(path) as (plain, _), decoded(path, plain, encoding) as text:
        yield text


def numbered_lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """Yield each line with its number, from 1, and refuse a line that is too long to hold."""
    with opened(path, encoding) as file:
        for number, line in enumerate(iter(partial(file.readline, LONGEST_RECORD + 1), ""), 1):
            if len(line) > LONGEST_RECORD:
                raise too_long(f"{path}, line {number}", "the line")
            yield number, line


def filled_lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank, with its number."""
    return ((number, line) for number, line in numbered_lines(path, encoding) if not line.isspace())


def beginning(path: Path, encoding: str) -> str:
    """Return enough of the file's text to tell its format, from the first character that is not a space."""
    with opened(path, encoding) as file:
        start = next(filter(None, map(str.lstrip, iter(partial(file.read, 4096), ""))), "")
        return start + file.read(4096)
