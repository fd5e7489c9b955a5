"""Keep a sample of validation's pairs with a new name, from which a sentence model estimates what the KB lacks."""

from pathlib import Path

import polars as pl

from dsre.tasks.data.mentions import unpacked, without_repeats
from dsre_model.schema import PAIR, SPAN_COLUMNS, TYPE_COLUMNS

UNKNOWN = "unknown.parquet"
MOST_UNKNOWN = 30_000  # mentions, of the pairs with the lowest draws


class UnknownSample:
    """Gathers the unknown mentions whose draws are within validation's range."""

    def __init__(self, lowest_draw: float, share: float) -> None:
        self.is_wanted = pl.col("is_unknown") & pl.col("draw").is_between(lowest_draw, lowest_draw + share, "left")
        self.parts: list[pl.DataFrame] = []

    def add(self, mentions: pl.DataFrame) -> None:
        if len(wanted := mentions.filter(self.is_wanted)):
            self.parts = [
                without_repeats(pl.concat([*self.parts, wanted])).sort("draw", maintain_order=True).head(MOST_UNKNOWN)
            ]

    def save(self, folder: Path) -> None:
        """Write the sample, if it has any mention."""
        for sample in self.parts:
            unpacked(sample).select(*PAIR, "tokens", *SPAN_COLUMNS, *TYPE_COLUMNS, "draw").write_parquet(
                folder / UNKNOWN
            )
