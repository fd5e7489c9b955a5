"""Label the pairs of passages, from a KB or from labelled files, for a model that reads whole documents."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
import polars as pl
import pyarrow as pa

from dsre.tasks.data.labels import is_inexact_date
from dsre.tasks.data.splits import pair_draws
from dsre.tasks.review.learning import Verdicts
from dsre.tasks.text.spans_table import rows_of
from dsre_model.document.labelled import MOST_OF_A_GROUP, VERDICT_WEIGHT, Labelled
from dsre_model.document.passages import Passages
from dsre_model.evaluation.metrics import correct_candidates, facts_of, pair_rows
from dsre_model.model import Model
from dsre_model.schema import FACTS, PAIR, read_table
from dsre_model.settings import DocumentSettings

if TYPE_CHECKING:
    from dsre_model.document.learner import DocumentLearner

_VALIDATED = 300_000  # pieces


def labelled_by_kb(
    chosen: Path, model: Model, val: tuple[float, float], left_out: float, verdicts: Verdicts
) -> tuple[Labelled, Labelled]:
    """Return the passages to train on and those to validate on, from an output of choose_documents.

    The pairs whose draw is in the range `val` validate, and those below `left_out` count for nothing. Neither kind is
    in the loss. An unlabelled candidate weighs less there, unless the KB has another tail for its head. A verdict
    weighs more, and one that calibrates is not in the loss either.
    """
    documents = pl.read_parquet(chosen / "documents.parquet", glob=False)
    passages, spans, relations = model.passages(documents.to_arrow()), rows_of(documents, "spans"), model.relations
    pairs = pl.DataFrame(passages.pairs).with_row_index("pair")
    column = pl.col("relation").replace_strict(relations, range(len(relations)), return_dtype=pl.Int64)
    listed = pl.DataFrame(read_table(chosen / "facts.parquet"))
    facts = verdicts.applied_to(listed).with_columns(column=column)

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

    # An accepted fact says nothing of its head's other tails, since a person judges one fact at a time.
    of_kb = facts.filter(split(facts)[0]).join(listed, on=FACTS.names, how="semi")
    others = pairs.join(of_kb.rename({"tail_id": "other"}), on="head_id")
    labels, has_other_tail = grid(pairs.join(facts, on=PAIR)), grid(others)
    counts = labels | (roles("head_id", "heads") & roles("tail_id", "tails") & ~grid(others.filter(is_inexact_date())))
    is_new = pairs.select(pl.any_horizontal(pl.col(PAIR).is_in(spans.filter("is_new")["id"].implode()))).to_numpy()
    trains, validates = (each[:, None] for each in split(pairs))

    is_sure, calibrates = (
        correct_candidates(passages.pairs, relations, each.to_arrow())
        for each in (verdicts.training, verdicts.calibrating)
    )
    train = _training(
        passages, labels, has_other_tail, (counts | is_sure) & trains & ~calibrates, model.learner.settings
    )
    train.weights[is_sure] = VERDICT_WEIGHT
    return train, _validation(
        Labelled(passages, labels, validates & counts, is_unknown=is_new & ~labels & ~has_other_tail)
    )


def labelled_by_bags(documents: Path, model: Model, bags: tuple[pa.Table, pa.Table]) -> tuple[Labelled, Labelled]:
    """Return the passages to train on and those to validate on, with the pairs and labels of train's and val's bags."""
    passages, relations = model.passages(read_table(documents)), model.relations
    labels, val_labels = (correct_candidates(passages.pairs, relations, facts_of(each)) for each in bags)
    trains, validates = (np.broadcast_to(pair_rows(each, passages.pairs)[:, None] >= 0, labels.shape) for each in bags)
    heads = passages.pairs["head_id"].combine_chunks().dictionary_encode().indices.to_numpy()
    has_tail, (rows, columns) = np.zeros((heads.max(initial=0) + 1, len(relations)), bool), labels.nonzero()
    has_tail[heads[rows], columns] = True
    train = _training(passages, labels, has_tail[heads], trains, model.learner.settings)
    return train, _validation(Labelled(passages, val_labels, validates))


def _training(
    passages: Passages, labels: np.ndarray, has_other_tail: np.ndarray, counts: np.ndarray, settings: DocumentSettings
) -> Labelled:
    """Weigh the candidates that count, and leave out the groups of passages that have none."""
    weights = np.where(labels | has_other_tail, np.float32(1), np.float32(settings.unknown_weight)) * counts
    is_used = counts.sum(axis=1) > 0
    groups = [group for group in _groups(passages) if any(is_used[passages.numbers[at]].any() for at in group)]
    return Labelled(passages, labels & counts, weights, groups)


def _groups(passages: Passages) -> list[list[int]]:
    """Return a group for each document that fits in one, and for each passage of a longer document."""
    own = np.split(np.arange(len(passages.documents)), np.flatnonzero(np.diff(passages.documents)) + 1)
    return [
        group for each in own for group in ([each.tolist()] if len(each) <= MOST_OF_A_GROUP else each[:, None].tolist())
    ]


def _validation(val: Labelled) -> Labelled:
    """Return a random sample of the passages that have a pair which validates."""
    passages, rows, size = val.passages, [], 0
    for at in np.random.default_rng(0).permutation(len(passages.passages)):
        if size < _VALIDATED and val.weights[passages.numbers[at]].any():
            rows.append(at)
            size += len(passages.passages[at].ids)
    kept, numbers = [passages.passages[at] for at in rows], [passages.numbers[at] for at in rows]
    is_seen = np.isin(np.arange(len(val.labels)), np.concatenate([[-1], *numbers]))[:, None]
    sample = replace(passages, passages=kept, numbers=numbers, documents=passages.documents[rows])
    return replace(val, passages=sample, weights=val.weights & is_seen)


def scores_of(model: Model, passages: Passages, pairs: pa.Table) -> tuple[pa.Table, np.ndarray]:
    """Return those of the pairs that a sample of the passages has, and the model's scores of them."""
    is_wanted = pair_rows(pairs, passages.pairs)[:, None] >= 0
    sample = _validation(Labelled(passages, is_wanted, is_wanted))
    scores = cast("DocumentLearner", model.learner).score_pairs(sample.passages, model.symmetric_columns)
    return passages.pairs.filter(sample.weights[:, 0]), scores[sample.weights[:, 0]]


def judged_pairs(val: Labelled, relations: list[str]) -> pl.DataFrame:
    """Return the pairs that the KB can judge, each with the `relations` that are its facts."""
    rows = np.flatnonzero((val.weights & ~cast(np.ndarray, val.is_unknown)).any(axis=1))
    facts = [[relations[column] for column in np.flatnonzero(own)] for own in val.labels[rows]]
    return pl.DataFrame(val.passages.pairs)[rows].with_columns(relations=pl.Series(facts, dtype=pl.List(pl.String)))
