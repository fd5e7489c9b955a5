import random
from datetime import date, timedelta

import pytest
from babel.dates import format_date
from babel.numbers import format_decimal

from dsre.tasks.text.values import ValueReader


def found(text, language="en", types=("date", "number"), date_format=None):
    return [(text[each.start : each.end], each.id) for each in ValueReader(language, date_format).find(text, types)]


@pytest.mark.parametrize(
    "written",
    ["4 August 1961", "August 4, 1961", "Aug. 4th, 1961", "4th of August 1961", "1961-08-04", "4.8.1961", "4-AUG-1961"],
)
def test_a_day_has_one_id(written):
    assert found(f"She was born ({written}) there.") == [(written, "1961-08-04")]
    assert ValueReader("en").parse(written).id == "1961-08-04"


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("(June 30, 1804January 9, 1885)", ["1804-06-30", "1885-01-09"]),
        ("from 1633–1707", ["1633", "1707"]),
        ("in March 2020, on 12 January", ["2020-03", "--01-12"]),
        ("on 04/08/1961 or 31 February 2001", []),
        ("on 13/08/1961", ["1961-08-13"]),
        ("$3.5 million, 1,200 staff and -5.50", ["3500000", "1200", "-5.5"]),
        ("COVID-19, the 1990s, 10:30, v1.2.3 and 007", []),
        ("all 5 may go", ["5"]),
    ],
)
def test_hard_cases(text, ids):
    assert [value_id for _, value_id in found(text)] == ids


def test_only_the_wanted_types_are_found_and_a_date_is_no_number():
    text = "On 4 August 1961 it had 1950 workers, and 12 in 1970."
    assert [value_id for _, value_id in found(text, types=["number"])] == ["1950", "12", "1970"]
    assert [each.type for each in ValueReader("en").find(text, ["date", "number"])] == [
        "date",
        "number",
        "number",
        "date",
    ]


def test_a_date_that_could_be_two_days_needs_a_format():
    assert found("on 04/08/1961", date_format="%d/%m/%Y") == [("04/08/1961", "1961-08-04")]
    for cell in ("04/08/1961", "8/4/61"):
        with pytest.raises(ValueError, match=cell):
            ValueReader("en").parse(cell)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("+1961-08-04T00:00:00Z", "1961-08-04"),
        ("1961-08", "1961-08"),
        ("12.0", "12"),
        ("3.5e6", "3500000"),
        ("007", None),
    ],
)
def test_a_kbs_cell(cell, expected):
    assert getattr(ValueReader("en").parse(cell), "id", None) == expected


@pytest.mark.parametrize("language", ["en", "de", "fr", "es", "pt", "it", "nl", "ru", "fi", "zh"])
def test_what_babel_writes_is_read_back(language):
    rng, reader = random.Random(0), ValueReader(language)
    for _ in range(100):
        day, number = date(1500, 1, 1) + timedelta(rng.randrange(200_000)), rng.randrange(10**4, 10**9) / 4
        text = (
            f"a very long word {format_date(day, 'long', language)} and then {format_decimal(number, locale=language)}."
        )
        first, second = reader.find(text, ["date", "number"])
        assert (first.id, float(second.id)) == (day.isoformat(), number), text
