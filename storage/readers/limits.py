"""Limit how much of an input is held at once, and how far a compressed one may expand."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from dsre_model.errors import DsreError

LONGEST_RECORD = 50_000_000  # characters in a line, a table's cell, a JSON object or an article
MOST_FACTS = 50_000_000
DEEPEST_ARCHIVE = 3
_EXPANSION = 200  # text expands up to 10 times, and a dump of triples about 15
_EXPANSION_ALLOWANCE = 20_000_000  # bytes, since a small file may well repeat itself
_LINE_COST = 20  # bytes, or a flood of short lines would take minutes to reach the limit


def too_long(place: str, what: str) -> DsreError:
    """Return the error for a record that is longer than the limit."""
    return DsreError(f"{place}: {what} is longer than {LONGEST_RECORD:,} characters.\nSplit it, or leave it out.")


def check_expansion(path: Path, packed: int, unpacked: int) -> None:
    """Refuse a file that expands far more than real data does, as a decompression bomb would."""
    if unpacked > _EXPANSION_ALLOWANCE + _EXPANSION * packed:
        raise DsreError(
            f"{path} expands to over {_EXPANSION} times its size, which real data does not.\n"
            "If you trust it, unpack it and give what it holds."
        )


class Expansion:
    """This compares the bytes that came out of a file, and of the archives inside it, with the bytes read of it."""

    def __init__(self, path: Path, packed: Callable[[], int]) -> None:
        self.path, self.packed, self.unpacked = path, packed, 0

    def add(self, size: int) -> None:
        self.unpacked += size
        check_expansion(self.path, self.packed(), self.unpacked)


class Metered(io.RawIOBase):
    """This stream counts what is read from it in an `Expansion`."""

    def __init__(self, stream: IO[bytes], expansion: Expansion) -> None:
        self.stream, self.expansion = stream, expansion

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self.stream.read(min(len(buffer), 1 << 20))
        self.expansion.add(len(data) + _LINE_COST * data.count(b"\n"))
        buffer[: len(data)] = data
        return len(data)
