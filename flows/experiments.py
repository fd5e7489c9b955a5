"""The papers' tables and figures, as data."""

from typing import Any

from dsre.tasks.config.schema import one_of
from dsre.tasks.config.trainings import hyphenated, listed
from dsre.tasks.report.experiment import Claim, Experiment
from dsre_model.baselines.settings import BASELINE_PRESETS
from dsre_model.errors import DsreError

DEFAULT_SEEDS = (0, 1, 2)

_RANKS = ("rank-ave", "rank-att", "rank-cost")
_SELECTORS = ("att", "ave", "max")
_SOFTMAX = [f"{encoder}-{selector}" for encoder in ("cnn", "pcnn") for selector in _SELECTORS]
_LAMBDAS = ("rank-cost", "rank-cost λ=0.001", "rank-cost λ=0.01", "rank-cost λ=0.1")
_COSTS = ("rank-att", "rank-att λ=0", "rank-cost λ=1", "rank-cost")
_CONVERGING = (  # λ = 0 first
    ("rank-ave λ=0 no-Θ", "rank-ave no-Θ"),
    ("rank-att λ=0 no-Θ", "rank-att no-Θ"),
    ("rank-cost no-Θ", "rank-cost λ=1 no-Θ"),
)
_AVE = (79.1, 73.8, 70.4, 66.0, 63.1, 70.5)
_ATT = (86.8, 80.6, 78.4, 75.2, 71.1, 78.4)
_COST = (86.8, 83.2, 81.1, 76.7, 73.5, 80.3)

