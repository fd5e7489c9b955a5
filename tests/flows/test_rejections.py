"""Rejected rows find their facts after a trip through a spreadsheet, or are named."""

import polars as pl
import pytest

from dsre_model.errors import DsreError


@pytest.fixture
def rejecting(first, folder, launch, write):
    """Returns the result, and the facts of relation born_in that are left."""
    write("entities.tsv", "id\tname\taliases\n007\tAnn\tAnnie\n12.10\tRome\n03\tBo\n003\tCy\n12345678901234567\tDi\n")
    write("triples.tsv", "head\trelation\ttail\n007\tx\t03\n")
    write("a.txt", "Ann was born in Rome. Bo was born in Rome. Di was born in Rome.")

    def rejecting(rows):
        options = {"model": first["models"]["rank-cost"]["model"], "min_confidence": 0}
        result = launch.extract(None, "a.txt", rejected=write("no.csv", rows), **options)
        left = pl.read_parquet("facts.parquet").filter(relation="born_in", tail_name="Rome")
        return result, set(left["head_name"])

    return rejecting


@pytest.mark.parametrize(
    ("rows", "name"),
    [
        ("head,relation,tail\n7,born_in,12.1\n", "Ann"),
        ("head,relation,tail\nANNIE,Born in,rome\n", "Ann"),
        ("head_id,head_name,relation,tail_id,tail_name\n3,Bo,born_in,12.1,Rome\n", "Bo"),
        ("head_id;head_name;relation;tail_id;tail_name\n1,23457E+16;Di;born_in;12,1;Rome\n", "Di"),
    ],
)
def test_a_row_rejects_its_fact_and_no_other(rejecting, rows, name):
    result, left = rejecting(rows)
    assert (left, result["left_out_rejected"]) == ({"Ann", "Bo", "Di"} - {name}, 1)


def test_rows_that_reject_nothing_are_named(rejecting, caplog):
    rejecting("head,relation,tail\nAnn,born_in,Rome\nAnne,born_in,Rome\nBo,borne_in,Rome\nCy,born_in,Rome\n")
    assert (
        "2 name an entity or relation that is not known, as at no.csv, line 3 ('Anne'); no.csv, line 4" in caplog.text
    )
    assert "1 match no fact found in this text, as at no.csv, line 5" in caplog.text


def test_an_id_that_could_be_two_is_refused(rejecting):
    with pytest.raises(DsreError, match=r"no\.csv, line 2: '3' may be the id '003' or '03'"):
        rejecting("head,relation,tail\n3,born_in,Rome\n")
