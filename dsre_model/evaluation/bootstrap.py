"""Run a paired bootstrap over test pairs and seeds, for the AUC and the mean precision at 100 to 500.

A resample gives each pair a weight: how often it was drawn. A curve depends only on how many candidates lie at and
between its facts' scores, so each pair's candidates are counted into those bins once, and a sparse product with the
weights gives the counts of many resamples.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from dsre_model.evaluation.metrics import MEAN_PRECISION, PRECISION_AT

if TYPE_CHECKING:
    from scipy.sparse import csc_array

LEVEL = 0.95
RECALLS = np.arange(1, 101) / 100
_RESAMPLES_AT_ONCE = 64  # so that their bins stay in the processor's cache

Figures = Mapping[str, np.ndarray]  # for each metric: its value on the test set itself, then on each resample


def pair_weights(pairs: int, resamples: int, seed: int) -> list[np.ndarray]:
    """Return how often each resample draws each pair, in blocks of (pairs, resamples). The first is the test set."""
    rng, blocks = np.random.default_rng(seed), [np.ones((pairs, 1), np.uint8)]
    for start in range(0, resamples, _RESAMPLES_AT_ONCE):
        draws = rng.integers(pairs, size=(min(_RESAMPLES_AT_ONCE, resamples - start), pairs), dtype=np.int32)
        blocks.append(np.array([np.bincount(drawn, minlength=pairs) for drawn in draws], np.uint8).T.copy())
    return blocks


@dataclass(frozen=True)
class Ranking:
    """Holds one run's ranked list as counts by pair. Its levels are its facts' distinct scores, highest first."""

    candidates: csc_array  # (2 × levels, pairs): those just above each level, and those at it
    hits: csc_array  # (levels, pairs)
    facts: csc_array  # (1, pairs), scored or not
    length: int

    @classmethod
    def of(cls, scores: np.ndarray, correct: np.ndarray, pair: np.ndarray, facts_of_pair: np.ndarray) -> Ranking:
        """Count a ranked list. `scores`, `correct` and `pair` have an entry for each ranked candidate."""
        from scipy.sparse import csc_array  # slow to import, which a cached run is spared

        def counted(bins: np.ndarray, pairs: np.ndarray, size: int) -> csc_array:
            ones = np.ones(len(bins), np.float32)
            return csc_array((ones, (bins, pairs)), shape=(size, len(facts_of_pair)))

        depths = -scores
        levels = np.unique(depths[correct]) if correct.any() else np.array([-np.inf])
        matters = depths <= levels[-1]  # below the last fact, recall no longer moves
        depths, correct, pair = depths[matters], correct[matters], pair[matters]
        level = np.searchsorted(levels, depths)
        return cls(
            counted(2 * level + (levels[level] == depths), pair, 2 * len(levels)),
            counted(level[correct], pair[correct], len(levels)),
            csc_array(facts_of_pair[None].astype(np.float32)),
            len(scores),
        )

    def figures(self, weights: Sequence[np.ndarray]) -> Figures:
        """Return each resample's AUC, which is NaN without facts, and its mean precision if the list is long enough."""
        aucs, precisions = map(np.concatenate, zip(*map(self._block, weights), strict=True))
        return {"auc": aucs} | ({MEAN_PRECISION: precisions} if self.length >= PRECISION_AT[-1] else {})

    def precisions(self, weights: Sequence[np.ndarray]) -> np.ndarray:
        """Return the precision where the list first reaches each of RECALLS, or else 0, as (resamples, recalls)."""
        block = np.hstack(weights).astype(np.float32)
        ranks, hits = (self.candidates @ block).cumsum(axis=0)[1::2], (self.hits @ block).cumsum(axis=0)
        curves = zip(hits.T, (hits / ranks.clip(min=1)).T, (self.facts @ block)[0].clip(min=1), strict=True)
        return np.array([np.append(shares, 0)[found.searchsorted(RECALLS * facts)] for found, shares, facts in curves])

    def _block(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = weights.astype(np.float32)
        ranks = (self.candidates @ weights).cumsum(axis=0, dtype=np.float64)
        above, through = ranks[0::2], ranks[1::2].clip(min=1)
        gained, facts = self.hits @ weights, (self.facts @ weights)[0]
        hits = gained.cumsum(axis=0, dtype=np.float64)
        after = hits / through
        before = np.where(above > 0, (hits - gained) / above.clip(min=1), after)
        auc = (gained * (before + after)).sum(axis=0) / 2 / np.where(facts > 0, facts, np.nan)

        top = (above < PRECISION_AT[-1]).any(axis=1)
        above, tied, gained = above[top], (through[top] - above[top]).clip(min=1), gained[top]
        precisions = [(gained * ((n - above) / tied).clip(0, 1)).sum(axis=0) / n for n in PRECISION_AT]
        return auc, np.mean(precisions, axis=0)


def over_seeds(runs: Sequence[Figures], seed: int) -> Figures:
    """Return the mean over runs, which are resampled too. Models with equally many runs get the same resamples."""
    count, resamples = len(runs), len(runs[0]["auc"]) - 1
    drawn = np.random.default_rng([seed, count]).integers(count, size=(count, resamples))
    drawn = np.column_stack([np.arange(count), drawn])
    return {
        metric: np.take_along_axis(np.stack([run[metric] for run in runs]), drawn, axis=0).mean(axis=0)
        for metric in runs[0]
        if all(metric in run for run in runs)
    }


def summary(models: Mapping[str, Figures]) -> dict[str, Any]:
    """Return percentile intervals for each model, and for its difference from each later model."""
    metrics = ("auc", MEAN_PRECISION)
    differences = [
        {"first": first, "second": second}
        | {metric: _interval(a[metric] - b[metric]) if metric in a and metric in b else None for metric in metrics}
        for (first, a), (second, b) in combinations(models.items(), 2)
    ]
    alone = {
        name: {metric: _interval(figures[metric]) if metric in figures else None for metric in metrics}
        for name, figures in models.items()
    }
    return {"models": alone, "differences": differences}


def band(precisions: np.ndarray) -> dict[str, list[float]]:
    """Return the precision-recall curve with an interval at each recall, from what `Ranking.precisions` returned."""
    low, high = np.quantile(precisions[1:], [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0).tolist()
    return {"recall": RECALLS.tolist(), "precision": precisions[0].tolist(), "low": low, "high": high}


def _interval(values: np.ndarray) -> dict[str, float]:
    low, high = np.nanquantile(values[1:], [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return {"mean": float(values[0]), "low": float(low), "high": float(high)}