EXPERIMENTS = {
    "ye-table-1": Experiment(
        title="Ye and Luo, Table 1: the share of NA", kind="data", rows={"train": [72.52], "test": [96.26]}
    ),
    "ye-figure-3": Experiment(
        title="Ye and Luo, Figure 3: against the baselines",
        rows={"rank-cost": _COST, "rank-att": _ATT, "rank-ave": _AVE}
        | dict.fromkeys(["pcnn-att", *BASELINE_PRESETS], ()),
        figures={"ye-figure-3": [["rank-cost", "rank-att", "rank-ave", "pcnn-att", *BASELINE_PRESETS]]},
        claims=[
            Claim("rank-cost", "rank-att"),
            Claim("rank-cost", "pcnn-att"),
            Claim("rank-att", "pcnn-att"),
            Claim("rank-att", "rank-ave"),
            Claim("pcnn-att", "rank-ave"),
            *(Claim("rank-ave", baseline) for baseline in BASELINE_PRESETS),
        ],
    ),
    "ye-table-3": Experiment(
        title="Ye and Luo, Table 3 and Figure 4: joint or separated extraction",
        rows={
            "rank-ave": _AVE,
            "rank-ave separated": (80.2, 74.9, 72.2, 67.8, 64.0, 71.8),
            "rank-att": _ATT,
            "rank-att separated": (82.4, 82.7, 75.3, 70.1, 66.2, 75.3),
            "rank-cost": _COST,
            "rank-cost separated": (85.7, 78.5, 75.6, 72.4, 69.0, 76.3),
        },
        figures={"ye-figure-4": [[name, f"{name} separated"] for name in _RANKS]},
        claims=[Claim("rank-ave separated", "rank-ave"), *(Claim(name, f"{name} separated") for name in _RANKS[1:])],
    ),
    "ye-table-4": Experiment(
        title="Ye and Luo, Table 4 and Figure 5: the penalty Θ",
        rows={
            "rank-ave no-Θ": (78.0, 72.3, 69.8, 66.5, 64.0, 70.1),
            "rank-ave": _AVE,
            "rank-att no-Θ": (84.6, 77.5, 72.9, 69.6, 68.0, 74.5),
            "rank-att": _ATT,
            "rank-cost no-Θ": (85.7, 81.7, 80.1, 75.2, 71.3, 78.8),
            "rank-cost": _COST,
        },
        figures={"ye-figure-5": [[name, f"{name} no-Θ"] for name in _RANKS]},
        claims=[Claim(name, f"{name} no-Θ") for name in _RANKS[1:]],
    ),
    "ye-table-5": Experiment(
        title="Ye and Luo, Table 5 and Figure 6: (λ, γ) = (1, 0), (0, 0), (1, 1) and (0, 1)",
        rows={
            "rank-att": _ATT,
            "rank-att λ=0": (82.4, 84.3, 80.1, 76.2, 73.5, 79.3),
            "rank-cost λ=1": (85.7, 77.5, 75.6, 73.7, 69.9, 76.5),
            "rank-cost": _COST,
        },
        figures={"ye-figure-6": [_COSTS]},
        claims=[Claim("rank-att λ=0", "rank-att"), *(Claim("rank-cost", other) for other in _COSTS[:3])],
    ),
    "ye-table-6": Experiment(
        title="Ye and Luo, Table 6 and Figure 7: λ = 0, 0.001, 0.01 and 0.1",
        rows={
            "rank-cost": _COST,
            "rank-cost λ=0.001": (82.4, 82.2, 77.0, 73.9, 71.1, 77.3),
            "rank-cost λ=0.01": (85.7, 84.3, 77.7, 75.7, 70.5, 78.8),
            "rank-cost λ=0.1": (85.7, 80.1, 76.3, 73.1, 68.6, 76.8),
        },
        figures={"ye-figure-7": [_LAMBDAS]},
        claims=[Claim("rank-cost", other) for other in _LAMBDAS[1:]],
    ),
    "ye-figure-8": Experiment(
        title="Ye and Luo, Figure 8: convergence with λ = 0 and 1",
        kind="convergence",
        rows={name: () for pair in _CONVERGING for name in pair},
        figures={"ye-figure-8": _CONVERGING},
        claims=[Claim(*pair, on) for on in ("highest F1", "epochs to converge") for pair in _CONVERGING],
    ),
    "li-table-1": Experiment(
        title="Li et al., Table 1 and Figures 3 and 4: encoders and selectors",
        tops=(100, 200, 300),
        rows={
            "cnn-att": (72.3, 67.2, 65.1, 68.2),
            "cnn-ave": (69.3, 67.7, 64.1, 67.0),
            "cnn-max": (77.2, 68.7, 63.1, 69.7),
            "pcnn-att": (76.2, 70.2, 67.8, 71.4),
            "pcnn-ave": (74.3, 69.7, 65.8, 69.9),
            "pcnn-max": (73.3, 68.2, 64.1, 68.5),
        },
        figures={"li-figure-3": [[f"cnn-{name}", f"pcnn-{name}"] for name in _SELECTORS], "li-figure-4": [_SOFTMAX]},
        claims=[
            *(Claim("pcnn-att", other) for other in _SOFTMAX if other != "pcnn-att"),
            Claim("pcnn-ave", "cnn-ave"),
            Claim("cnn-max", "pcnn-max"),
        ],
    ),
}


def choose_experiments(names: str | list[str] | None) -> dict[str, Experiment]:
    """Return the experiments with these names, or all. A figure's name stands for its experiment."""
    owners = {alias: name for name, experiment in EXPERIMENTS.items() for alias in (name, *experiment.figures)}
    try:
        asked = [
            one_of(hyphenated(name), ["all", *owners], "experiment")
            for name in listed(names or "all")
            for name in listed(name)
        ]
    except ValueError as error:
        raise DsreError(f"{str(error)[0].upper()}{str(error)[1:]}.") from error
    chosen = set(map(owners.get, asked))
    return {name: experiment for name, experiment in EXPERIMENTS.items() if "all" in asked or name in chosen}


def variants_of(experiments: dict[str, Experiment]) -> dict[str, dict[str, Any]]:
    """Return the experiments' variants as [train.NAME] tables. A name is a preset and its changes."""
    names = (name for experiment in experiments.values() if experiment.kind != "data" for name in experiment.rows)
    return {name: _settings(*name.split()) for name in names}


def _settings(preset: str, *changes: str) -> dict[str, Any]:
    meanings: dict[str, dict[str, Any]] = {
        "separated": {"extraction": "separated"},
        "no-Θ": {"relation_penalty": False},
    }
    settings = {"preset": preset}
    for change in changes:
        settings |= meanings.get(change) or {"na_weight": float(change.removeprefix("λ="))}
    return settings
