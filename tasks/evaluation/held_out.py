"""Compute the held-out metrics of a grid of scores, in the same way for dsre's models and for other systems."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa

from dsre.storage.workspace import write_json
from dsre_model.evaluation.calibration import calibration_error, reliability
from dsre_model.evaluation.metrics import MEAN_PRECISION, PRECISION_AT, Curve, correct_candidates, hits_at
from dsre_model.features.bags import bag_sizes

SAMPLE_SIZES = {"one_sentence": 1, "two_sentences": 2}
_SAMPLED_PRECISION_AT = (100, 200, 300)
_HITS_AT = (10, 15, 20)
_RARE_UNDER = (100, 200)  # training mentions


def has_several_mentions(bags: pa.Table) -> np.ndarray:
    return bag_sizes(bags) >= 2


@dataclass(frozen=True)
class HeldOut:
    """This holds the test bags and facts that scores are measured against."""

    bags: pa.Table
    facts: pa.Table
    relations: Sequence[str]
    train_mentions: Mapping[str, int]

    @cached_property
    def correct(self) -> np.ndarray:
        """Return which candidates are held-out facts, as a grid of (bags, relations)."""
        return correct_candidates(self.bags, self.relations, self.facts)

    def write_metrics(
        self, scores: np.ndarray, sampled: Mapping[str, np.ndarray], output: Path, confidences: np.ndarray | None = None
    ) -> None:
        """Write the overall metrics, each relation's, and the precision-recall curve.

        `scores` is (bags, relations). For each of SAMPLE_SIZES, `sampled` may have the scores that the bags with
        several mentions get from that many of their sentences.
        """
        curve = Curve.of(scores, self.correct, len(self.facts))
        by_relation = self._by_relation(scores)
        precisions = {f"p_at_{n}": curve.precision_at(n) for n in PRECISION_AT}
        known = [precision for precision in precisions.values() if precision is not None]
        bins = [] if confidences is None else reliability(confidences, self.correct)
        metrics = {
            "auc": curve.auc(),
            **precisions,
            MEAN_PRECISION: fmean(known) if len(known) == len(precisions) else None,
            "max_f1": curve.max_f1(),
            "macro_auc": fmean(row["auc"] for row in by_relation),
            "calibration_error": calibration_error(bins),
            **self._by_sentences(scores, sampled),
            **self._rare_hits(scores),
        }
        corners = curve.corners()
        points = {"recall": curve.recall[corners].tolist(), "precision": curve.precision[corners].tolist()}
        write_json(output / "metrics.json", metrics)
        write_json(output / "per_relation.json", by_relation)
        write_json(output / "curve.json", points | {"auc": metrics["auc"], "reliability": bins})

    @property
    def _fact_counts(self) -> dict[str, int]:
        return dict(sorted(Counter(self.facts["relation"].to_pylist()).items()))

    def _by_relation(self, scores: np.ndarray) -> list[dict[str, Any]]:
        """Return the metrics of every relation with a test fact. One that the model doesn't know scores 0."""
        rows = []
        for relation, count in self._fact_counts.items():
            row = {"relation": relation, "facts": count, "auc": 0.0, "max_f1": 0.0}
            if relation in self.relations:
                column = self.relations.index(relation)
                curve = Curve.of(scores[:, column], self.correct[:, column], count)
                row |= {"auc": curve.auc(), "max_f1": curve.max_f1()}
            rows.append(row)
        return rows

    def _by_sentences(self, scores: np.ndarray, sampled: Mapping[str, np.ndarray]) -> dict[str, float | None]:
        """Return P@N on the bags with several mentions, from one, two and all of their sentences."""
        several = has_several_mentions(self.bags)
        metrics: dict[str, float | None] = {}
        grids = {name: sampled.get(name) for name in SAMPLE_SIZES} | {"all_sentences": scores[several]}
        for name, grid in grids.items():
            curve = None if grid is None else Curve.of(grid, self.correct[several], len(self.facts))
            metrics |= {f"{name}_p_at_{n}": curve.precision_at(n) if curve else None for n in _SAMPLED_PRECISION_AT}
        return metrics

    def _rare_hits(self, scores: np.ndarray) -> dict[str, float | None]:
        """Return the mean Hits@K of the rare relations, or None if there are none or the top K holds all relations."""

        def found(k: int, relation: str) -> float:
            if relation not in self.relations:
                return 0.0
            column = self.relations.index(relation)
            return hits_at(k, scores[self.correct[:, column]], column).sum()

        counts, metrics = self._fact_counts, {}
        for limit in _RARE_UNDER:
            rare = [relation for relation in counts if self.train_mentions.get(relation, 0) < limit]
            for k in _HITS_AT:
                shares = [found(k, relation) / counts[relation] for relation in rare]
                is_defined = rare and k < len({*self.relations, *counts})
                metrics[f"hits_at_{k}_under_{limit}"] = fmean(shares) if is_defined else None
        return metrics
