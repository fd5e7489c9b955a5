"""Compute the held-out metrics, for which every (pair, relation) but NA goes into one ranked list."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsre_model.schema import PAIR

UNRANKED = -np.inf  # the score of a candidate that a system left out: it is on no curve
PRECISION_AT = (100, 200, 300, 400, 500)
MEAN_PRECISION = f"mean_p_at_{PRECISION_AT[0]}_to_{PRECISION_AT[-1]}"


@dataclass(frozen=True)
class Curve:
    """Holds a precision-recall curve, from the highest score down. Equal scores form one point."""

    ranks: np.ndarray  # candidates at or above each point
    hits: np.ndarray  # facts among them
    facts: int  # all the facts, scored or not

    @classmethod
    def of(cls, scores: np.ndarray, correct: np.ndarray, facts: int) -> "Curve":
        """Return the curve of these candidates. `facts` counts all the facts, including any that were not scored."""
        ranked = scores != UNRANKED
        scores, correct = scores[ranked], correct[ranked]
        thresholds, counts = np.unique(scores, return_counts=True)
        hits = np.bincount(np.searchsorted(thresholds, scores[correct]), minlength=len(thresholds))
        return cls(counts[::-1].cumsum(), hits[::-1].cumsum(), facts)

    @property
    def precision(self) -> np.ndarray:
        return self.hits / self.ranks

    @property
    def recall(self) -> np.ndarray:
        return self.hits / self.facts

    def auc(self) -> float:
        """Return the trapezoid area under the curve, which starts at recall 0 with the first point's precision."""
        precision = np.concatenate([self.precision[:1], self.precision])
        return float(np.diff(self.recall, prepend=0) @ (precision[:-1] + precision[1:]) / 2)

    def precision_at(self, n: int) -> float | None:
        """Return the precision of the top n, or None with fewer candidates. Facts tied at rank n count pro rata."""
        if n > self.ranks.max(initial=0):
            return None
        return float(np.interp(n, np.concatenate([[0], self.ranks]), np.concatenate([[0], self.hits])) / n)

    def max_f1(self) -> float:
        return float((2 * self.hits / (self.ranks + self.facts)).max(initial=0))

    def corners(self) -> np.ndarray:
        """Return the indices of the points that give the curve its shape. Between them, only precision falls."""
        rises = np.flatnonzero(np.diff(self.hits, prepend=0))
        return np.unique(np.concatenate([[0, len(self.hits) - 1], rises, rises - 1]).clip(min=0))


def hits_at(k: int, scores: np.ndarray, column: int) -> np.ndarray:
    """Return 1 for each row that has this column among its top k, and else 0. A tie at rank k counts pro rata."""
    own = scores[:, [column]]
    share = (k - (scores > own).sum(axis=1)) / (scores == own).sum(axis=1)
    return np.where(own[:, 0] == UNRANKED, 0, share.clip(0, 1))


def pair_rows(pairs: pa.Table, table: pa.Table) -> np.ndarray:
    """Return the index in `pairs` of each row's pair, or -1."""
    heads, tails = pc.unique(pairs["head_id"]), pc.unique(pairs["tail_id"])

    def keys(rows: pa.Table) -> pa.ChunkedArray:
        head = pc.index_in(rows["head_id"], heads).cast(pa.int64())
        return pc.add(pc.multiply(head, len(tails)), pc.index_in(rows["tail_id"], tails))

    return _indices(keys(table), keys(pairs))


def relation_columns(relations: Sequence[str], table: pa.Table) -> np.ndarray:
    """Return the index in `relations` of each row's relation, or -1."""
    return _indices(table["relation"], pa.array(relations, pa.string()))


def _indices(values: pa.ChunkedArray, among: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return pc.index_in(values, among).fill_null(-1).to_numpy().astype(np.int64)


def correct_candidates(pairs: pa.Table, relations: Sequence[str], facts: pa.Table) -> np.ndarray:
    """Return which candidates are facts, as (pairs, relations)."""
    rows, columns = pair_rows(pairs, facts), relation_columns(relations, facts)
    scored = (rows >= 0) & (columns >= 0)
    correct = np.zeros((len(pairs), len(relations)), bool)
    correct[rows[scored], columns[scored]] = True
    return correct


def facts_of(bags: pa.Table) -> pa.Table:
    """Return the bags' labels as a table of facts."""
    labels = bags["relations"].combine_chunks()
    pairs = bags.select(PAIR).take(pc.list_parent_indices(labels))
    return pairs.append_column("relation", labels.flatten())
