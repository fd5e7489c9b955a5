"""Build the gazetteer. It is all that find_mentions knows of the KB, so new facts alone need no new search."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from dsre.storage.workspace import read_json
from dsre.tasks.stage import stage
from dsre.tasks.text.names import name_table, write_names
from dsre_model.errors import DsreError
from dsre_model.schema import read_table


@stage()
def build_gazetteer(output: Path, *, kb: Path, never_match: Sequence[str], best_known: bool) -> None:
    """List the entities' names and aliases to look for in the corpus. `kb` is the output of read_kb."""
    if not read_json(kb / "report.json")["read"]["kb_facts_usable"]:
        head = read_table(kb / "facts.parquet", ["head_id"])["head_id"][0].as_py()
        raise DsreError(
            f"No fact of the KB has two entities with names: its first head is {head!r}.\n"
            "Its heads and tails must be ids from the table of entities, and differ."
        )
    write_names(name_table(pl.DataFrame(read_table(kb / "entities.parquet")), never_match, best_known), output)
