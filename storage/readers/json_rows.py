"""Read JSON Lines, or one JSON array, an object at a time."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from dsre.storage.readers.files import beginning, filled_lines, malformed, opened
from dsre.storage.readers.limits import LONGEST_RECORD, too_long

_SPACE = re.compile(r"\s*")
_BLOCK = 1 << 16
_REMEDY = "Give JSON Lines, or one whole JSON array of objects."


def json_rows(path: Path, encoding: str) -> Iterator[tuple[str, str]]:
    """Yield each row's place and its JSON text."""
    if beginning(path, encoding).startswith("["):
        return _array_items(path, encoding)
    return ((f"line {number}", line) for number, line in filled_lines(path, encoding))


def _array_items(path: Path, encoding: str) -> Iterator[tuple[str, str]]:
    """Yield an array's objects. It is often one huge line, so it is read in blocks and its items are numbered."""
    decode = json.JSONDecoder(parse_int=str).raw_decode
    text, at, line, items, expected = "", 0, 1, 0, "["
    with opened(path, encoding) as file:
        while True:
            start = _SPACE.match(text, at).end()  # type: ignore[union-attr]
            line, at = line + text.count("\n", at, start), start
            if at == len(text):
                text, at = file.read(_BLOCK), 0
                if not text:
                    break
            elif text[at] not in expected:
                cause = f"found {text[at]!r} in place of {' or '.join(map(repr, expected)) or 'the end'}."
                raise malformed(path, line, cause, _REMEDY)
            elif text[at] != "{":
                expected, at = {"[": "{]", ",": "{", "]": ""}[text[at]], at + 1
            else:
                place = f"line {line}, item {items + 1}"
                try:
                    _, end = decode(text, at)
                except (json.JSONDecodeError, RecursionError) as error:
                    # Only more text tells a broken object from one that the block cuts off.
                    more = file.read(max(_BLOCK, len(text) - at))
                    cause = getattr(error, "msg", "it is nested too deeply")
                    if not more or not (cause.startswith("Unterminated") or getattr(error, "pos", 0) > len(text) - 10):
                        raise malformed(path, place, f"the object is not valid JSON ({cause}).", _REMEDY) from error
                    if len(text) - at > LONGEST_RECORD:
                        raise too_long(f"{path}, {place}", "the object") from error
                    text, at = text[at:] + more, 0
                else:
                    yield place, text[at:end]
                    line, at, items, expected = line + text.count("\n", at, end), end, items + 1, ",]"
    if expected:
        raise malformed(path, line, "the array is never closed.", _REMEDY)
