"""The limits are lowered here, so that passing them is quick."""

import sys

import polars as pl
import pytest
from formats import article, named, tar, triple, workbook
from stages import read_inputs, read_kb

import dsre.tasks.data.align
import dsre.tasks.data.kb  # noqa: F401  (so that every reader is imported before it is patched)
from dsre_model.errors import DsreError


@pytest.fixture
def lower(monkeypatch):
    def lower(limit, value):
        for name, module in list(sys.modules.items()):
            if name.startswith("dsre.storage.readers") and hasattr(module, limit):
                monkeypatch.setattr(module, limit, value)

    return lower


@pytest.fixture
def align(tmp_path, write):
    return lambda corpus: read_inputs(tmp_path, data={"kb": write("kb.csv", "Li,r,Chen"), "corpus": corpus})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "Hm.\n" + "x" * 200_000, "line 2: the line"),
        ("a.json", '[{"text": "' + "x" * 400_000, "item 1: the object"),
        ("a.tsv", 'id\ttext\n1\t"' + "xxxx\n" * 40_000, "line 2: a quoted value"),
        ("wiki", '<doc id="1">\n' + "x\n" * 100_000, "line 1: the article"),
        ("a.tgz", tar({"b.xml": article(1, "20060102", "x" * 200_000)}), "b.xml: the article"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_an_endless_record_is_refused(lower, align, write, name, content, message):
    lower("LONGEST_RECORD", 100_000)
    with pytest.raises(DsreError, match=f"{message} is longer than 100,000"):
        align(write(name, content))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt.gz", (" " * 999 + "\n") * 20_000),
        ("short.txt.gz", "\n" * 500_000),
        ("a.tgz", tar({"padding": bytes(20_000_000)})),
        ("a.tar", tar({"b.tgz": tar({"padding": bytes(20_000_000)})}, "")),
        ("a.xlsx", workbook(a=[[f"{number}".ljust(30_000)] for number in range(300)])),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_a_file_that_expands_without_end_is_refused(lower, align, write, name, content):
    lower("_EXPANSION_ALLOWANCE", 1_000_000)
    with pytest.raises(DsreError, match="expands to over 200 times"):
        align(write(name, content))


@pytest.mark.parametrize(("length", "rows"), [(2_000_000, 1), (10_000, 500)], ids=["one value", "a repeated value"])
def test_parquet_that_expands_without_end_is_refused(lower, align, tmp_path, length, rows):
    lower("_EXPANSION_ALLOWANCE", 1_000_000)
    pl.DataFrame({"text": ["x" * length] * rows}).write_parquet(tmp_path / "a.parquet", statistics=False)
    with pytest.raises(DsreError, match="expands to over 200 times"):
        align("a.parquet")


def test_too_many_facts_are_refused_before_they_are_joined(lower, write):
    lower("MOST_FACTS", 100)
    hub = "".join(triple(f"m.0{n}", "a.b.c", "m.0hub") + triple("m.0hub", "a.b.d", f"m.0{n}") for n in range(20))
    with pytest.raises(DsreError, match="over 100 facts"):
        read_kb(write("dump", hub + "".join(named(f"m.0{n}", "Li") for n in range(20))))
