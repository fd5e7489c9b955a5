"""Filter the distant labels with a model, and write the ones that remain as OpenNRE's JSON Lines."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from dsre.storage.workspace import write_json
from dsre.tasks.data.mention_batches import read_batches
from dsre.tasks.extraction.evidence import Bags, kept_model
from dsre.tasks.stage import stage
from dsre_model.errors import DsreError
from dsre_model.model import Model
from dsre_model.schema import FACTS, NA, PAIR, REJECT, VERDICTS, read_table

_CLEAR_QUANTILE = 0.9  # a relation's clear sentences are those at this quantile of confidence


@stage()
def annotate(
    output: Path,
    *,
    mentions: Path,
    model: Path,
    splits: Sequence[str],
    min_confidence: float | None,
    verdicts: Path | None = None,
) -> None:
    """Write the distant labels that the model finds supported by their own sentence.

    By default a label stays if its confidence is at least half that of the relation's clear sentences. A fixed
    threshold would drop whole relations, since confidence is low wherever the KB is thin. `verdicts` is a file of
    read_verdicts, whose rejected facts label no sentence.
    """
    loaded = kept_model(model)
    labels = [_labels(loaded, rows) for rows in _mentions_in(mentions, splits, "annotate: scoring")]
    if not labels:
        raise DsreError(f"There is no sentence in {' or '.join(splits)}.\n`dsre check` shows the size of each split.")
    by_relation = pl.concat(labels).group_by("relation").agg(clear=pl.col("confidence").quantile(_CLEAR_QUANTILE))
    threshold = pl.when(pl.col("relation") == NA).then(0.5).otherwise(min_confidence or pl.col("clear") / 2)
    thresholds = by_relation.select("relation", threshold=pl.lit(0.0) if min_confidence == 0 else threshold)
    judged = pl.DataFrame(read_table(verdicts) if verdicts else VERDICTS.empty_table())
    counts, rejected = [], judged.filter(verdict=REJECT).select(FACTS.names).to_struct()
    with (output / "labels.jsonl").open("wb") as file:
        for rows, own in zip(_mentions_in(mentions, splits, "annotate: writing"), labels, strict=True):
            own = own.join(thresholds, on="relation", maintain_order="left")
            facts = rows.select(PAIR)[own["mention"]].with_columns(own["relation"]).select(FACTS.names).to_struct()
            is_supported = (pl.col("confidence") >= pl.col("threshold")).fill_null(True)
            own = own.with_columns(kept=is_supported & ~facts.is_in(rejected.implode()))
            counts.append(own.group_by("relation").agg(pl.col("kept").sum(), labelled=pl.len()))
            kept = own.filter("kept")
            _opennre_rows(rows[kept["mention"]]).hstack(kept.select("relation", "confidence")).write_ndjson(file)
    totals = pl.concat(counts).group_by("relation").sum().sort("relation")
    write_json(output / "report.json", totals.rows_by_key("relation", named=True, unique=True))


def _mentions_in(mentions: Path, splits: Sequence[str], title: str) -> Iterator[pl.DataFrame]:
    """Yield the mentions of these splits in batches, numbered within each batch. An unknown pair has no label."""
    for batch in read_batches(mentions, title=title):
        if len(rows := pl.DataFrame(batch).filter(pl.col("split").is_in(splits), pl.col("relations").is_not_null())):
            yield rows.with_row_index("mention")


def _labels(model: Model, mentions: pl.DataFrame) -> pl.DataFrame:
    """Return each label's confidence from its sentence alone. NA's is 1 minus that of the likeliest relation."""
    confidences = model.confidences(model.learner.score_sentences(Bags(model, mentions, ["mention"]).table))
    confidences = np.column_stack([confidences, 1 - confidences.max(axis=1), np.full(len(mentions), np.nan)])
    labels = mentions.select("mention", relation="relations").explode("relation", empty_as_null=True).fill_null(NA)
    names = [*model.relations, NA]
    columns = labels["relation"].replace_strict(names, range(len(names)), default=-1)  # an unknown label is kept
    return labels.with_columns(confidence=pl.Series(confidences[labels["mention"], columns]).round(4).fill_nan(None))


def _opennre_rows(mentions: pl.DataFrame) -> pl.DataFrame:
    def entity(side: str) -> pl.Expr:
        fields = (pl.col(f"{side}_{name}").alias(name) for name in ("id", "name", "type"))
        return pl.struct(*fields, pos=pl.concat_list(f"{side}_start", f"{side}_end"))

    return mentions.select(token="tokens", h=entity("head"), t=entity("tail"), split="split", document_id="document_id")
