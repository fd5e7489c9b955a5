import polars as pl
import pytest

from dsre.storage.readers.gold import GoldRow
from dsre.tasks.extraction.gold import Gold
from dsre.tasks.text.values import ValueReader


def test_each_true_fact_counts_once_in_any_of_its_spellings():
    rows = [
        GoldRow(["Mira Voss", "Voss"], "Born_In", ["Q2"]),
        GoldRow(["mira voss"], "born_in", ["Q2", "Tarnow"]),
        GoldRow(["The Kelders"], "formed", ["4th Aug 1961"]),
        GoldRow(["Otto"], "formed", ["May 1, 1900"]),
        GoldRow(["Otto"], "born_in", ["Marr"]),
    ]
    facts = [
        ("Q1", "Voss's", "born_in", "Q2", "Tarnow", 0.9),
        ("new:kelders", "Kelders", "formed", "1961-08-04", "August 4, 1961", 0.7),
        ("new:mira voss", "Mira Voss", "born_in", "Q2", "Tarnow Bay", 0.7),
        ("Q3", "Otto", "formed", "1900-05-01", "1 May 1900", 0.3),
        ("Q3", "Marr", "born_in", "Q4", "Otto", 0.1),
    ]
    table = pl.DataFrame(
        facts, ["head_id", "head_name", "relation", "tail_id", "tail_name", "confidence"], orient="row"
    )
    assert Gold(rows, ["born_in", "formed"], ValueReader("en")).scores(table) == pytest.approx(
        {
            "true_facts": 4,
            "precision": 3 / 5,
            "recall": 3 / 4,
            "f1": 6 / 9,
            "best_f1": 6 / 8,
            "calibration_error": (0.1 + 0.4 + 0.7 + 0.1) / 5,
        }
    )
