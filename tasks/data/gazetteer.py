"""Build the gazetteer. It is all that find_mentions knows of the KB, so new facts seldom need a new search."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from dsre.storage.workspace import read_json
from dsre.tasks.data.kb_values import VALUES, find_values
from dsre.tasks.data.splits import both_ways, is_in_train
from dsre.tasks.stage import stage
from dsre.tasks.text.names import name_table, with_neighbours, write_names
from dsre.tasks.text.values import ValueReader
from dsre_model.errors import DsreError
from dsre_model.schema import read_table


@stage()
def build_gazetteer(
    output: Path,
    *,
    kb: Path,
    never_match: Sequence[str],
    best_known: bool,
    language: str,
    date_format: str | None,
    value_relations: Mapping[str, str],
    held_out_share: float,
) -> None:
    """List the entities' names and aliases to look for in the corpus, and the tails that are values.

    `kb` is the output of read_kb. `value_relations` has the type of value that the config gives a relation's tails.
    The facts of held-out pairs settle no shared name.
    """
    facts, entities = (pl.DataFrame(read_table(kb / f"{name}.parquet")) for name in ("facts", "entities"))
    if not read_json(kb / "report.json")["read"]["kb_facts_usable"]:
        raise DsreError(
            f"No fact of the KB has two entities with names: its first head is {facts['head_id'][0]!r}.\n"
            "Its heads and tails must be ids from the table of entities, and differ."
        )
    is_seed = is_in_train(held_out_share)
    values = find_values(facts, entities, value_relations, ValueReader(language, date_format), is_seed)
    values.write_parquet(output / VALUES)
    typed = entities.join(values, on="id", how="left", suffix="_of_value", maintain_order="left")
    entities = typed.with_columns(id=pl.coalesce("value_id", "id"), type=pl.coalesce("type_of_value", "type"))
    names = name_table(entities.select(typed.columns[:-2]), never_match, best_known)
    shared = names.filter(pl.col("folded").is_duplicated())["id"].implode()
    pairs = both_ways(facts).filter(pl.col("head_id").is_in(shared)).filter(is_seed)
    write_names(with_neighbours(names, pairs), output)


def value_types(gazetteer: Path) -> list[str]:
    """Return the types of value that the KB has, from an output of build_gazetteer."""
    return pl.read_parquet(gazetteer / VALUES, glob=False)["type"].unique().sort().to_list()
