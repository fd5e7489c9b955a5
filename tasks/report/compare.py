"""Compare: every model's precision-recall curve in one picture."""

from collections.abc import Mapping
from pathlib import Path

from dsre.tasks.report.figures import draw_curves, panels, save
from dsre.tasks.stage import stage


@stage("compare")
def plot_curves(output: Path, *, curves: Mapping[str, Mapping[str, Path]], data_name: str) -> None:
    """`curves` has one for each model and seed."""
    figure, (axes,) = panels(f"{data_name}: held-out test facts", 1)
    draw_curves(axes, {name: curves[name].values() for name in sorted(curves)})
    save(figure, output, "curves", pdf=False)
