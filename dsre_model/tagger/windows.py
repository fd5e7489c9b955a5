"""Cut texts into overlapping windows of word pieces, and batch the windows by length."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

_PIECES = 126  # in a window. A name's type shows in its sentence, and attention's cost grows with the window
_MARGIN = 12  # pieces at a window's edge, which are only context for those between them

# An uncased encoder cannot see these, so each has a vector that is added to the piece's.
SHAPES = 4
_LOWER, _CAPITALISED, _UPPER, _OTHER = range(SHAPES)


class Pieces(NamedTuple):
    """These arrays have a row for each word piece of one text."""

    ids: np.ndarray
    shapes: np.ndarray
    starts: np.ndarray  # in characters
    ends: np.ndarray


class Window(NamedTuple):
    """A window is the pieces from `start` to `end` of one text. Those from `first` to `last` are its own to tag."""

    text: int
    start: int
    end: int
    first: int
    last: int


def to_pieces(tokenizer: Any, texts: Sequence[str]) -> list[Pieces]:
    """Tokenise the texts with a tokenizer of the tokenizers library."""
    found = []
    for text, encoding in zip(texts, tokenizer.encode_batch(list(texts), add_special_tokens=False), strict=True):
        written = [text[start:end] for start, end in encoding.offsets]
        starts, ends = np.array(encoding.offsets, np.int64).reshape(-1, 2).T
        spaces = np.fromiter((len(piece) - len(piece.lstrip()) for piece in written), np.int64)
        shapes = np.fromiter((_shape(piece.lstrip()) for piece in written), np.int64)
        found.append(Pieces(np.array(encoding.ids, np.int64), shapes, starts + spaces, ends))
    return found


def _shape(piece: str) -> int:
    if piece[:1].isupper():
        return _UPPER if piece[1:2].isupper() else _CAPITALISED
    return _LOWER if piece[:1].isalpha() else _OTHER


def windows_of(texts: Sequence[Pieces]) -> list[Window]:
    """Return windows of about equal length, in which every piece is tagged once."""
    windows = []
    for number, pieces in enumerate(texts):
        if size := len(pieces.ids):
            count = 1 if size <= _PIECES else -(-size // (_PIECES - 2 * _MARGIN))
            for first, last in ((size * at // count, size * (at + 1) // count) for at in range(count)):
                windows.append(Window(number, max(first - _MARGIN, 0), min(last + _MARGIN, size), first, last))
    return windows


def batches_of(windows: Sequence[Window], pieces_at_once: int) -> Iterator[list[Window]]:
    """Group windows of like length, so that little of a batch is padding."""
    ordered = sorted(windows, key=lambda window: window.start - window.end)
    while ordered:
        count = max(1, pieces_at_once // (ordered[0].end - ordered[0].start))
        yield ordered[:count]
        del ordered[:count]
