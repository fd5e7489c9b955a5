"""Divide verdicts into those that a model trains on and those that calibrate it, and put them in the form it reads."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from dsre.tasks.data.relation_types import SIDES
from dsre.tasks.data.splits import pair_draws
from dsre.tasks.review.verdicts import NO_VERDICTS, once_each
from dsre.tasks.text.language import Tokeniser
from dsre.tasks.text.spans import tokenise_around
from dsre_model.evaluation.metrics import facts_of, pair_rows, relation_columns
from dsre_model.evaluation.verdicts import FEWEST_VERDICTS, Judged, with_verdicts
from dsre_model.model import Model
from dsre_model.schema import ACCEPT, BAGS, DOCUMENTS, FACTS, PAIR, REJECT, SPAN_COLUMNS, read_table, write_table

REJECTED = "rejected.parquet"  # in a model's folder
CALIBRATING_SHARE = 0.25  # of the verdicts


@dataclass(frozen=True)
class Verdicts:
    """Holds the verdicts on a model's relations. A pair's draw decides its part, so no more verdicts can move it."""

    every: pl.DataFrame
    training: pl.DataFrame
    calibrating: pl.DataFrame

    @classmethod
    def load(cls, path: Path | None, model: Model, val: tuple[float, float], may_see_test: bool) -> "Verdicts":
        """Read a file of read_verdicts. Those that calibrate have the `val` range of draws, and more beside it.

        A model that may see test takes the rest from test's range, where its earlier training did not reach either.
        Any other takes it from train's, and has no use for a verdict on a test pair.
        """
        every = pl.DataFrame(read_table(path)) if path else NO_VERDICTS
        own = every.filter(pl.col("relation").is_in(model.relations))
        draws, share = pair_draws(own), max(CALIBRATING_SHARE, val[1] - val[0])
        low, high = (val[1] - share, val[1]) if may_see_test else (val[0], val[0] + share)
        calibrates = (draws >= low) & (draws < high)
        return cls(every, own.filter(~calibrates & ((draws >= low) | may_see_test)), own.filter(calibrates))

    def applied_to(self, facts: pl.DataFrame) -> pl.DataFrame:
        """Return the facts with those that training's verdicts accept, and without those that they reject."""
        accepted = self.training.filter(verdict=ACCEPT).select(FACTS.names)
        return pl.concat([facts.join(self.training, on=FACTS.names, how="anti", maintain_order="left"), accepted])

    def calibrate(self, model: Model, pairs: pa.Table, scores: np.ndarray) -> None:
        """Calibrate the model, given its scores of those of the calibrating pairs that it could read."""
        own = once_each(self.calibrating, model.symmetric)
        own = own.filter(pair_rows(pairs, own.to_arrow()) >= 0)
        rows, columns = pair_rows(pairs, own.to_arrow()), relation_columns(model.relations, own.to_arrow())
        if model.validated and model.calibration and len(own) >= FEWEST_VERDICTS:
            # Any accepted fact shows that the model can be right about its relation, which lifts that one's ceiling.
            accepted = once_each(pl.concat([self.training, self.calibrating]), model.symmetric).filter(verdict=ACCEPT)
            counts = zip(model.relations, model.calibration.relation_facts or (), strict=True)
            facts = [count + int((accepted["relation"] == name).sum()) for name, count in counts]
            verdicts = Judged(scores[rows, columns], (own["verdict"] == ACCEPT).to_numpy())
            model.calibration = with_verdicts(model.validated, verdicts, facts)

    def save_rejected(self, folder: Path) -> None:
        """Write the rejected facts into a model's folder, so that they stay out wherever it is served."""
        if len(rejected := self.every.filter(verdict=REJECT)):
            write_table(rejected.to_arrow(), FACTS, folder / REJECTED)


def bags_with(verdicts: Verdicts, model: Model, bags: tuple[pa.Table, ...], language: str) -> tuple[pa.Table, pa.Table]:
    """Return train's bags as the verdicts label them, and the bags of the calibrating pairs, which train then lacks.

    `bags` are train's and val's. A pair that is in neither, as one that was thinned away, gets a bag of its evidence.
    """
    judged = pl.concat([verdicts.training, verdicts.calibrating])
    lacking = judged.filter(pair_rows(pa.concat_tables(bags), judged.to_arrow()) < 0)
    every = pa.concat_tables([*bags, _bags_of_evidence(lacking, model, language)])
    is_val = pair_rows(bags[1], every) >= 0
    calibrates = pair_rows(verdicts.calibrating.to_arrow(), every) >= 0
    train = every.filter(~is_val & ~calibrates)
    facts = verdicts.applied_to(pl.DataFrame(facts_of(train)).select(FACTS.names))
    labels = facts.sort("relation").group_by(PAIR).agg("relation")
    labelled = pl.DataFrame(train.select(PAIR)).join(labels, on=PAIR, how="left", maintain_order="left")
    train = train.drop_columns("relations").append_column("relations", labelled["relation"].fill_null([]).to_arrow())
    return train.select(BAGS.names).cast(BAGS), every.filter(calibrates)


def _bags_of_evidence(verdicts: pl.DataFrame, model: Model, language: str) -> pa.Table:
    sentences = verdicts.explode("evidence").unnest("evidence").drop_nulls(["head_char_start", "tail_char_start"])
    tokenise, rows = Tokeniser(language).word_by_word, []
    for row in sentences.unique([*PAIR, "text"], keep="first", maintain_order=True).iter_rows(named=True):
        spans = ((row[f"{side}_char_start"], row[f"{side}_char_end"]) for side in SIDES)
        tokens, head, tail = tokenise_around(row["text"], next(spans), next(spans), tokenise)
        if head[0] < head[1] and tail[0] < tail[1]:
            rows.append(row | {"tokens": tokens} | dict(zip(SPAN_COLUMNS, (*head, *tail), strict=True)))
    return model.featuriser.bags(pa.Table.from_pylist(rows)) if rows else BAGS.empty_table()


def documents_of_evidence(verdicts: pl.DataFrame) -> pl.DataFrame:
    """Return each verdict's evidence as a document, in which only its head and its tail are spans."""
    documents = []
    for verdict in verdicts.filter(pl.col("evidence").list.len() > 0).iter_rows(named=True):
        text, starts, spans = "", [], []
        for sentence in verdict["evidence"]:
            for side in (side for side in SIDES if sentence[f"{side}_char_start"] is not None):
                place = {end: len(text) + sentence[f"{side}_char_{end}"] for end in ("start", "end")}
                spans.append(place | {name: verdict[f"{side}_{name}"] for name in ("id", "name", "type")})
            starts.append(len(text))
            text += f"{sentence['text']} "
        spans.sort(key=lambda span: span["start"])
        documents.append({"text": text, "text_start": 0, "sentence_starts": starts, "spans": spans})
    return pl.DataFrame(pa.Table.from_pylist(documents, DOCUMENTS)).unique(keep="first", maintain_order=True)
