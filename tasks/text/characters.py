"""Hold many paragraphs as one array of characters, so that numpy can work on all of them at once."""

import sys
import unicodedata
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dsre_model.features.lists import offsets_of

_SPACE = ord(" ")
_LEFT_OUT = 0x7F  # stands for a character that the normalised text leaves out
_LONE = np.uint8(0x80)
_NORMAL_CODES = np.zeros(sys.maxunicode + 1, np.uint32)  # by code point, filled in as characters are met


def fold(text: str) -> str:
    """Return the form in which names and text are compared: lower case, with one spelling of spaces and accents."""
    return " ".join(unicodedata.normalize("NFC", text).lower().replace("’", "'").replace("ς", "σ").split())


class Characters:
    """This holds a batch of paragraphs. All offsets are into `text`, where a line break follows each paragraph."""

    def __init__(self, paragraphs: Sequence[str]) -> None:
        self.paragraphs, self.text = paragraphs, "\n".join([*paragraphs, ""])
        self.codes = np.frombuffer(self.text.encode("utf-32-le", "surrogatepass"), np.uint32)
        self.starts = offsets_of(np.fromiter(map(len, paragraphs), np.int64) + 1)
        self.normal_codes = _NORMAL_CODES.take(self.codes)
        if not self.normal_codes.all():
            for code in np.unique(self.codes[self.normal_codes == 0]).tolist():
                _NORMAL_CODES[code] = _normal_code(chr(code))
            self.normal_codes = _NORMAL_CODES.take(self.codes)
        self.is_space = self.normal_codes == _SPACE

    def paragraph_at(self, offsets: np.ndarray) -> np.ndarray:
        """Return the number of the paragraph that each offset is in."""
        return self.starts.searchsorted(offsets, "right") - 1

    def slices(self, starts: np.ndarray, ends: np.ndarray) -> list[str]:
        text = self.text
        return [text[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]

    def normalised(self) -> str:
        """Return the text without case, accents or repeated spaces, for the gazetteer to search.

        Strings that `fold` makes equal are equal here too. The first and last letter of each word get codes of their
        own, which keeps "ann" from being found in "annapolis".
        """
        codes = np.delete(self.normal_codes, self._left_out)
        is_letter = np.pad((codes - np.uint32(ord("a"))) < 26, 1)
        first, last = is_letter[1:-1] > is_letter[:-2], is_letter[1:-1] > is_letter[2:]
        # A first letter becomes a capital, a last one a control character, and one that is both a Latin-1 sign.
        codes ^= first.view(np.uint8) * np.uint8(0x20) ^ last.view(np.uint8) * np.uint8(0x60) ^ (first & last) * _LONE
        return str(codes.data, "utf-32-le")

    def from_normalised(self, offsets: np.ndarray) -> np.ndarray:
        """Convert offsets in the normalised text to offsets in `text`."""
        return offsets + (self._left_out - np.arange(len(self._left_out))).searchsorted(offsets, "right")

    def to_normalised(self, offsets: np.ndarray) -> np.ndarray:
        """Convert offsets in `text` to offsets in the normalised text."""
        return offsets - self._left_out.searchsorted(offsets)

    @cached_property
    def _left_out(self) -> np.ndarray:
        is_left_out = self.normal_codes == _LEFT_OUT
        is_left_out[1:] |= self.is_space[1:] & self.is_space[:-1]
        return np.flatnonzero(is_left_out)


def _normal_code(character: str) -> int:
    """Return the code point that stands for a character in the normalised text."""
    if character.isspace():
        return _SPACE
    base = unicodedata.normalize("NFD", fold(character))[0]
    category = unicodedata.category(base)
    if category.startswith("M") or "\u1160" <= base <= "\u11ff":  # it may be composed with the one before
        return _LEFT_OUT
    return ord("\ufffd" if category in ("Cc", "Cs") else base)
