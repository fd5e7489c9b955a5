"""Compare the models' precision-recall curves in one figure."""

from collections.abc import Mapping
from pathlib import Path

from dsre.tasks.report.figures import draw_curves, panels, save
from dsre.tasks.stage import stage


@stage("compare")
def plot_curves(output: Path, *, curves: Mapping[str, Mapping[str, Path]], data_name: str) -> None:
    """Draw every model's precision-recall curve on the test facts in one figure.

    `curves` has the curve.json of each variant and each of its seeds.
    """
    figure, (axes,) = panels(f"{data_name}: held-out test facts", 1)
    draw_curves(axes, {name: curves[name].values() for name in sorted(curves)})
    save(figure, output, "curves", pdf=False)
