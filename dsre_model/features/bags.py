"""Count, sample, reverse and regroup the mentions of bags."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsre_model.features.hashes import entity_hashes, indices_in, mixed
from dsre_model.features.lists import concatenated_ranges, flattened, nest, offsets_of, unnest


def bag_sizes(bags: pa.Table) -> np.ndarray:
    """Return each bag's number of mentions."""
    return pc.list_value_length(bags["token_ids"]).to_numpy().astype(np.int64)


def draw_mentions(bags: pa.Table, most: int, rng: np.random.Generator) -> pa.Table:
    """Sample up to `most` mentions of each bag. With equal generators, a larger sample includes a smaller one."""
    sizes = bag_sizes(bags)
    counts = sizes.clip(max=most)
    shuffled = np.lexsort((rng.random(sizes.sum()), np.repeat(np.arange(len(bags)), sizes)))
    drawn = np.sort(shuffled[concatenated_ranges(offsets_of(sizes)[:-1], counts)])
    return _regrouped(bags, np.arange(len(bags)), drawn, counts)


def single_mention_bags(bags: pa.Table) -> pa.Table:
    """Return a bag of its own for each mention."""
    owners = np.repeat(np.arange(len(bags)), bag_sizes(bags))
    return _regrouped(bags, owners, np.arange(len(owners)), np.ones_like(owners))


def reversed_bags(bags: pa.Table) -> pa.Table:
    """Return the bags with their heads and tails swapped."""
    other = {"head": "tail", "tail": "head"}
    swapped = [other.get(name[:4], name[:4]) + name[4:] for name in bags.column_names]
    return bags.rename_columns(swapped).select(bags.column_names)


def reverse_rows(bags: pa.Table) -> np.ndarray:
    """Return the row of each bag's reverse, which has the same sentences with the head and tail swapped, or -1."""
    sentences, sizes = unnest(bags["token_ids"])
    ids, lengths = unnest(sentences)
    starts = offsets_of(lengths)[offsets_of(sizes)[:-1]]
    words = mixed(ids.to_numpy().astype(np.uint64))
    sides = [
        mixed(hashes ^ np.add.reduceat(mixed(words + flattened(bags[name]).astype(np.uint64)), starts))
        for hashes, name in zip(entity_hashes(bags), ("head_distances", "tail_distances"), strict=True)
    ]
    own, reverse = mixed(sides[0]) ^ sides[1], mixed(sides[1]) ^ sides[0]
    order = own.argsort()
    found = indices_in(own[order], reverse)
    return np.where(found < 0, -1, order[found])


def _regrouped(bags: pa.Table, owners: np.ndarray, mentions: np.ndarray, counts: np.ndarray) -> pa.Table:
    columns = [
        nest(unnest(column)[0].take(mentions), counts)
        if pa.types.is_list(column.type) and name != "relations"
        else column.take(owners)
        for name, column in zip(bags.column_names, bags.columns, strict=True)
    ]
    return pa.table(columns, schema=bags.schema)
