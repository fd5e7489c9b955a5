"""Correct each pair's logits for the better pairs in its passage, by weights that are fitted on validation.

The network scores each pair alone. But a text may state only one birthplace for a head, or only a few facts in all, and
how far that holds depends on the data.
"""

import numpy as np

from dsre_model.document.passages import Passage

RIVALS = 3  # kinds: all the pairs of the passage, those with the same head, and those with the same tail
_FEWEST_FACTS = 20
_BEST_FOR_EACH_FACT = 20  # candidates that are fitted on, since the others' order changes no output
_WEIGHT_SPREAD, _OFFSET_SPREAD = 0.3, 0.5  # of the normal priors, in validation's log odds


def gaps_to_rivals(logits: np.ndarray, passage: Passage) -> np.ndarray:
    """Return how far each of a passage's logits is below the best rival of each kind, as (pairs, relations, RIVALS)."""
    rivals, gaps = logits, []
    if passage.suits is not None:  # the others' logits were never trained
        suits = np.pad(passage.suits, [(0, 0), (0, logits.shape[1] - passage.suits.shape[1])])
        rivals = np.where(suits, logits, -np.inf)
    for groups in (np.zeros(len(logits), int), *passage.pairs.T):
        best = np.full((groups.max() + 1, logits.shape[1]), -np.inf, logits.dtype)
        np.maximum.at(best, groups, rivals)
        gaps.append((best[groups] - logits).clip(min=0))
    return np.stack(gaps, axis=-1)


def fit_corrections(
    logits: np.ndarray, gaps: np.ndarray, columns: np.ndarray, correct: np.ndarray, relations: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weight of each kind of gap and an offset for each relation, from a row for each candidate.

    A corrected logit is `logits - gaps @ weights + offsets[columns]`. This is a logistic regression on those terms.
    """
    if (facts := int(correct.sum())) < _FEWEST_FACTS or correct.all():
        return np.zeros(RIVALS), np.zeros(relations)
    from scipy.optimize import minimize
    from scipy.special import expit

    best = np.argsort(-logits, kind="stable")[: _BEST_FOR_EACH_FACT * facts]
    terms = np.column_stack([np.ones(len(best)), logits[best], -gaps[best]])
    columns, correct, shared = columns[best], correct[best], terms.shape[1]
    precisions = np.concatenate([[0, 0.1], np.full(RIVALS, _WEIGHT_SPREAD**-2), np.full(relations, _OFFSET_SPREAD**-2)])

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        odds = terms @ values[:shared] + values[shared:][columns]
        errors = expit(odds) - correct
        gradient = np.concatenate([errors @ terms, np.bincount(columns, errors, relations)])
        return np.logaddexp(0, odds).sum() - odds @ correct + precisions @ values**2 / 2, gradient + precisions * values

    bounds = [(None, None), (0.2, None), *[(0, None)] * RIVALS, *[(None, None)] * relations]
    _, slope, *values = minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds).x
    weights, offsets = np.split(np.array(values) / slope, [RIVALS])
    return weights, offsets
