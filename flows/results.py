"""Put a run's result into tables and sentences, for the terminal, Prefect and MLflow."""

from collections import defaultdict
from typing import Any

from dsre.tasks.extraction.gold import MISSES
from dsre.tasks.report.gaps import gaps_to_best
from dsre.tasks.report.tables import Spread
from dsre_model.errors import DsreError

_COLUMNS = {
    "auc": ("AUC", 3),
    "p_at_100": ("P@100", 2),
    "p_at_200": ("P@200", 2),
    "p_at_300": ("P@300", 2),
    "max_f1": ("Max F1", 3),
    "best_val_auc": ("Val AUC", 3),
    "train_seconds": ("Train s", 0),
}
_IN_A_SWEEP = ("auc", "p_at_100", "best_val_auc")  # with their spreads, no more fit a terminal
_LEFT_OUT = {
    "in_kb": "in the KB. To get them, give --all, or in Prefect new_only=false.",
    "reported_before": "reported before. To get them, give --all, or in Prefect new_only=false. "
    "`dsre history` lists the runs that reported them, and can take one back.",
    "rejected": "rejected. To get them, remove their rows from the decisions or the `rejected` file.",
}


class PartlyFailed(DsreError):
    """Some models failed. `result` has the others."""

    def __init__(self, result: dict[str, Any]) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return "\n".join(list(dict.fromkeys(self.result["failed"].values()))[:3])


def headline(result: dict[str, Any]) -> str:
    kind = f"held-out evaluation, {result['protocol']} protocol" if "intervals" in result else "training"
    is_repeated = any(len(runs) > 1 for runs in _by_variant(result).values())
    return f"{result['data']}: {kind}{'; mean ± standard deviation' if is_repeated else ''}"


def results_table(result: dict[str, Any]) -> list[list[str]]:
    """Return the header, then a row for each variant. A metric that the data is too small for is a dash."""
    variants, models = _by_variant(result), result["models"].values()
    shown = _IN_A_SWEEP if len(variants) < len(models) else _COLUMNS
    keys = [key for key in shown if any(key in model for model in models)]
    rows = [["Model", *(_COLUMNS[key][0] for key in keys)]]
    for name, runs in variants.items():
        rows.append([name, *(str(Spread([run.get(key) for run in runs], _COLUMNS[key][1])) for key in keys)])
    if "intervals" in result:
        rows[0].insert(2, "95% interval")
        for row in rows[1:]:
            row.insert(2, "{low:.3f}-{high:.3f}".format(**result["intervals"]["models"][row[0]]["auc"]))
    return rows


def comparisons(result: dict[str, Any]) -> list[str]:
    """Say how each model compares with the best, which overlapping intervals do not tell."""
    if len(result.get("intervals", {}).get("models", ())) < 2:
        return []
    best, gaps = gaps_to_best(result["intervals"])
    lines = [f"  {name}: {gap}, {gap.verdict}" for name, gap in gaps.items()]
    return [f"AUC less that of {best}, the best, with the 95% interval of a paired test:", *lines]


def extraction_summary(result: dict[str, Any]) -> list[str]:
    """Say what an extraction wrote, what it left out, and how to get that."""
    threshold, facts, new = result["threshold"], result["facts"], result["new_facts"]
    lines = [
        f"{result['data']}: read {result['documents']:,} documents, with {result['pairs']:,} pairs of names.",
        f"{facts:,} facts of confidence {threshold['confidence']:.2f} or more. The KB lacks {new:,} of them.",
        result["confidence_basis"],
    ]
    if "precision" in threshold:
        lines.append(
            "On validation that threshold gave precision {precision:.2f} and recall {recall:.2f}.".format(**threshold)
        )
    lines += [f"Left out {count:,} {words}" for key, words in _LEFT_OUT.items() if (count := result[f"left_out_{key}"])]
    lines += [f"The earlier output is kept as {copy}." for copy in filter(None, [result["earlier_output"]])]
    return lines + (_gold_summary(result["gold"]) if "gold" in result else [])


def _gold_summary(gold: dict[str, Any]) -> list[str]:
    lines = [
        "Against {true_facts:,} true facts: precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}. "
        "The best F1 at this threshold or a higher one is {best_f1:.3f}.".format(**gold),
        "{candidate_recall:.1%} of them are candidates, among {candidates_per_true_fact:,.0f} pairs for each.".format(
            **gold
        ),
    ]
    missed = [f"  {count:,} {words}." for reason, words in MISSES.items() if (count := gold[f"missed_{reason}"])]
    return lines + (["Of those that were missed, which missed.csv in MLflow lists:", *missed] if missed else [])


def is_sweep(result: dict[str, Any]) -> bool:
    return any(label != model["variant"] or "=" in label for label, model in result["models"].items())


def _by_variant(result: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    variants = defaultdict(list)
    for model in result["models"].values():
        variants[model["variant"]].append(model)
    return variants
