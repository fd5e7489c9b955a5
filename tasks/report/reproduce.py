"""Reproduce the papers' tables and figures from evaluated models, and judge their claims."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from dsre.storage.workspace import read_json
from dsre.tasks.report.experiment import Claim, Experiment
from dsre.tasks.report.figures import draw_curves, draw_epochs, panels, save
from dsre.tasks.report.tables import Spread, Table, markdown_text
from dsre.tasks.stage import stage
from dsre_model.baselines.settings import BASELINE_PRESETS
from dsre_model.evaluation.metrics import MEAN_PRECISION

Files = Mapping[str, Mapping[str, Path]]  # by variant, then by run

_CONVERGED = 0.95  # of a run's highest F1
_PROTOCOLS = {
    "strict": "strict (repeats merged, no pair in two splits, checkpoint chosen on validation)",
    "paper": "paper (repeats and shared pairs kept, no validation, last epoch)",
}
_PRINTED = "The paper's figures are from one run on NYT10, with repeated rows kept and no validation split."


@stage()
def reproduce(
    output: Path,
    *,
    experiments: Mapping[str, Experiment],
    curves: Files,
    metrics: Files,
    histories: Files,
    intervals: Path,
    report: Path,
    data_name: str,
    vectors: str,
) -> None:
    """Write the papers' tables and figures from this run's models, and say whether each of their claims held.

    `curves`, `metrics` and `histories` have the curve.json, metrics.json and training.json of each variant's seeds.
    """
    data = read_json(report)
    results = _Results(_read(metrics), _read(histories), read_json(intervals), data["splits"])
    setting = f"Data: {data_name}. Protocol: {_PROTOCOLS[data.get('protocol', 'strict')]}. Vectors: {vectors}."
    page = [f"# The papers' experiments on {markdown_text(data_name)}\n"]
    for name, experiment in experiments.items():
        page.append(f"## {experiment.title}\n")
        if experiment.kind == "convergence" and not results.have_validation:
            page.append("This needs a validation split with facts.\n")
            continue
        table = getattr(results, f"{experiment.kind}_table")(experiment, setting)
        table.write(output, name)
        page.append(table.markdown())
        for figure_name, groups in experiment.figures.items():
            figure, row = panels(f"{data_name}: mean of {results.seeds}", len(groups))
            for axes, variants in zip(row, groups, strict=True):
                if experiment.kind == "convergence":
                    draw_epochs(
                        axes, {variant: results.f1s(variant) for variant in variants}, "Highest F1 on validation"
                    )
                else:
                    draw_curves(axes, {variant: curves[variant].values() for variant in variants})
            save(figure, output, figure_name)
            page.append(f"![{figure_name}]({figure_name}.png)\n")
        if experiment.claims:
            claims = results.claims_table(experiment, setting)
            claims.write(output, f"{name}-claims")
            page.append(claims.markdown())
    (output / "index.md").write_text("\n".join(page), encoding="utf-8")


def _read(files: Files) -> dict[str, list[Any]]:
    return {variant: [read_json(runs[label]) for label in sorted(runs)] for variant, runs in files.items()}


@dataclass(frozen=True)
class _Results:
    """This holds the results of each variant's seeds, and makes the experiments' tables from them."""

    metrics: Mapping[str, list[Any]]
    histories: Mapping[str, list[Any]]
    intervals: Mapping[str, Any]
    splits: Mapping[str, Mapping[str, int]]

    @property
    def seeds(self) -> str:
        count = len(next(iter(self.metrics.values())))
        return "1 seed" if count == 1 else f"{count} seeds"

    @property
    def have_validation(self) -> bool:
        return bool(self.splits["val"]["facts"])

    def f1s(self, variant: str) -> list[list[float]]:
        """Return each seed's highest F1 on validation, epoch by epoch."""
        return [[epoch["val_max_f1"] for epoch in run["epochs"]] for run in self.histories[variant]]

    def training_metric(self, variant: str, name: str) -> list[float]:
        """Return each seed's "highest F1" or "epochs to converge"."""
        if name == "highest F1":
            return list(map(max, self.f1s(variant)))
        return [next(n for n, f1 in enumerate(run, 1) if f1 >= _CONVERGED * max(run)) for run in self.f1s(variant)]

    def data_table(self, experiment: Experiment, setting: str) -> Table:
        rows = []
        for split, (printed,) in experiment.rows.items():
            counts = self.splits[split]
            share = 100 * counts["na_mentions"] / counts["mentions"]
            rows.append([split, str(counts["mentions"]), f"{share:.2f}", f"{printed:.2f}"])
        return Table(experiment.title, setting, ["Split", "Mentions", "NA, %", "Paper, on NYT10"], rows)

    def precision_table(self, experiment: Experiment, setting: str) -> Table:
        rows: list[list[str | Spread]] = []
        for variant, printed in experiment.rows.items():
            runs = self.metrics[variant]
            columns = [[run[f"p_at_{n}"] and 100 * run[f"p_at_{n}"] for run in runs] for n in experiment.tops]
            columns.append([None if None in own else fmean(own) for own in zip(*columns, strict=True)])
            name = f"{variant} (reimplemented)" if variant in BASELINE_PRESETS else variant
            auc = Spread([run["auc"] for run in runs], 3)
            rows.append([name, auc, *(Spread(column, 1) for column in columns)])
            if printed:
                rows.append([f"{variant} (paper, NYT10)", Spread([], 3), *(Spread([value], 1) for value in printed)])
        reads = "The networks read words and entity positions"
        if any(variant in BASELINE_PRESETS for variant in experiment.rows):
            reads += "; the reimplemented baselines read entity types too, and no dependency paths"
        note = f"{setting} {reads}. Mean ± standard deviation of {self.seeds}; P@N in percent. {_PRINTED}"
        return Table(experiment.title, note, ["Model", "AUC", *(f"P@{n}" for n in experiment.tops), "Mean"], rows)

    def convergence_table(self, experiment: Experiment, setting: str) -> Table:
        digits = {"highest F1": 3, "epochs to converge": 1}
        rows: list[list[str | Spread]] = [
            [variant, *(Spread(self.training_metric(variant, name), n) for name, n in digits.items())]
            for variant in experiment.rows
        ]
        note = (
            f"{setting} The networks read words and entity positions. Mean ± standard deviation of {self.seeds}, on "
            f"validation. A run has converged when it first reaches {_CONVERGED:.0%} of its highest F1."
        )
        return Table(experiment.title, note, ["Model", "Highest F1", "Epochs to converge"], rows)

    def claims_table(self, experiment: Experiment, setting: str) -> Table:
        title = f"{experiment.title}, claims"
        if experiment.kind == "convergence":
            note = f"{setting} A claim is within noise unless the two models' seeds fall wholly apart."
            return Table(title, note, ["Claim", "In", "Verdict"], list(map(self._by_seeds, experiment.claims)))
        note = f"{setting} Differences with 95% intervals, from a paired bootstrap over seeds and test pairs."
        header = ["Claim", "By AUC", "Difference in AUC", "By mean P@100 to 500", "Difference in points"]
        return Table(title, note, header, list(map(self._by_bootstrap, experiment.claims)))

    def _by_seeds(self, claim: Claim) -> list[str]:
        higher, lower = (self.training_metric(variant, claim.on) for variant in (claim.higher, claim.lower))
        verdict = _verdict(min(higher) - max(lower), max(higher) - min(lower)) if higher[1:] else "needs more seeds"
        return [f"{claim.higher} above {claim.lower}", claim.on, verdict]

    def _by_bootstrap(self, claim: Claim) -> list[str]:
        pair = {claim.higher, claim.lower}
        found = next(each for each in self.intervals["differences"] if {each["first"], each["second"]} == pair)
        row, sign = [f"{claim.higher} above {claim.lower}"], 1 if found["first"] == claim.higher else -1
        for metric, scale, digits in (("auc", sign, 3), (MEAN_PRECISION, 100 * sign, 1)):
            if not found[metric]:
                row += ["-", "-"]
                continue
            mean, (low, high) = (
                scale * found[metric]["mean"],
                sorted(scale * found[metric][end] for end in ("low", "high")),
            )
            row += [_verdict(low, high), f"Δ {mean:+.{digits}f} ({low:+.{digits}f} to {high:+.{digits}f})"]
        return row


def _verdict(low: float, high: float) -> str:
    """Judge a claim that a difference is positive by the ends of its interval."""
    return "held" if low > 0 else "did not hold" if high < 0 else "within noise"
