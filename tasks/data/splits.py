"""Assign pairs to train, val and test. A pair and its reverse always go together."""

from hashlib import blake2b

import polars as pl

from dsre_model.schema import PAIR


def pair_draws(pairs: pl.DataFrame) -> pl.Series:
    """Return each row's draw: a hash of its unordered pair, as a number in [0, 1) that no release changes."""
    key = pl.concat_str(pl.lit("split"), pl.min_horizontal(PAIR), pl.max_horizontal(PAIR), separator="\0")
    keys = pairs.select(key=key.cast(pl.Binary))
    distinct = keys.unique()
    hashes = [int.from_bytes(blake2b(each, digest_size=6).digest()) for each in distinct["key"].to_list()]
    drawn = distinct.with_columns(draw=pl.Series(hashes, dtype=pl.Float64) / 2**48)
    return keys.join(drawn, on="key", how="left", maintain_order="left")["draw"]


def split_of(draws: pl.Expr, test_share: float, val_share: float) -> pl.Expr:
    """Return each draw's split. The lowest draws go to test, the next to val, and the rest to train."""
    held_out = pl.when(draws < test_share).then(pl.lit("test")).when(draws < test_share + val_share).then(pl.lit("val"))
    return held_out.otherwise(pl.lit("train"))


def is_in_train(held_out_share: float) -> pl.Expr:
    """Tell which rows' pairs go to train. Whatever is learnt from the KB is learnt from their facts alone."""
    draws = pl.struct(PAIR).map_batches(lambda pairs: pair_draws(pairs.struct.unnest()), pl.Float64)
    return draws >= held_out_share


def both_ways(pairs: pl.DataFrame) -> pl.DataFrame:
    """Return the pairs followed by their reverses."""
    return pl.concat([pairs.select(PAIR), pairs.select(head_id="tail_id", tail_id="head_id")])


def without_pairs(table: pl.DataFrame, pairs: pl.DataFrame) -> pl.DataFrame:
    """Return the rows whose pair is not among `pairs`, in either direction."""
    return table.join(both_ways(pairs), on=PAIR, how="anti", maintain_order="left")
