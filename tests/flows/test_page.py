"""The report in a real browser."""

import json
import shutil
from pathlib import Path

import pytest

from dsre.tasks.report.page import render_report

HOSTILE = "<script>alert(1)</script><img src=x onerror=alert(2)>\"'=1+1"


@pytest.fixture
def opened(browser):
    def opened(path):
        tab, events = browser.new_page(), []
        for event in ("dialog", "pageerror", "console", "request"):
            tab.on(event, lambda happened: events.append(getattr(happened, "url", happened)))
        tab.goto(Path(path).as_uri())
        assert events == [Path(path).as_uri()]
        return tab

    return opened


def test_each_model_is_compared_with_the_best_by_the_paired_test(first, opened):
    aucs = {name: model["auc"] for name, model in first["models"].items()}
    best, tab = max(aucs, key=aucs.get), opened(first["report"])
    rows = {row.split()[0]: row for row in tab.locator("table").first.locator("tbody tr").all_inner_texts()}
    assert "best" in rows[best].split("\t")
    pairs = [each for each in first["intervals"]["differences"] if best in (each["first"], each["second"])]
    assert len(pairs) == len(aucs) - 1
    for pair in pairs:
        (other,) = {pair["first"], pair["second"]} - {best}
        assert f"{aucs[other] - aucs[best]:+.3f} (" in rows[other]
        is_real = pair["auc"]["low"] * pair["auc"]["high"] > 0
        assert ("worse" if is_real else "no clear difference") in rows[other].split("\t")


def test_the_page_sorts_and_searches(first, opened):
    tab = opened(first["report"])
    assert tab.locator("polygon.band").count() == len(first["models"])
    assert f"{first['models']['dsre']['auc']:.3f}" in tab.locator("tr", has_text="reads the KB").inner_text()
    for falling in (True, False):
        tab.locator("#by-relation th").nth(3).click()
        aucs = list(map(float, tab.locator("#by-relation td:nth-child(4)").all_inner_texts()))
        assert aucs == sorted(aucs, reverse=falling) != aucs[::-1]

    tab.select_option("#model", label="rank-cost")
    tab.select_option("#kind", "error")
    shown = tab.locator("article:visible")
    assert shown.count() == 100
    tab.fill("#search", (name := shown.first.locator("mark.head").first.inner_text()).upper())
    assert 0 < shown.count() < 100
    assert all(name.split()[0] in text and "not in the KB" in text for text in shown.all_inner_texts())


def test_a_users_names_stay_text(first, opened, tmp_path):
    evaluated = shutil.copytree(Path(first["models"]["dsre"]["predictions"]).parent, tmp_path / "evaluated")
    report = Path(shutil.copy(Path(first["stages"]["align"]["output"]).with_name("report.json"), tmp_path))
    example = json.loads((evaluated / "examples.json").read_text())[0]
    for file in (report, *evaluated.glob("*.json")):
        text = file.read_text()
        for name in (example["head_name"], example["relation"]):
            text = text.replace(name, json.dumps(HOSTILE)[1:-1])
        file.write_text(text)
    outputs = Path(first["report"]).parents[2]
    intervals = (
        outputs
        / "intervals"
        / next(path.parent.name for path in outputs.glob("intervals/*/bands.json") if '"dsre"' in path.read_text())
    )
    options = {"val_aucs": {}, "with_kb": [], "intervals": intervals, "report": report, "title": HOSTILE}
    options |= {"failed": {HOSTILE: HOSTILE}, "notes": [HOSTILE]}
    render_report(evaluated={"dsre": {"dsre": evaluated}}, **options, output=tmp_path)
    tab = opened(tmp_path / "report.html")
    assert (
        tab.title() == tab.locator("h1").inner_text() == tab.locator("article mark.head").first.inner_text() == HOSTILE
    )
    assert HOSTILE in tab.locator("#by-relation").inner_text()
    assert HOSTILE in tab.locator("article").first.locator("p").first.inner_text()
    assert (tab.locator("script").count(), tab.locator("img").count()) == (1, 0)
