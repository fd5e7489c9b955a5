"""Draw figures of precision-recall curves and of training."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from dsre.storage.workspace import read_json

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000")  # safe for the colour-blind
_LINES = ("-", "--", ":", "-.")
_RECALLS = np.linspace(0, 1, 1001)


def new_figure(width: float, height: float) -> Figure:
    from matplotlib.figure import Figure  # slow to import, which a cached run is spared

    return Figure(figsize=(width, height), layout="constrained")


def panels(title: str, count: int) -> tuple[Figure, Sequence[Axes]]:
    """Return a new figure and its row of `count` panels, which share their y axis."""
    figure = new_figure(7, 4.6) if count == 1 else new_figure(4.2 * count, 4.2)
    figure.suptitle(title, parse_math=False, fontsize=11)
    row = figure.subplots(1, count, squeeze=False, sharey=True)[0]
    for axes in row:
        axes.set_prop_cycle(linestyle=np.repeat(_LINES, len(_COLOURS)).tolist(), color=_COLOURS * len(_LINES))
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, list(row)


def draw_curves(axes: Axes, curves: Mapping[str, Iterable[Path]]) -> None:
    """Draw each variant's precision-recall curve, with the mean precision of its seeds at each recall."""
    for name, paths in curves.items():
        runs = list(map(read_json, paths))
        precisions = [np.interp(_RECALLS, run["recall"], run["precision"], right=np.nan) for run in runs]
        label = f"{name} (AUC {fmean(run['auc'] for run in runs):.3f})"
        axes.plot(_RECALLS, np.mean(precisions, axis=0), linewidth=1.6, label=label)
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02))
    _legend(axes)


def draw_epochs(axes: Axes, series: Mapping[str, Sequence[Sequence[float]]], ylabel: str) -> None:
    """Draw each variant's metric by epoch: the mean over its seeds, in a band from the lowest to the highest."""
    for name, runs in series.items():
        values, epochs = np.array(runs), np.arange(1, len(runs[0]) + 1)
        (line,) = axes.plot(epochs, values.mean(axis=0), linewidth=1.6, marker=".", label=name)
        axes.fill_between(epochs, values.min(axis=0), values.max(axis=0), color=line.get_color(), alpha=0.15, lw=0)
    axes.set(xlabel="Epoch", ylabel=ylabel)
    axes.locator_params(axis="x", integer=True)
    _legend(axes)


def save(figure: Figure, folder: Path, name: str, pdf: bool = True) -> None:
    figure.savefig(folder / f"{name}.png", dpi=110)
    if pdf:
        figure.savefig(folder / f"{name}.pdf", metadata={"CreationDate": None})


def _legend(axes: Axes) -> None:
    lines = axes.get_lines()
    for text in axes.legend(lines, [str(line.get_label()) for line in lines], frameon=False, fontsize=9).get_texts():
        text.set_parse_math(False)
    axes.label_outer()
