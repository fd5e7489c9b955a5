"""Turn mentions into scored facts with their evidence, in the same way for extraction, serving and the report."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from dsre.storage.workspace import folder_digests
from dsre_model.features.lists import concatenated_ranges, nest, offsets_of
from dsre_model.model import Model
from dsre_model.schema import EVIDENCE, EXTRACTED, PAIR, SPAN_COLUMNS, TYPE_COLUMNS

NO_CANDIDATES = pl.DataFrame(EXTRACTED.empty_table()).drop("in_kb")  # with the columns of `Bags.facts`


class Bags:
    """Groups mentions into bags for a model. Consecutive mentions that agree in the columns `by` form a bag."""

    def __init__(self, model: Model, mentions: pl.DataFrame, by: list[str] = PAIR) -> None:
        self.model, self.mentions = model, mentions
        self.sizes = np.bincount(mentions.select(pl.struct(by).rle_id()).to_series().to_numpy())
        self.starts = offsets_of(self.sizes)[:-1]
        inputs = mentions.select(*PAIR, "tokens", *SPAN_COLUMNS, *TYPE_COLUMNS)
        self.table = model.featuriser.bags(inputs.to_arrow(), self.sizes)

    def confident_facts(self, min_confidence: float, evidence: int) -> pl.DataFrame:
        """Return the candidate facts that reach `min_confidence`, or all of them if the model has no calibration."""
        scores, calibration = self.model.score_bags(self.table), self.model.calibration
        kept = self.model.confidences(scores) >= min_confidence if calibration else np.ones(scores.shape, bool)
        rows, columns = np.nonzero(kept)
        return self.facts(scores, rows, columns, evidence)

    def facts(self, scores: np.ndarray, rows: np.ndarray, columns: np.ndarray, evidence: int) -> pl.DataFrame:
        """Return a fact for bag `rows[i]` and relation `columns[i]`, for each i, with up to `evidence` sentences."""
        chosen, calibration, firsts = scores[rows, columns], self.model.calibration, self.mentions[self.starts[rows]]
        return firsts.select(
            "head_id",
            "head_name",
            pl.Series("relation", self.model.relations).gather(columns),
            "tail_id",
            "tail_name",
            confidence=pl.Series(calibration.confidence(chosen, columns)) if calibration else pl.lit(None, pl.Float32),
            score=pl.Series(chosen),
            sentences=pl.Series(self.sizes[rows], dtype=pl.Int32),
            evidence=pl.Series(self._evidence(rows, columns, evidence)),
            **{name: pl.col(name) for name in TYPE_COLUMNS},
        )

    def _evidence(self, rows: np.ndarray, columns: np.ndarray, most: int) -> pa.Array:
        """Return up to `most` sentences for each fact, by falling attention weight."""
        sizes = self.sizes[rows]
        owners, weights = np.repeat(np.arange(len(rows)), sizes), np.ones(sizes.sum(), np.float32)
        if most and (several := sizes > 1).any():
            bags, indices = np.unique(rows[several], return_inverse=True)
            theirs = concatenated_ranges(offsets_of(self.sizes[bags])[indices], sizes[several])
            attention = self.model.weigh_sentences(self.table.take(bags))
            weights[several[owners]] = attention[theirs, columns[several].repeat(sizes[several])]
        counts = sizes.clip(max=most)
        best = np.lexsort((-weights, owners))[concatenated_ranges(offsets_of(sizes)[:-1], counts)]
        mentions = self.mentions.select(EVIDENCE.names[:-1])[concatenated_ranges(self.starts[rows], sizes)[best]]
        return nest(mentions.with_columns(weight=weights[best]).to_struct().rechunk().to_arrow().cast(EVIDENCE), counts)


def kept_model(folder: Path) -> Model:
    """Load a model, and cache it for this process's next job. The caller must have vouched for any code in it."""
    return _loaded(folder, str(folder_digests(folder)))


@lru_cache(maxsize=1)
def _loaded(folder: Path, digests: str) -> Model:
    return Model.load(folder, trust_code=True)
