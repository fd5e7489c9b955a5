"""The order of a review, its estimates, and the file of verdicts."""

import csv
import datetime
import random

import numpy as np
import openpyxl
import polars as pl
import pytest
from reviews import AFTER, BEFORE, RELATIONS, extracted, fact, many_facts, table

from dsre.flows.servers.review import Reviews
from dsre.storage.exports import writers_of
from dsre.storage.readers.fact_rows import read_decisions
from dsre.tasks.extraction.matching import entities_in
from dsre.tasks.review.order import ACCEPTED, REJECTED, THRESHOLDS, UNSEEN, Order
from dsre.tasks.review.session import Filters
from dsre.tasks.review.verdicts import verdicts_of
from dsre.tasks.text.values import ValueReader
from dsre_model.errors import DsreError

BORN = fact("Mira Voss", "birth_date", "4 August 1961", 0.9, tail_id="1961-08-04", tail_type="date")
FACTS = [BORN, fact("=1+1", "born_in", 'Zoë, "the" town', 0.7), fact("Jan", "spouse", "Edda", 0.6)]


def written(folder, name="decisions.csv"):
    return [(row.head_name, row.relation, row.verdict) for row in read_decisions(folder / name, "utf-8")]


def verdicts(path, entities=None, encoding="utf-8"):
    entities = entities_in(table(FACTS)) if entities is None else entities
    found, notes = verdicts_of(list(read_decisions(path, encoding)), entities, RELATIONS, ["spouse"], ValueReader("en"))
    return sorted(found.select("head_id", "relation", "tail_id", "verdict").rows()), notes


def test_the_least_sure_alternate_with_a_sample_and_no_fact_comes_twice():
    facts = table(many_facts(300))
    order, is_open, shown = Order(facts, 0), np.ones(300, bool), []
    assert order.next_facts(is_open, 0, 20)[:1] == order.next_facts(is_open, 0, 1)
    while rows := order.next_facts(is_open, len(shown), 3):
        is_open[rows[0]] = False
        shown.append(rows[0])
    assert sorted(shown) == list(range(300))
    unsure, drawn = facts[shown[:18:2]], facts[shown[1:18:2]]
    assert (unsure["confidence"] - 0.5).abs().max() < 0.05 < drawn["confidence"].std()
    assert unsure["relation"].n_unique() == 3


def test_the_interval_holds_the_true_precision_though_half_of_the_verdicts_are_not_random():
    facts, held = table(many_facts(2000)), []
    is_true = np.random.default_rng(0).random(2000) < facts["confidence"].to_numpy() ** 2
    for seed in range(40):
        order, states = Order(facts, seed), np.zeros(2000, np.int8)
        rows = order.next_facts(states == UNSEEN, 0, 200)
        states[rows] = np.where(is_true[rows], ACCEPTED, REJECTED)
        for threshold, estimate in zip(THRESHOLDS, order.estimates(states)[None], strict=True):
            held.append(estimate.low <= is_true[facts["confidence"] >= threshold].mean() <= estimate.high)
            assert estimate.judged > (60 if threshold == 0.5 else 0)
    assert np.mean(held) > 0.92


def test_a_verdict_is_written_at_once_and_can_be_changed_and_undone(tmp_path):
    review = extracted(tmp_path, FACTS).open()
    assert review.record(0, {"birth_date": "accept"}) == {"birth_date": ""}
    undo = review.record(1, {"born_in": "reject", "lives_in": "accept"})
    assert written(tmp_path)[1:] == [("=1+1", "born_in", "reject"), ("=1+1", "lives_in", "accept")]
    assert list(csv.DictReader((tmp_path / "decisions.csv").open(encoding="utf-8-sig")))[1]["head_name"] == "'=1+1"
    assert review.record(0, {"birth_date": "skip"}) == {"birth_date": "accept"}
    review.record(1, undo)
    assert written(tmp_path) == [("Mira Voss", "birth_date", "skip")]
    assert sorted(each["row"] for each in review.view(Filters())["facts"]) == [1, 2]
    for row, wrong in ((9, {"born_in": "accept"}), (0, {"=cmd": "accept"}), (0, {"born_in": "maybe"})):
        with pytest.raises(DsreError):
            review.record(row, wrong)


@pytest.mark.parametrize("seed", range(3))
def test_two_servers_lose_no_verdict_of_each_other(tmp_path, seed):
    reviews, rng, expected = extracted(tmp_path, facts := many_facts(8)), random.Random(seed), {}
    both = [reviews.open(), Reviews(reviews.workspace, reviews.config).open()]
    for _ in range(40):
        row, verdict = rng.randrange(8), rng.choice(["accept", "reject", "skip", ""])
        rng.choice(both).record(row, {facts[row]["relation"]: verdict})
        expected[row] = verdict
    assert sorted(written(tmp_path)) == sorted((f"Mira {n}", facts[n]["relation"], v) for n, v in expected.items() if v)
    for review in both:
        shown = {each["row"]: each["verdict"] for each in review.view(Filters(show="all"))["facts"]}
        assert shown == dict.fromkeys(range(8), "") | expected


