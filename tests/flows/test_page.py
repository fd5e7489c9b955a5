"""These tests open the report in a real browser."""

import json
import re
from pathlib import Path

import pytest

from dsre.tasks.report.page import render_report

HOSTILE = "<script>alert(1)</script><img src=x onerror=alert(2)>\"'=1+1"
LONG_RELATION = "/people/person/places_lived./people/place_lived/location"
LONG_MODEL = "rank-cost learning_rate=0.003 transformer=sentence-transformers/all-MiniLM-L6-v2"
LONG_WORD = "unbroken" * 20
PHONE, DESKTOP = {"width": 390, "height": 844}, {"width": 1280, "height": 800}

# Return the lowest WCAG contrast between a colour of the elements and the backgrounds that lie under them.
LOWEST_CONTRAST = """(elements, [property, pseudo]) => {
  const channels = colour => colour.match(/[\\d.]+/g).map(Number);
  const over = ([r, g, b, alpha = 1], under) => [r, g, b].map((value, i) => alpha * value + (1 - alpha) * under[i]);
  const background = element => element
    ? over(channels(getComputedStyle(element).backgroundColor), background(element.parentElement)) : [255, 255, 255];
  const linear = value => value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4;
  const luminance = rgb => rgb.reduce((sum, value, i) => sum + [0.2126, 0.7152, 0.0722][i] * linear(value / 255), 0);
  return Math.min(...elements.map(element => {
    const under = background(element), colour = over(channels(getComputedStyle(element, pseudo)[property]), under);
    const [low, high] = [luminance(colour), luminance(under)].sort((a, b) => a - b);
    return (high + 0.05) / (low + 0.05);
  }));
}"""


@pytest.fixture
def opened(browser):
    def opened(path, **options):
        tab, events = browser.new_page(**options), []
        for event in ("dialog", "pageerror", "console", "request"):
            tab.on(event, lambda happened: events.append(getattr(happened, "url", happened)))
        tab.goto(Path(path).as_uri())
        assert events == [Path(path).as_uri()]
        return tab

    return opened


@pytest.fixture
def rendered(first, tmp_path):
    """Return a function that renders the first run's report again, with names replaced and other arguments."""

    def rendered(renamed, seeds=1, without=(), **arguments):
        def copy(files, folder):
            folder.mkdir()
            for file in files:
                text = file.read_text()
                for old, new in renamed.items():
                    text = text.replace(old, json.dumps(new)[1:-1])
                if file.name not in without:
                    (folder / file.name).write_text(text)
            return folder

        evaluated = {}
        for name, model in first["models"].items():
            folder = copy(Path(model["predictions"]).parent.glob("*.json"), tmp_path / name)
            evaluated[renamed.get(name, name)] = {str(seed): folder for seed in range(seeds)}
        intervals = next(
            path.parent
            for path in Path(first["report"]).parents[2].glob("intervals/*/intervals.json")
            if json.loads(path.read_text()) == first["intervals"]
        )
        report = Path(first["stages"]["align"]["output"]).with_name("report.json")
        inputs = copy([report, intervals / "intervals.json", intervals / "bands.json"], tmp_path / "inputs")
        defaults = {"with_kb": ["dsre"], "title": "mine", "failed": {}, "notes": [], "settings": {}}
        defaults["val_aucs"] = {name: float(name == "dsre") for name in evaluated}  # which lists dsre first
        defaults["made_by"] = {"date": "2026-01-02 03:04 UTC", "name": "full: mine", "id": "0" * 32}
        render_report(
            tmp_path, evaluated=evaluated, intervals=inputs, report=inputs / report.name, **defaults | arguments
        )
        return tmp_path / "report.html"

    return rendered


@pytest.fixture
def top_fact(first):
    return json.loads(Path(first["models"]["dsre"]["predictions"]).with_name("examples.json").read_text())[0]


@pytest.fixture
def with_long_names(rendered, top_fact):
    return rendered(
        {top_fact["relation"]: LONG_RELATION, top_fact["head_name"]: LONG_WORD, "rank-cost": LONG_MODEL},
        seeds=2,
        title=LONG_WORD,
        failed={LONG_MODEL: f"There is no file {LONG_WORD}."},
        notes=[LONG_WORD],
        settings={LONG_MODEL: {LONG_WORD: LONG_WORD}},
        made_by={"date": "2026-01-02 03:04 UTC", "name": LONG_WORD, "id": "0" * 32},
    )


def overflow(locator):
    return locator.evaluate("element => element.scrollWidth - element.clientWidth")


def test_the_page_says_its_date_run_and_settings(first, opened):
    tab = opened(first["report"])
    made_by = tab.locator("#made-by").inner_text()
    assert re.match(r"Made on \d{4}-\d\d-\d\d \d\d:\d\d UTC by the run \S", made_by)
    assert first["run_id"] in made_by
    assert set(tab.locator("summary").all_inner_texts()) == {"The data", *first["models"]}
    assert tab.locator("dd:visible").count() == 0
    for owner, name, value in (("The data", "data.kb", "triples.tsv"), ("rank-cost", "loss", "ranking")):
        tab.locator("summary", has_text=owner).click()
        assert tab.locator(f"dt:visible:text-is('{name}') + dd").inner_text() == value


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


