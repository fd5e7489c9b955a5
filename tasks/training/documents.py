"""Label the pairs of a corpus's passages with the KB's facts, for a model that reads whole documents."""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import polars as pl

from dsre.tasks.data.labels import is_inexact_date
from dsre.tasks.data.splits import pair_draws
from dsre.tasks.text.spans_table import rows_of
from dsre_model.document.labelled import MOST_OF_A_GROUP, Labelled
from dsre_model.document.passages import Passages, of_documents
from dsre_model.schema import PAIR, read_table
from dsre_model.settings import DocumentSettings

_VALIDATED = 300_000  # pieces


def labelled_documents(
    chosen: Path,
    tokenizer: Any,
    relations: list[str],
    val: tuple[float, float],
    left_out: float,
    settings: DocumentSettings,
) -> tuple[Labelled, Labelled]:
    """Return the passages to train on and those to validate on, from an output of choose_documents.

    The pairs whose draw is in the range `val` validate, and those below `left_out` count for nothing. Neither kind is
    in the loss. An unlabelled candidate weighs less there, unless the KB has another tail for its head.
    """
    documents = pl.read_parquet(chosen / "documents.parquet", glob=False)
    passages, spans = of_documents(tokenizer, documents.to_arrow()), rows_of(documents, "spans")
    pairs = pl.DataFrame(passages.pairs).with_row_index("pair")
    facts = pl.DataFrame(read_table(chosen / "facts.parquet"))
    facts = facts.with_columns(column=pl.col("relation").replace_strict(relations, range(len(relations))))

    def split(table: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        draws = pair_draws(table).to_numpy()
        validates = (val[0] <= draws) & (draws < val[1])
        return (draws >= left_out) & ~validates, validates

    def grid(rows: pl.DataFrame) -> np.ndarray:
        found = np.zeros((len(pairs), len(relations)), bool)
        found[tuple(rows.select("pair", "column").to_numpy().astype(np.int64).T)] = True
        return found

    def roles(end: str, role: str) -> np.ndarray:
        numbered = spans.select("id", column=role).with_columns(entity=pl.col("id").rank("dense") - 1)
        allowed = np.zeros((numbered["id"].n_unique(), len(relations)), bool)
        allowed[tuple(numbered.explode("column").drop_nulls().select("entity", "column").to_numpy().T.astype(int))] = (
            True
        )
        return allowed[pairs.join(numbered.unique("id"), left_on=end, right_on="id", maintain_order="left")["entity"]]

    others = pairs.join(facts.filter(split(facts)[0]).rename({"tail_id": "other"}), on="head_id")
    labels, has_other_tail = grid(pairs.join(facts, on=PAIR)), grid(others)
    counts = labels | (roles("head_id", "heads") & roles("tail_id", "tails") & ~grid(others.filter(is_inexact_date())))
    is_new = pairs.select(pl.any_horizontal(pl.col(PAIR).is_in(spans.filter("is_new")["id"].implode()))).to_numpy()
    trains, validates = (each[:, None] for each in split(pairs))

    weights = np.where(labels | has_other_tail, np.float32(1), np.float32(settings.unknown_weight)) * (counts & trains)
    train = Labelled(passages, labels & trains, weights, _groups(passages))
    return train, _validation(
        Labelled(passages, labels, validates & counts, is_unknown=is_new & ~labels & ~has_other_tail)
    )


def _groups(passages: Passages) -> list[list[int]]:
    """Return a group for each document that fits in one, and for each passage of a longer document."""
    own = np.split(np.arange(len(passages.documents)), np.flatnonzero(np.diff(passages.documents)) + 1)
    return [
        group for each in own for group in ([each.tolist()] if len(each) <= MOST_OF_A_GROUP else each[:, None].tolist())
    ]


def _validation(val: Labelled) -> Labelled:
    """Return a random sample of the passages, each with only the pairs that validate."""
    passages, kept, numbers, rows, size = val.passages, [], [], [], 0
    for at in np.random.default_rng(0).permutation(len(passages.passages)):
        passage, own = passages.passages[at], passages.numbers[at]
        if size < _VALIDATED and (wanted := val.weights[own].any(axis=1)).any():
            ends = {tuple(sorted(pair)) for pair in passage.pairs[wanted].tolist()}
            wanted = np.array([tuple(sorted(pair)) in ends for pair in passage.pairs.tolist()])  # with their reverses
            kept.append(passage._replace(pairs=passage.pairs[wanted]))
            numbers.append(own[wanted])
            rows.append(at)
            size += len(passage.ids)
    is_seen = np.isin(np.arange(len(val.labels)), np.concatenate([[-1], *numbers]))[:, None]
    sample = replace(passages, passages=kept, numbers=numbers, documents=passages.documents[rows])
    return replace(val, passages=sample, weights=val.weights & is_seen)


def judged_pairs(val: Labelled, relations: list[str]) -> pl.DataFrame:
    """Return the pairs that the KB can judge, each with the `relations` that are its facts."""
    rows = np.flatnonzero((val.weights & ~cast(np.ndarray, val.is_unknown)).any(axis=1))
    facts = [[relations[column] for column in np.flatnonzero(own)] for own in val.labels[rows]]
    return pl.DataFrame(val.passages.pairs)[rows].with_columns(relations=pl.Series(facts, dtype=pl.List(pl.String)))
