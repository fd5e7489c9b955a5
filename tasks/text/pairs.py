"""Turn the entity spans of sentences into pairs of entities."""

import numpy as np
import polars as pl

from dsre_model.features.lists import concatenated_ranges

_SIDE = ("entity", "start", "end", "char_start", "char_end")


def closest_pairs(spans: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each sentence and ordered pair, with the two spans that `spans.closest` would choose.

    The later span's entity never stands between the closest two, so only such pairs of spans are compared.
    """
    numbered = spans.with_row_index("at").with_columns(pl.col("at").cast(pl.Int64))
    since = pl.col("at").shift().over("sentence", "entity") + 1
    at, since = numbered.select("at", since=since.fill_null(pl.col("at").first().over("sentence"))).to_numpy().T
    sides = [spans[concatenated_ranges(since, at - since)], spans[np.repeat(at, at - since)]]
    earlier, later = (
        side.select(pl.col(_SIDE).name.prefix(f"{name}_")) for side, name in zip(sides, ("head", "tail"), strict=True)
    )
    entity_columns = ("head_entity", "tail_entity")
    forward = (
        earlier.hstack(later)
        .with_columns(
            sides[0]["sentence"], low=pl.min_horizontal(entity_columns), high=pl.max_horizontal(entity_columns)
        )
        .filter(pl.col("head_end") <= pl.col("tail_start"))  # a user's spans may overlap
        .sort("sentence", pl.col("tail_start") - pl.col("head_end"), "head_start")
        .unique(["sentence", "low", "high"], keep="first", maintain_order=True)
        .drop("low", "high")
    )
    swapped = {f"{a}_{name}": f"{b}_{name}" for a, b in (("head", "tail"), ("tail", "head")) for name in _SIDE}
    return pl.concat([forward, forward.rename(swapped).select(forward.columns)]).sort("sentence", maintain_order=True)
