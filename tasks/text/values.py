"""Find dates and numbers in text, and give each value one id however it is spelt. Babel knows each language's forms."""

import re
from collections.abc import Collection, Container, Iterator
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import NamedTuple

import polars as pl
from babel import Locale, UnknownLocaleError
from babel.numbers import get_decimal_symbol, get_group_symbol, parse_decimal

from dsre.storage.readers.dates import parse_date
from dsre_model.schema import DATE, NUMBER, VALUE_TYPES

LONGEST_VALUE = 40  # characters
_TIME = r"(?:[T ]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d| ?[ap]m)?)?"
_YEAR = r"(?P<year>\d{3,4})(?![.,]?\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er|º)?(?![.:]?\d)"
_GAP = r"(?:\s+(?:of|del?)\s+|\s?,\s*|\s+|-)"
_IS_YEAR = re.compile(r"1\d{3}|20\d\d").fullmatch
_PLURAL_NOUN = re.compile(r"\s+(?:[a-z]{3,}s|people|staff)\b").match
_PLAIN_NUMBER = re.compile(r"[+-]?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d\d?)?", re.ASCII).fullmatch
_REACH = 16  # characters from a value's digits to its far end, as in "4 de septiembre"
_DIGITS = re.compile(rf"\d(?:\D{{0,{3 * _REACH}}}+\d)*+")  # stretches this far apart never overlap
_LEAP_YEAR = 2000  # stands in for the year of a date that has none


class Value(NamedTuple):
    """A value's id is a date in ISO 8601, such as 1961-08-04, 1961-08, 1961 or --08-04, or a plain decimal number."""

    start: int
    end: int
    id: str
    type: str


