"""These tests use the review page in a real browser."""

import re

import pytest
from playwright.sync_api import expect
from reviews import AFTER, extracted, fact, many_facts
from terminal import api, command, dsre_json, dsre_review

from dsre.storage.readers.fact_rows import read_decisions

HOSTILE = "<img src=x onerror=alert(1)> 😀 " + "unbroken" * 12


@pytest.fixture
def page(tmp_path, browser):
    """Gives a function that opens a tab, and one that reads the file. No tab may raise or load another site."""
    extracted(tmp_path, [fact(HOSTILE, "born_in", "Tarnow", 0.5), *many_facts(60)])
    events = []

    def opened(**options):
        tab = browser.new_page(**options)
        for event in ("dialog", "pageerror", "request"):
            tab.on(event, lambda happened: events.append(getattr(happened, "url", str(happened))))
        tab.goto(url)
        expect(tab.locator("#fact")).to_be_visible()
        return tab

    def written():
        return [
            (row.head_name, row.relation, row.verdict) for row in read_decisions(tmp_path / "decisions.csv", "utf-8")
        ]

    with dsre_review(tmp_path) as url:
        yield opened, written
    assert all(event.startswith(url.partition("?")[0]) for event in events)


def test_keys_judge_undo_and_change_and_two_tabs_lose_nothing(page):
    opened, written = page
    tab, other = opened(), opened()
    assert tab.locator("#evidence mark").all_inner_texts() == [HOSTILE, "Tarnow"]
    tab.keyboard.press("p")
    expect(tab.locator("#evidence")).to_contain_text(AFTER.strip())
    tab.keyboard.type("arsuu")
    expect(tab.locator("body")).to_have_attribute("aria-busy", "false")
    assert written() == [(HOSTILE, "born_in", "accept")]

    other.keyboard.press("/")
    other.keyboard.type("mira 17 ")
    expect(other.locator("#statement")).to_contain_text("Mira 17")
    relation = other.locator("#statement bdi").nth(1).inner_text()
    other.keyboard.press("Escape")
    other.keyboard.press("c")
    other.locator("#changing select").select_option("birth_date")
    other.keyboard.press("Enter")
    expect(other.locator("#counts")).to_have_text("1 accepted · 1 rejected · 0 skipped")
    tab.keyboard.type("a" * 10)
    expect(tab.locator("#counts")).to_have_text("11 accepted · 1 rejected · 0 skipped")
    assert written()[1:3] == [("Mira 17", relation, "reject"), ("Mira 17", "birth_date", "accept")]
    expect(tab.locator("#precision")).to_contain_text(re.compile(r"% \(\d+–\d+\)"))


def test_it_fits_a_phone_in_the_dark_and_says_when_a_verdict_is_not_saved(page, tmp_path):
    tab = page[0](viewport={"width": 360, "height": 740}, color_scheme="dark", has_touch=True)
    tab.locator("summary").tap()
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360
    assert tab.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 24, 30)"
    (tmp_path / "decisions.csv").write_text("head,relation,tail,verdict\na,b,c,perhaps\n")
    tab.locator("#reject").tap()
    expect(tab.locator("#error")).to_contain_text("'perhaps' is no verdict")
    (tmp_path / "decisions.csv").unlink()
    tab.locator("#reject").tap()
    expect(tab.locator("#error")).to_be_hidden()
    assert page[1]() == [(HOSTILE, "born_in", "reject")]


def test_without_an_extraction_the_command_names_the_remedy(tmp_path):
    extracted(tmp_path, [])
    (tmp_path / "other.toml").touch()
    finished = command(tmp_path, "dsre review --config other.toml")
    assert finished.returncode == 1 and "extracted nothing yet.\nRun `dsre extract`" in finished.stderr


def test_up_serves_the_page_that_an_extractions_runs_link_to(up, mlflow, on_server):
    result = dsre_json(up.folder, "extract --out reviewed.neo4j.csv", **on_server)
    url, tags = result["review_url"], mlflow.get_run(result["run_id"]).data.tags
    assert url.startswith(up.review) and url in tags["mlflow.note.content"]
    links = api(
        f"{up.prefect}/api/artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [tags["prefect.flow_run_id"]]}}}
    )
    assert any(url in link["data"] for link in links)
    assert api(f"{up.review}/api/view", {"extraction": url.partition("=")[2]})["facts"]
    assert (up.folder / "reviewed.neo4j.nodes.csv").read_text().startswith("id:ID,name,:LABEL")
