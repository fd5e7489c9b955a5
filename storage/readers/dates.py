"""Parse dates as people write them."""

import re
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache

from dateutil import parser

_LONGEST_DATE = 100


@lru_cache(maxsize=4096)
def parse_date(text: str, date_format: str | None = None) -> date:
    """Return the date, or raise ValueError if the text is no date or could mean more than one day."""
    text = text.strip()
    if date_format:
        with suppress(ValueError, re.error):
            return datetime.strptime(text, date_format).date()
        if not re.match(r"\d{4}-\d\d-\d\d", text):  # a workbook's date cells always come in this form
            raise ValueError(f"the date {text[:50]!r} does not fit {date_format!r}")
    try:
        if len(text) > _LONGEST_DATE:
            raise ValueError
        # With two defaults, an incomplete date gives two readings, as an ambiguous one does.
        readings = {
            parser.parse(text, default=datetime(2000, 1, 1), ignoretz=True).date(),
            parser.parse(text, default=datetime(2004, 3, 2), ignoretz=True, dayfirst=not text[:4].isdigit()).date(),
        }
    except (ValueError, ArithmeticError):
        raise ValueError(f"{text[:50]!r} is not a date") from None
    if len(readings) > 1:
        raise ValueError(f"the date {text!r} could be more than one day")
    return readings.pop()