def test_filters_a_symmetric_fact_and_the_passage(tmp_path):
    known = fact("Otto", "born_in", "Tarnow", 0.99, in_kb=True)
    reviews = extracted(tmp_path, [*FACTS, fact("Edda", "spouse", "Jan", 0.6), known])
    review = reviews.open()

    def heads(**filters):
        return {each["head_name"] for each in review.view(Filters(**filters))["facts"]}

    assert heads() == {"Mira Voss", "=1+1", "Jan"} and heads(show="known") == {"Otto"}
    assert heads(relation="spouse") == heads(entity="EDD") == heads(highest=0.6) == {"Jan"}
    assert heads(search="linked zoë") == heads(search="1+1") == heads(lowest=0.7, highest=0.8) == {"=1+1"}
    assert review.passages(2) == review.passages(0) == [(BEFORE, AFTER)]
    (tmp_path / "corpus.jsonl").write_text(
        '{"id": "about Jan", "text": "It has all been rewritten since then, to the end."}'
    )
    assert reviews.open().passages(2) == [None]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet", ".xlsx", ".excel.csv"])
def test_an_output_with_a_verdict_column_is_a_decisions_file(tmp_path, suffix):
    path, facts, words = tmp_path / f"facts{suffix}", table(FACTS), pl.Series("verdict", [" Accept", None, "NO"])
    writers_of(plain := tmp_path / "plain.csv", facts)[plain](plain)
    flat = pl.read_csv(plain, infer_schema=False).with_columns(words)
    if suffix in (".jsonl", ".parquet"):
        getattr(facts.with_columns(words), "write_ndjson" if suffix == ".jsonl" else "write_parquet")(path)
    elif suffix == ".xlsx":
        workbook = openpyxl.Workbook()
        for row in (flat.columns, *flat.rows()):
            workbook.active.append([datetime.datetime(1961, 8, 4) if "1961" in (c or "")[-10:] else c for c in row])
        workbook.save(path)
    elif suffix == ".csv":
        flat.write_csv(path)
    else:
        dates = pl.col("tail_id", "tail_name").replace({"1961-08-04": "8/4/1961", "4 August 1961": "04-Aug-61"})
        mangled = flat.with_columns(dates, pl.col("confidence").str.replace(".", ",", literal=True))
        mangled.write_csv(path, separator=";", line_terminator="\r\n")
    expected = [("new:edda", "spouse", "new:jan", "reject"), ("new:jan", "spouse", "new:edda", "reject")]
    assert verdicts(path) == ([*expected, ("new:mira voss", "birth_date", "1961-08-04", "accept")], [])
    assert all(row.evidence for row in read_decisions(path, "utf-8"))


@pytest.mark.parametrize(
    ("entity", "name", "aliases"),
    [
        ("Q7", "Mira Voss", []),
        ("Q7", "Dr Voss", ["mira voss"]),
        ("new:mira anna voss", "Mira Anna Voss", ["Mira Voss"]),
    ],
)
def test_a_verdict_follows_an_entity_to_its_new_spelling(tmp_path, entity, name, aliases):
    extracted(tmp_path, FACTS).open().record(0, {"birth_date": "reject"})
    entities = pl.DataFrame([(entity, name, aliases)], entities_in(table([])).schema, orient="row")
    assert verdicts(tmp_path / "decisions.csv", entities)[0] == [(entity, "birth_date", "1961-08-04", "reject")]


def test_a_file_of_the_users_is_kept_when_the_page_first_writes_to_it(tmp_path, write):
    text = "My notes\nHead;Relation;Tail;Verdict;Why\nedda;Spouse;jan;yes;I was there\nJan;born_in;Edda;;\n"
    review = extracted(tmp_path, FACTS).open()
    write("decisions.csv", text)
    assert review.view(Filters())["counts"] == {"accept": 1, "reject": 0, "skip": 0}
    review.record(0, {"birth_date": "reject"})
    assert (tmp_path / "decisions.1.csv").read_text() == text
    assert [verdict for *_, verdict in verdicts(tmp_path / "decisions.csv")[0]] == ["accept", "accept", "reject"]


def test_the_page_writes_beside_a_file_that_it_cannot_write(tmp_path, write):
    write("mine.jsonl", '{"head_id": "Jan", "relation": "spouse", "tail_id": "Edda", "verdict": true}')
    review = extracted(tmp_path, FACTS, '[data]\ndecisions = "mine.jsonl"').open()
    review.record(2, {"spouse": "reject"})
    assert written(tmp_path, "dsre-decisions.csv") == [("Jan", "spouse", "reject")]
    assert review.view(Filters())["counts"]["reject"] == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("head,relation,tail,verdict\nJan,spouse,Edda,acept\n", "line 2: 'acept' is no verdict"),
        ("head,relation,tail\nJan,spouse,Edda\n", "add a column called verdict"),
        ("head,relation,tail,verdict,format_version\nJan,spouse,Edda,accept,99\n", "format version 99"),
    ],
)
def test_a_wrong_file_is_refused_and_left_as_it_is(tmp_path, write, text, cause):
    review, path = extracted(tmp_path, FACTS).open(), write("decisions.csv", text)
    with pytest.raises(DsreError, match=cause):
        review.record(0, {"birth_date": "accept"})
    assert path.read_text() == text


def test_rows_that_judge_nothing_are_named(write):
    found, (note,) = verdicts(write("d.csv", "head,relation,tail,verdict\nJan,spouse,Eda,accept\nJan,wife,Edda,no\n"))
    assert not found and "2 name an entity or relation that is not known, as at d.csv, line 2; d.csv, line 3" in note
