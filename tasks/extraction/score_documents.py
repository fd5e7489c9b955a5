"""Score a corpus's documents a shard at a time, and pool each fact's passages over all the shards."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from dsre.storage.workspace import read_json, write_json
from dsre.tasks.data.relation_types import RelationTypes
from dsre.tasks.data.shards import tables_in
from dsre.tasks.extraction.evidence import kept_model
from dsre.tasks.extraction.passage_facts import STATEMENTS, pooled, statements
from dsre.tasks.stage import stage
from dsre.tasks.text.names import read_entity_types
from dsre.tasks.text.tally import Tally
from dsre_model.description import Description
from dsre_model.progress import current_work
from dsre_model.schema import PAIR


@stage()
def score_documents(
    output: Path,
    *,
    documents: Path,
    model: Path,
    names: Path,
    types: RelationTypes,
    min_confidence: float,
    ner: Sequence[str],
) -> None:
    """Write the facts that each passage of one shard's documents states with this confidence."""
    entities, found = read_entity_types(names), [pl.DataFrame(schema=STATEMENTS)]
    count, pairs = pq.read_metadata(documents).num_row_groups, 0
    for number, table in enumerate(tables_in(documents.parent, documents.stem), 1):
        label = f"{current_work()}, part {number} of {count}"
        stated, scored = statements(kept_model(model), table, types, entities, min_confidence, ner, label)
        found, pairs = [*found, stated], pairs + scored
    pl.concat(found).write_parquet(output / "statements.parquet")
    write_json(output / "report.json", {"pairs": pairs})


def pairs_in(scored: Iterable[Path]) -> int:
    """Return how many pairs these outputs of score_documents scored. A pair counts once for each batch that has it."""
    return sum(read_json(folder / "report.json")["pairs"] for folder in scored)


@stage()
def pool_statements(
    output: Path, *, scored: Mapping[str, Path], read: Mapping[str, Path], description: Path, evidence: int
) -> None:
    """Give each fact the score of its best passage. `read` has the folders that count the corpus's documents."""
    model, tally = Description.load(description.parent), Tally.load(read.values())
    found = pl.read_parquet([folder / "statements.parquet" for folder in scored.values()], glob=False)
    pooled(model.relations, model.calibration, found, evidence, PAIR).write_parquet(output / "candidates.parquet")
    counts = {"documents": tally.read["documents"], "mentions": tally.read["mentions_found"]}
    write_json(output / "report.json", {"counts": counts | {"pairs": pairs_in(scored.values())}})
