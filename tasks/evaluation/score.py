"""Evaluate another system's predictions in the same way as dsre's own."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from dsre.storage.readers.drops import Drops
from dsre.storage.readers.files import malformed
from dsre.storage.readers.labels import is_na
from dsre.storage.readers.predictions import CANDIDATE, read_predictions
from dsre.storage.workspace import read_json, write_json
from dsre.tasks.evaluation.held_out import HeldOut
from dsre.tasks.stage import stage
from dsre_model.errors import DsreError
from dsre_model.evaluation.metrics import UNRANKED, pair_rows, relation_columns
from dsre_model.progress import log
from dsre_model.schema import PREDICTIONS, read_table, write_table

# Rounding to single precision would tie scores that the system told apart, such as probabilities near 1.
_EXACT_PREDICTIONS = PREDICTIONS.set(PREDICTIONS.get_field_index("score"), pa.field("score", pa.float64()))
_EXAMPLES = 5


@stage("score")
def score_predictions(
    output: Path,
    *,
    predictions: Path,
    encoding: str,
    test_bags: Path,
    test_facts: Path,
    relations: Path,
    train_mentions: Mapping[str, int],
) -> None:
    """Measure how well another system's predictions rank the held-out facts.

    The candidates are the test pairs with every relation of train or test. Those without a row stay unranked.
    """
    bags, facts = read_table(test_bags), read_table(test_facts)
    names = sorted({*read_json(relations), *facts["relation"].to_pylist()})
    read = read_predictions(predictions, encoding)
    table = read.select(CANDIDATE).to_arrow().cast(pa.schema(dict.fromkeys(CANDIDATE, pa.string())))
    kept, drops = _candidates(read.with_columns(row=pair_rows(bags, table), column=relation_columns(names, table)))
    if kept.is_empty():
        causes = "; ".join(f"{count:,} {why}, as at {drops.examples[why][0]}" for why, count in drops.counts.items())
        candidate = bags["head_id"][0].as_py(), bags["tail_id"][0].as_py(), names[0]
        raise DsreError(
            f"No row of {predictions} scores a test pair for a relation: {causes}.\n"
            f"Use the ids and relation names of the test data, as in {candidate}."
        )
    _refuse_conflicts(predictions, kept)
    distinct = kept.unique(["row", "column"]).sort("row", "column")
    drops.count("rows repeat another", len(kept) - len(distinct))

    scores = np.full((len(bags), len(names)), UNRANKED)
    scores[distinct["row"].to_numpy(), distinct["column"].to_numpy()] = distinct["score"].to_numpy()
    write_table(distinct.select(PREDICTIONS.names).to_arrow(), _EXACT_PREDICTIONS, output / "predictions.parquet")
    HeldOut(bags, facts, names, train_mentions).write_metrics(scores, {}, output)
    unranked_facts = len(pl.DataFrame(facts).join(distinct, on=CANDIDATE, how="anti"))
    counts = {"rows": len(read), "ranked": len(distinct), "candidates": scores.size, "unranked_facts": unranked_facts}
    write_json(output / "report.json", counts | {"dropped": drops.saved()})
    for why, count in drops.counts.items():
        example = "".join(f", as at {example}" for example in drops.examples[why][:1])
        log.warning("score: left out, because %s %s%s", f"{count:,}", why, example)
    if unranked_facts:
        log.warning("score: %s of the %s test facts have no score", f"{unranked_facts:,}", f"{len(facts):,}")


def _candidates(rows: pl.DataFrame) -> tuple[pl.DataFrame, Drops]:
    """Return the rows that score a candidate, and the counts of those that don't."""
    spellings_of_na = list(filter(is_na, rows["relation"].unique()))
    reasons = {
        "rows are for NA": pl.col("relation").is_in(spellings_of_na),
        "rows have an unknown relation": pl.col("column") < 0,
        "rows have a pair that is not in test": pl.col("row") < 0,
    }
    drops = Drops()
    for reason, applies in reasons.items():
        dropped, rows = rows.filter(applies), rows.filter(~applies)
        examples = dropped.head(_EXAMPLES).select("place", *CANDIDATE).rows()
        drops.count(reason, len(dropped), (f"{place} {tuple(candidate)}" for place, *candidate in examples))
    return rows, drops


def _refuse_conflicts(path: Path, rows: pl.DataFrame) -> None:
    firsts = pl.col("score", "place").first().over("row", "column").name.prefix("first_")
    conflicts = rows.with_columns(firsts).filter(pl.col("score") != pl.col("first_score"))
    if len(conflicts):
        row = conflicts.row(0, named=True)
        candidate = tuple(row[name] for name in CANDIDATE)
        cause = f"{candidate} scores {row['score']}, and at {row['first_place']} it scores {row['first_score']}."
        remedy = "Give one score for each pair and relation: of scores for single sentences, take the highest."
        raise malformed(path, row["place"], cause, remedy)
