"""Read word vectors as a stream, in word2vec's binary format (.bin), its text format, or GloVe's."""

import re
from collections.abc import Callable, Container, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from dsre.storage.readers.files import filled_lines, format_suffix, malformed, unpacked
from dsre_model.errors import DsreError

_HEADER = re.compile(r"\s*(\d+)\s+([1-9]\d{0,4})\s*")
_REMEDY = "Give a whole file in word2vec's or GloVe's text format, or in word2vec's binary format and named *.bin."
_LONGEST_WORD = 10_000  # bytes

Records = Iterator[tuple[str, Callable[[], np.ndarray]]]  # most words of a large file never need their numbers parsed


def read_vectors(path: Path, encoding: str, limit: int, wanted: Container[str]) -> tuple[list[str], np.ndarray]:
    """Return the words and vectors of the file's first `limit` words, and of the wanted ones after those."""
    kept: dict[str, None] = {}
    numbers = bytearray()  # one buffer, so that the vectors are in memory once
    for word, parse in _records(path, encoding):
        if (len(kept) < limit or word in wanted) and word not in kept:
            kept[word] = None
            numbers += parse().tobytes()
    if not kept:
        raise DsreError(f"{path} holds no vectors.\n{_REMEDY}")
    words, matrix = list(kept), np.frombuffer(numbers, np.float32).reshape(len(kept), -1)
    if len(broken := np.flatnonzero(~np.isfinite(matrix).all(axis=1))):
        raise DsreError(f"{path}: the vector of {words[broken[0]]!r} is not finite.\n{_REMEDY}")
    return words, matrix


def check_vectors_start(path: Path, encoding: str) -> None:
    """Refuse a file in the wrong format at once, and not after the alignment."""
    for _, parse in islice(_records(path, encoding), 100):
        parse()


def _records(path: Path, encoding: str) -> Records:
    return _binary_records(path) if format_suffix(path) == ".bin" else _text_records(path, encoding)


def _binary_records(path: Path) -> Records:
    with unpacked(path) as (file, _):
        if not (header := _HEADER.fullmatch(file.readline(100).decode("latin-1"))):
            raise malformed(path, 1, "it does not start with the number of words and their size.", _REMEDY)
        count, width = int(header[1]), 4 * int(header[2])
        buffer, at = b"", 0
        for index in range(count):
            if len(buffer) - at < _LONGEST_WORD + width:
                buffer, at = buffer[at:] + file.read(1 << 20), 0
            space = buffer.find(b" ", at)
            if space < 0 or space + 1 + width > len(buffer):
                raise DsreError(f"{path} ends after {index:,} of its {count:,} words.\n{_REMEDY}")
            # word2vec cuts long words by bytes, even in the middle of a character.
            word = buffer[at:space].lstrip(b"\n").decode(errors="replace")
            at = space + 1 + width
            yield word, partial(np.frombuffer, buffer[space + 1 : at], "<f4")
        if (buffer[at:] + file.read(100)).strip():
            raise DsreError(f"{path} goes on after the {count:,} words that it announces.\n{_REMEDY}")


def _text_records(path: Path, encoding: str) -> Records:
    size, announced, count = 0, None, 0
    for number, line in filled_lines(path, encoding):
        if not size and (header := _HEADER.fullmatch(line)):
            announced, size = int(header[1]), int(header[2])
            continue
        # Not split(): some words are or hold other white space. Some of GloVe's even hold spaces.
        fields = list(filter(None, line.rstrip().replace("\t", " ").split(" ")))
        size = size or len(fields) - 1
        if not 0 < size < len(fields):
            raise _no_vector(path, number, size)
        if count == 1 and len(fields) > size + 1 and re.fullmatch(r"-?\d*\.\d+", fields[-size - 1]):
            raise malformed(path, number, f"the vector is longer than the first one's {size} numbers.", _REMEDY)
        count += 1
        yield " ".join(fields[:-size]), partial(_parsed, path, number, fields[-size:])
    if announced is not None and count < announced:
        raise DsreError(f"{path} ends after {count:,} of its {announced:,} words.\n{_REMEDY}")


def _parsed(path: Path, line: int, numbers: list[str]) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            return np.array(numbers, np.float32)
    except ValueError:
        raise _no_vector(path, line, len(numbers)) from None


def _no_vector(path: Path, line: int, size: int) -> DsreError:
    return malformed(path, line, f"the line is not a word and {size or 'its'} numbers.", _REMEDY)