class ValueReader:
    """Reads the dates and numbers of one language. `date_format` settles dates such as 04/08/1961."""

    def __init__(self, language: str, date_format: str | None = None) -> None:
        try:
            self.locale = Locale.parse(language)
        except (UnknownLocaleError, ValueError):  # as spaCy's "xx"
            self.locale = Locale("en")
        self.date_format = date_format
        self.has_capital_months = self.locale.months["format"]["wide"][1][0].isupper()
        self.months = {
            name.lower().rstrip("."): number
            for locale in (Locale("en", "GB"), Locale("en"), self.locale)
            for context in ("stand-alone", "format")
            for width in ("abbreviated", "wide")
            for number, name in locale.months[context][width].items()
            if not name[0].isdigit()
        }
        month = rf"(?<![^\W\d])(?P<month>{_any_of(self.months)})(?![^\W\d])"
        self.dates = [  # the fullest first, since they are searched in this order
            re.compile(rf"(?:(?!\d)|(?<![\d/])(?<!\d[.,])){pattern}", re.IGNORECASE)
            for pattern in (
                rf"(?P<year>\d{{4}})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?){_TIME}(?!\d)",
                rf"(?P<numeric>\d\d?([-/.])\d\d?\2\d{{4}}){_TIME}(?!\d)",
                r"(?P<year>\d{4}) ?[年년](?: ?(?P<month>\d\d?) ?[月월](?: ?(?P<day>\d\d?) ?[日일号])?)?",
                rf"{_DAY}\.?{_GAP}{month}\.?{_GAP}{_YEAR}",
                rf"{month}\.?{_GAP}{_DAY}{_GAP}{_YEAR}",
                rf"{month}\.?{_GAP}(?P<year>\d{{4}})(?![.,]?\d|[a-z])",
                rf"{_DAY}{_GAP}{month}",
                rf"{month}\s+{_DAY}",
            )
        ]
        scales = self.locale.compact_decimal_formats["long"]
        self.scales = {
            pattern.pattern[1:].strip().lower(): int(size)
            for by_size in scales.values()
            for size, pattern in by_size.items()
            if re.fullmatch(r"0[^0]+", pattern.pattern)
        }
        group, point = get_group_symbol(self.locale), re.escape(get_decimal_symbol(self.locale))
        group = r"[ \xa0\u202f]" if group.isspace() else re.escape(group)
        self.number = re.compile(
            rf"(?<![A-Za-z\d_/:#])(?<![\d ][.,])(?<![A-Za-z]-)(?P<sign>(?<![^\s(])[-−])?"
            rf"(?P<digits>(?:[1-9]\d{{0,2}}(?:{group}\d{{3}}){{1,6}}|[1-9]\d{{0,20}}|0)(?:{point}\d{{1,20}})?)"
            rf"(?:\s?(?P<scale>(?i:{_any_of(self.scales)})))?(?![A-Za-z\d_]|[.,:/]\d)",
        )

    def find(self, text: str, types: Collection[str]) -> list[Value]:
        """Return the values of these types in the text. The digits of a date are never a number."""
        return [
            Value(start + value.start, start + value.end, *value[2:])
            for start, end in _around_digits(text)
            for value in self._find(text[start:end], types)
        ]

    def _find(self, text: str, types: Collection[str]) -> list[Value]:
        found, taken = [], bytearray(len(text))
        for start, end, value_id in self._dates(text):
            if taken.find(1, start, end) < 0:
                taken[start:end] = b"\1" * (end - start)
                if value_id and DATE in types:
                    found.append(Value(start, end, value_id, DATE))
        for match in self.number.finditer(text):
            start, end = match.span()
            is_amount = text[start - 1 : start] in ("$", "€", "£", "¥") or text[end : end + 1] == "%"
            is_amount |= NUMBER in types and bool(_PLURAL_NOUN(text, end))
            kind = DATE if DATE in types and _IS_YEAR(match[0]) and not is_amount else NUMBER
            if kind in types and taken.find(1, start, end) < 0:
                found.append(Value(start, end, self._number_id(match), kind))
        return sorted(found)

    def parse(self, cell: str) -> Value | None:
        """Return the value that is the whole of a KB's cell, if any. Raise ValueError for a date that is ambiguous."""
        cell = cell.strip().removeprefix("+")
        if len(cell) > LONGEST_VALUE:
            return None
        if re.fullmatch(r"\d{4}-(0[1-9]|1[0-2])", cell):
            return Value(0, len(cell), cell, DATE)
        if re.fullmatch(rf"\d\d?([-/.])(\d\d?|[A-Za-z]{{3}})\1\d\d{_TIME}", cell) and "." not in cell[:3]:
            raise ValueError(f"the date {cell!r} has no century")
        for pattern in self.dates:
            if match := pattern.fullmatch(cell):
                return Value(0, len(cell), value_id, DATE) if (value_id := self._date_id(match)) else None
        if match := self.number.fullmatch(amount := cell.strip("$€£¥% ")):
            value_id = self._number_id(match)
        elif _PLAIN_NUMBER(amount):
            value_id = _plain(Decimal(amount))
        else:
            return None
        return Value(0, len(cell), value_id, DATE if _IS_YEAR(cell.removesuffix(".0")) else NUMBER)

    def _dates(self, text: str) -> Iterator[tuple[int, int, str | None]]:
        """Yield all that is written as a date, with its id unless it is ambiguous or impossible."""
        for pattern in self.dates:
            for match in pattern.finditer(text):
                parts, value_id = match.groupdict(), None
                is_full = parts.get("day") and parts.get("year")
                if is_full or not (self.has_capital_months and (parts.get("month") or "").islower()):  # "5 may go"
                    with suppress(ValueError):
                        value_id = self._date_id(match)
                    yield *match.span(), value_id

    def _date_id(self, match: re.Match[str]) -> str | None:
        parts = match.groupdict()
        if written := parts.get("numeric"):
            is_day_first = match[2] == "." or self.locale.date_formats["short"].pattern.startswith("d")
            usual = f"%d{match[2]}%m{match[2]}%Y" if is_day_first else None
            with suppress(ValueError):  # the corpus's own dates may be in another format altogether
                return parse_date(written, self.date_format or usual).isoformat()
            return parse_date(written, usual).isoformat()
        year, month, day = (parts.get(name) for name in ("year", "month", "day"))
        try:
            number = self.months.get(month.lower()) or int(month) if month else 1
            whole = date(int(year or _LEAP_YEAR), number, int(day or 1)).isoformat()
        except ValueError:
            return None
        return f"-{whole[4:]}" if not year else whole if day else whole[:7] if month else whole[:4]

    def _number_id(self, match: re.Match[str]) -> str:
        number = parse_decimal("".join(match["digits"].split()), self.locale)
        return _plain(number * self.scales.get((match["scale"] or "").lower(), 1) * (-1 if match["sign"] else 1))


def apart_from(entity_ids: Container[str], value_id: str) -> str:
    """Return the value's id, marked if it is also the id of an entity, as in a KB whose ids are numbers."""
    return f"value:{value_id}" if value_id in entity_ids else value_id


def _around_digits(text: str) -> Iterator[tuple[int, int]]:
    """Yield the stretches of whole words near digits, which spares searching the rest for every month's name."""
    for match in _DIGITS.finditer(text):
        start = max(match.start() - _REACH, 0)
        yield max(text.rfind(" ", max(start - _REACH, 0), start), start - _REACH, 0), match.end() + _REACH


def _any_of(words: Collection[str]) -> str:
    return "|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)"


def _plain(number: Decimal) -> str:
    return f"{number.normalize() + 0:f}"


def is_value_type(column: str) -> pl.Expr:
    """Tell for each row whether this column has the type of a date or a number. A missing type is neither."""
    return pl.col(column).is_in(VALUE_TYPES).fill_null(False)
