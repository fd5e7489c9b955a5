"""Render a run's results as one HTML file that loads nothing else."""

import re
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from statistics import fmean
from typing import Any

from jinja2 import Environment, StrictUndefined

from dsre.storage.exports.html import marked
from dsre.storage.workspace import read_json
from dsre.tasks.report.gaps import gaps_to_best
from dsre.tasks.report.tables import Spread
from dsre.tasks.stage import stage

_MOST_SHOWN = 7  # variants in the pictures and lists: as many as page.html has colours
_CHART_UNITS = 1000  # across a chart, which is then drawn to well under a pixel
# The metrics in the table of models, with their decimal places.
_COLUMNS = {"auc": 3, "p_at_100": 2, "p_at_300": 2, "max_f1": 3, "macro_auc": 3, "calibration_error": 3}


@stage("page", hints=("made_by",))
def render_report(
    output: Path,
    *,
    evaluated: Mapping[str, Mapping[str, Path]],
    val_aucs: Mapping[str, float],
    with_kb: Sequence[str],
    intervals: Path,
    report: Path,
    title: str,
    failed: Mapping[str, str],
    notes: Sequence[str],
    settings: Mapping[str, Mapping[str, str]],
    made_by: Mapping[str, str],
) -> None:
    """Write the run's report, one HTML page that compares the models and lists their top facts and errors.

    `evaluated` has the output of evaluate or score, for each variant and each of its seeds. `failed` has the cause for
    each training that is missing from it. `report` is the data's report.json. `settings` has those of the data, and of
    each variant. `made_by` has the `date`, the `name` and the MLflow `id` of the run that first makes this report.
    """
    bands, bootstrap = read_json(intervals / "bands.json"), read_json(intervals / "intervals.json")
    auc_intervals = {name: metrics["auc"] for name, metrics in bootstrap["models"].items()}
    best, gaps = gaps_to_best(bootstrap)
    names = sorted(evaluated, key=lambda name: (-val_aucs.get(name, 1), name))  # test has no say in the order
    models = [
        _model([folder for _, folder in sorted(evaluated[name].items())], in_detail=number < _MOST_SHOWN)
        | {"name": name, "with_kb": name in with_kb, "band": bands[name], "interval": auc_intervals[name]}
        for number, name in enumerate(names)
    ]
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(pieces=marked, name_parts=_name_parts, points=_points, count="{:,}".format)
    template = resources.files("dsre.tasks.report").joinpath("page.html").read_text(encoding="utf-8")
    html = environment.from_string(template).render(
        title=title,
        models=models,
        shown=models[:_MOST_SHOWN],
        data=read_json(report),
        best=best,
        gaps=gaps,
        failed=failed,
        notes=notes,
        settings=settings,
        made_by=made_by,
        chart_units=_CHART_UNITS,
    )
    (output / "report.html").write_text(html, encoding="utf-8")


def _model(folders: Sequence[Path], in_detail: bool) -> dict[str, Any]:
    """Return what the page shows of a variant: metrics over its seeds, and the first's reliability and examples."""
    metrics = [read_json(folder / "metrics.json") for folder in folders]
    model: dict[str, Any] = {
        "seeds": len(folders),
        "metrics": [Spread([run[name] for run in metrics], digits) for name, digits in _COLUMNS.items()],
    }
    if in_detail:
        by_relation = zip(*(read_json(folder / "per_relation.json") for folder in folders), strict=True)
        model["relations"] = {rows[0]["relation"]: fmean(row["auc"] for row in rows) for rows in by_relation}
        model["reliability"] = read_json(folders[0] / "curve.json")["reliability"]
        examples = folders[0] / "examples.json"  # another system has none
        model["examples"] = read_json(examples) if examples.exists() else []
    return model


def _name_parts(name: str) -> list[str]:
    """Split a name such as /people/person/place_of_birth where a line may break: before a slash, after a `_`."""
    return re.split(r"(?<=.)(?=/)|(?<=_)(?=.)", name)


def _points(xs: Sequence[float], ys: Sequence[float]) -> str:
    """Return the `points` of an SVG line through values from 0 to 1, with y upwards."""
    return " ".join(f"{x * _CHART_UNITS:.1f},{(1 - y) * _CHART_UNITS:.1f}" for x, y in zip(xs, ys, strict=True))