def test_the_search_says_what_it_covers_also_when_nothing_matches(first, opened):
    tab = opened(first["report"])
    tab.select_option("#model", label="rank-cost")
    examples = json.loads(Path(first["models"]["rank-cost"]["predictions"]).with_name("examples.json").read_text())
    listed, facts = len(examples), sum(example["correct"] for example in examples)
    coverage = f"covers only this model's top {facts} facts and top 100 errors, and of each only the sentences shown"
    assert coverage in tab.locator("#coverage").inner_text()
    assert tab.locator("#matches").inner_text() == f"{listed} of {listed} shown"
    tab.fill("#search", LONG_WORD)
    assert tab.locator("#matches").inner_text() == f"0 of {listed} shown"
    assert f"Nothing matches. The search {coverage}" in tab.locator("#no-match").inner_text()
    tab.fill("#search", "")
    assert not tab.locator("#no-match").is_visible()


def test_without_examples_there_is_no_search(rendered, opened):
    tab = opened(rendered({}, without=["examples.json"]))
    assert tab.locator("#search").count() == 0
    assert tab.get_by_text("None of these models has facts with sentences").is_visible()


def test_long_names_are_readable_on_a_phone(with_long_names, opened):
    tab = opened(with_long_names, viewport=PHONE)
    tab.locator("summary").click()
    assert overflow(tab.locator("html")) == 0
    for label in tab.locator(".chart text").all():
        box = label.bounding_box()
        assert min(box["width"], box["height"]) >= 12
        assert 0 <= box["x"] <= PHONE["width"] - box["width"]
    for table, name in (("#by-model", LONG_MODEL), ("#by-relation", LONG_RELATION)):
        tab.locator(f".scroll:has({table}) + .sideways").wait_for()
        tab.locator(f".scroll:has({table})").evaluate("box => box.scrollTo(box.scrollWidth, 0)")
        cell = tab.locator(f"{table} td:first-child", has_text=name)
        box = cell.bounding_box()
        assert 0 <= box["x"] < box["x"] + box["width"] < PHONE["width"] / 2
        assert overflow(cell) == 0
        assert tab.locator(f"{table} thead").bounding_box()["height"] < 120
    tab.fill("#search", LONG_RELATION)
    assert LONG_RELATION in tab.locator("article:visible").first.inner_text()


def test_the_tables_fit_on_a_desktop(with_long_names, opened):
    tab = opened(with_long_names, viewport=DESKTOP)
    assert [overflow(box) for box in tab.locator("html, .scroll").all()] == [0] * 4
    assert tab.locator(".sideways:visible").count() == 0


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_every_colour_has_enough_contrast(with_long_names, opened, theme):
    tab = opened(with_long_names, color_scheme=theme)
    background = tab.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
    assert (max(map(int, re.findall(r"\d+", background))) < 64) == (theme == "dark")
    # The run has fewer models than the page has colours.
    tab.locator(".legend").evaluate(
        "legend => { for (let n = 1; n <= 7; n++) legend.innerHTML += `<li style='color:var(--model-${n})'></li>`; }"
    )
    for selector, colour, pseudo, least in (
        ("h1, p, a, small, figcaption, td, button, summary, dt, dd, mark, .verdict, input, select", "color", None, 4.5),
        (".chart text", "fill", None, 4.5),
        ("input", "color", "::placeholder", 4.5),
        ("input, select", "borderTopColor", None, 3),
        ("polyline, .diagonal", "stroke", None, 3),
        ("circle", "fill", None, 3),
        (".legend li", "color", None, 3),
    ):
        assert least <= tab.locator(selector).evaluate_all(LOWEST_CONTRAST, [colour, pseudo]) <= 21, selector


def test_a_users_names_stay_text(rendered, top_fact, opened):
    report = rendered(
        dict.fromkeys([top_fact["head_name"], top_fact["relation"], "rank-cost"], HOSTILE),
        title=HOSTILE,
        failed={HOSTILE: HOSTILE},
        notes=[HOSTILE],
        settings={HOSTILE: {HOSTILE: HOSTILE}},
        made_by=dict.fromkeys(["date", "name", "id"], HOSTILE),
    )
    tab = opened(report)
    assert (
        tab.title() == tab.locator("h1").inner_text() == tab.locator("article mark.head").first.inner_text() == HOSTILE
    )
    for selector in ("#by-model", "#by-relation tbody", ".legend", "#model", "article p"):
        assert HOSTILE in tab.locator(selector).first.inner_text()
    assert tab.locator("#made-by").inner_text().count(HOSTILE) == 3
    assert tab.locator("summary, dt, dd").all_text_contents() == [HOSTILE] * 3
    assert (tab.locator("script").count(), tab.locator("img").count()) == (1, 0)
