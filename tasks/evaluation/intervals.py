"""Estimate how far the metrics could move with other seeds and other test pairs."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsre.storage.workspace import write_json
from dsre.tasks.stage import stage
from dsre_model.errors import DsreError
from dsre_model.evaluation.bootstrap import LEVEL, Figures, Ranking, band, over_seeds, pair_weights, summary
from dsre_model.evaluation.metrics import correct_candidates, pair_rows, relation_columns
from dsre_model.progress import Progress
from dsre_model.schema import PAIR, read_table

_BLOCKS_FOR_BANDS = 5  # blocks of resamples; a plotted band needs fewer than an interval


@stage("intervals")
def bootstrap_intervals(
    output: Path,
    *,
    predictions: Mapping[str, Mapping[str, Path]],
    test_bags: Path,
    test_facts: Path,
    resamples: int = 1000,
    seed: int = 0,
) -> None:
    """Compute bootstrap confidence intervals for each model's metrics, and for the differences between models.

    `predictions` has, for each model and each of its seeds, the file that evaluate or score_predictions wrote.
    """
    facts = read_table(test_facts)
    pairs = pa.concat_tables([read_table(test_bags, PAIR), facts.select(PAIR)])  # a fact may have no sentence
    pairs = pairs.group_by(PAIR).aggregate([]).sort_by([(name, "ascending") for name in PAIR])
    weights = pair_weights(len(pairs), resamples, seed)
    progress = Progress("intervals", sum(map(len, predictions.values())))

    relations = pc.unique(facts["relation"]).to_pylist()
    is_fact = correct_candidates(pairs, relations, facts)
    facts_of_pair = np.bincount(pair_rows(pairs, facts), minlength=len(pairs))

    def resampled(path: Path) -> tuple[Figures, np.ndarray]:
        table = read_table(path)
        rows, columns = pair_rows(pairs, table), relation_columns(relations, table)
        if (rows < 0).any():
            raise DsreError(
                f"{path} scores pairs that are not in test.\nCompare models that were evaluated on one test set."
            )
        ranking = Ranking.of(table["score"].to_numpy(), is_fact[rows, columns] & (columns >= 0), rows, facts_of_pair)
        progress.advance()
        return ranking.figures(weights), ranking.precisions(weights[:_BLOCKS_FOR_BANDS])

    # Sorted, because the stage's key ignores the order.
    seeds, models, bands = {name: sorted(predictions[name]) for name in sorted(predictions)}, {}, {}
    for name, runs in seeds.items():
        metrics, precisions = zip(*(resampled(predictions[name][run]) for run in runs), strict=True)
        models[name], bands[name] = over_seeds(metrics, seed), band(np.mean(precisions, axis=0))
    design = {"level": LEVEL, "resamples": resamples, "pairs": len(pairs), "seeds": seeds}
    write_json(output / "intervals.json", design | summary(models))
    write_json(output / "bands.json", bands)
