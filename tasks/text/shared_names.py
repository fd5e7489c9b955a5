"""Settle which of the KB's entities a shared name means, from its type and from the other names in its document."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from dsre.tasks.text.name_forms import is_person

_NAMED_WEIGHT = 1000  # an entity that the document also names in a way of its own beats any number of neighbours


def settled(
    hits: pl.DataFrame,
    documents: np.ndarray,
    types: Mapping[tuple[int, int], str | None],
    candidates: pl.DataFrame,
) -> pl.DataFrame:
    """Return the hits with an entity in place of each shared name that the evidence decides.

    `documents` has each hit's document, and `types` what NER takes each span for. `candidates` lists each shared
    name's entities, as `Gazetteer.candidates` does.
    """
    numbered = hits.with_row_index("hit").with_columns(document=documents)
    shared = numbered.filter(pl.col("entity") < 0).rename({"entity": "shared"})
    if shared.is_empty():
        return hits
    options = shared.join(candidates, on="shared")
    if types:
        guesses = (types.get(span) for span in options.select("start", "end").iter_rows())
        options = options.with_columns(fit=pl.Series(map(_fit, options["type"], guesses), dtype=pl.Int8))
        options = options.filter(pl.col("fit") == pl.col("fit").max().over("hit"))

    # "York" inside "New York" names nothing.
    outermost = numbered.sort("start", -pl.col("end")).filter(
        pl.col("end") > pl.col("end").cum_max().shift(fill_value=0)
    )
    named = outermost.select("document", witness="entity").unique()
    witnesses = options.select("document", "entity", witness=pl.concat_list("entity", "neighbours")).unique()
    weight = pl.when(pl.col("witness") == pl.col("entity")).then(_NAMED_WEIGHT).otherwise(1)
    support = witnesses.explode("witness").join(named, on=["document", "witness"], how="semi")
    options = options.join(
        support.group_by("document", "entity").agg(support=weight.sum()), on=["document", "entity"], how="left"
    )
    best = options.filter(pl.col("support").fill_null(0) == pl.col("support").fill_null(0).max().over("hit"))
    best = best.unique("hit", keep="none")
    return hits.with_columns(hits["entity"].clone().scatter(best["hit"], best["entity"]))


def _fit(kb_type: str | None, guess: str | None) -> int:
    """Rate how well a KB's type suits NER's. The two may have different names, but both tell people from the rest."""
    if kb_type is None or guess is None:
        return 0
    return (kb_type.lower() == guess.lower()) + (1 if is_person(kb_type) == is_person(guess) else -1)
