"""Label mentions with the KB's facts, and tell the pairs that are not facts from those that the KB cannot judge."""

from dataclasses import dataclass

import polars as pl

from dsre.storage.readers.drops import Drops
from dsre.tasks.data.relation_types import SIDES, RelationTypes, with_kb_type
from dsre.tasks.text.values import is_value_type
from dsre_model.schema import DATE, PAIR, TYPE_COLUMNS

_TYPED_PAIR = [*PAIR, *TYPE_COLUMNS]


@dataclass(frozen=True)
class Labeller:
    """Labels mentions with `facts`. What becomes of an unlabelled pair depends only on `seeds`, which are train's."""

    facts: pl.DataFrame
    seeds: pl.DataFrame
    entities: pl.DataFrame  # the id and type of those that the KB names
    types: RelationTypes

    def labelled(self, mentions: pl.DataFrame, drops: Drops) -> pl.DataFrame:
        """Return the mentions with their `relations`, which are null for a pair with no fact, and with `is_unknown`.

        A pair with a name that the KB lacks is unknown, unless for each relation that its types allow, the KB has
        another tail for its head (a local closed world; Dong et al. 2014).
        """
        labels = self.facts.join(mentions, PAIR, how="semi").group_by(PAIR).agg(relations=pl.col("relation").sort())
        mentions = mentions.join(labels, PAIR, how="left")
        pairs = mentions.filter(pl.col("relations").is_null()).select(_TYPED_PAIR).unique()
        new = self._with_a_new_name(pairs)
        possible = self.types.possible(new, self.types.signatures)
        for reason, left_out in (
            ("mentions of a new name whose types suit no relation", new.join(possible, on=PAIR, how="anti")),
            ("mentions of a date that the KB gives more or less exactly", self._inexact_dates(pairs)),
        ):
            kept = mentions.join(left_out, on=PAIR, how="anti") if len(left_out) else mentions
            drops.count(reason, len(mentions) - len(kept))
            mentions = kept
        unknown = possible.join(self.seeds, on=["head_id", "relation"], how="anti").select(PAIR).unique()
        flagged = mentions.join(unknown.with_columns(is_unknown=True), on=PAIR, how="left")
        return flagged.with_columns(pl.col("is_unknown").fill_null(False))

    def _with_a_new_name(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """Return the pairs with an entity that the KB lacks, with the KB's type for the other."""
        names = pairs.filter(~is_value_type("tail_type"))["tail_id"]
        new = pl.concat([pairs["head_id"], names]).unique().to_frame("id").join(self.entities, on="id", how="anti")
        found = pairs.filter(pl.any_horizontal(pl.col(PAIR).is_in(new["id"].implode())))
        for side in SIDES:
            found = with_kb_type(found, self.entities, side)
        return found

    def _inexact_dates(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """Return the pairs that are neither right nor wrong, as 1961 is not for a head with 1961-08-04."""
        dated = pairs.filter(tail_type=DATE).join(self.seeds.select("head_id", other="tail_id"), on="head_id")
        return dated.filter(is_inexact_date())


def is_inexact_date() -> pl.Expr:
    """Tell whether `tail_id` and `other` are one date, of which one gives more."""
    tail, other = pl.col("tail_id"), pl.col("other")
    is_date = tail.str.contains(r"^\d{4}(-\d\d){0,2}$")
    return is_date & (tail.str.starts_with(other + "-") | other.str.starts_with(tail + "-"))
