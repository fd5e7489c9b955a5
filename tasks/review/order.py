"""Choose which facts a person should judge next, and estimate the precision from those that were drawn at random."""

from dataclasses import dataclass
from itertools import chain, cycle, islice
from typing import Any

import numpy as np
import polars as pl

from dsre_model.evaluation.calibration import wilson_interval

UNSEEN, ACCEPTED, REJECTED, SKIPPED = range(4)  # a fact's state
THRESHOLDS = (0.1, 0.3, 0.5, 0.7, 0.9)
# Every other fact is drawn from those that reach one of these, in turn. The default threshold is drawn from most.
_DRAWN_FROM = (0.5, 0.3, 0.5, 0.7, 0.5, 0.1)


@dataclass(frozen=True)
class Estimate:
    """Holds the precision of a set of facts as its random sample shows it, with the 95% interval."""

    facts: int
    judged: int
    precision: float | None
    low: float
    high: float


class Order:
    """Alternates the facts that the model is least sure of with a random sample. Facts are given by their rows.

    The sample is one shuffle of all the facts. For any relation and threshold, the facts that have been seen from its
    start without a gap are a simple random sample, so a verdict needs no record of why its fact was shown.
    """

    def __init__(self, facts: pl.DataFrame, seed: int) -> None:
        self.confidences, self.relations = facts["confidence"].to_numpy(), facts["relation"]
        self.shuffled = np.random.default_rng(seed).permutation(len(facts))
        # Each relation takes its turn, or the commonest would get nearly all the verdicts.
        distance = (pl.col("confidence") - 0.5).abs()
        turns = facts.select(turn=distance.rank("ordinal").over("relation"), distance=distance)
        self.least_sure = np.lexsort((turns["distance"], turns["turn"]))
        is_new = ~facts["in_kb"].to_numpy()[self.shuffled]
        groups: dict[Any, np.ndarray] = {None: self.shuffled[is_new]}
        ordered = pl.DataFrame({"row": groups[None], "relation": self.relations.gather(groups[None])})
        groups |= {
            name: own["row"].to_numpy()
            for (name,), own in sorted(ordered.partition_by("relation", as_dict=True).items())
        }
        self.samples = {
            name: [rows[self.confidences[rows] >= each] for each in THRESHOLDS] for name, rows in groups.items()
        }

    def next_facts(self, is_wanted: np.ndarray, seen: int, count: int) -> list[int]:
        """Return the next of the wanted facts, for a person who has seen so many."""
        least_sure, drawn = (rows[is_wanted[rows]] for rows in (self.least_sure, self.shuffled))
        unsure = iter(least_sure[: 2 * count].tolist())
        samples = {
            each: iter(drawn[self.confidences[drawn] >= each][: 2 * count].tolist()) for each in set(_DRAWN_FROM)
        }
        sources = [source for each in _DRAWN_FROM for source in (unsure, samples[each])]
        chosen: list[int] = []
        for source in islice(cycle(sources), start := seen % len(sources), start + min(count, len(drawn))):
            chosen.append(next(row for row in chain(source, unsure) if row not in chosen))
        return chosen

    def estimates(self, states: np.ndarray) -> dict[str | None, list[Estimate]]:
        """Return the precision of the facts that the KB lacks, at each of THRESHOLDS. None stands for all relations."""
        most = np.count_nonzero(states) + 1
        return {name: [_estimate(states[rows[:most]], len(rows)) for rows in own] for name, own in self.samples.items()}


def _estimate(shuffled: np.ndarray, facts: int) -> Estimate:
    sample = shuffled[: np.append(shuffled, UNSEEN).argmin()]
    right, judged = int((sample == ACCEPTED).sum()), int((sample != SKIPPED).sum())
    if not judged:
        return Estimate(facts, 0, None, 0, 1)
    low, high = (right / judged,) * 2 if judged == facts else map(float, wilson_interval(right, judged))
    return Estimate(facts, judged, right / judged, low, high)
