"""Read label maps, and recognise the spellings of NA."""

import re
from pathlib import Path

import msgspec

from dsre.storage.readers.files import malformed, opened
from dsre.storage.readers.grids import unquoted
from dsre.storage.readers.tables import tidy
from dsre_model.errors import DsreError

_NA_SPELLINGS = {"na", "nr", "n/a", "none", "no_relation"}
_LABEL_AND_ID = re.compile(r"(.*?[^\s,;])[\s,;]++(\d{1,9})")
_LONGEST_MAP = 10_000_000


def is_na(label: str) -> bool:
    return label.lower() in _NA_SPELLINGS


def read_label_map(path: Path, encoding: str) -> list[str]:
    """Return the relations other than NA, from a JSON object or from lines of `label id`. The ids are ignored."""
    with opened(path, encoding) as file:
        text = file.read(_LONGEST_MAP + 1)
    if len(text) > _LONGEST_MAP:
        raise DsreError(f"{path} is longer than {_LONGEST_MAP:,} characters.\nGive a label map as `relations`.")
    if text.lstrip().startswith("{"):
        try:
            labels = list(msgspec.json.decode(text, type=dict[str, float | str]))
        except (msgspec.DecodeError, RecursionError) as error:
            raise DsreError(f'{path} is no label map: {error}.\nWrite it as {{"NA": 0, "born_in": 1}}.') from error
    else:
        lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
        labels = []
        for number, line in lines[1:] if lines and lines[0][1].isdigit() else lines:
            if not (match := _LABEL_AND_ID.fullmatch(line)):
                raise malformed(path, number, "the line is not a label and its id.", "Write it as `born_in 1`.")
            labels.append(unquoted(match[1]))
    if not labels:
        raise DsreError(f"{path} holds no labels.\nGive a label map as `relations`, or leave that setting out.")
    return sorted({label for label in map(tidy, labels) if not is_na(label)})
