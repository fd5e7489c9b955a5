"""Choose the documents that `dsre-doc` trains and validates on, within a budget however large the corpus is."""

from collections.abc import Mapping
from datetime import date
from pathlib import Path

import polars as pl

from dsre.storage.workspace import read_json, write_json
from dsre.tasks.data.kb_values import kb_facts
from dsre.tasks.data.relation_types import RelationTypes
from dsre.tasks.data.shards import tables_in
from dsre.tasks.data.splits import is_in_train
from dsre.tasks.review.learning import documents_of_evidence
from dsre.tasks.review.verdicts import NO_VERDICTS, once_each
from dsre.tasks.stage import stage
from dsre.tasks.text.names import NAMES, read_entity_types
from dsre.tasks.text.spans_table import rows_of
from dsre_model.schema import DOCUMENTS, FACTS, read_table, write_table

_WITH_A_FACT, _WITHOUT_A_FACT = 6_000_000, 2_000_000  # characters. The default steps read about five million


@stage()
def choose_documents(
    output: Path,
    *,
    shards: Mapping[str, Path],
    kb: Path,
    gazetteer: Path,
    relations: Path,
    relation_types: Path,
    left_out_share: float,
    before: str | None,
    adds_relations: bool = True,
    verdicts: Path | None = None,
) -> None:
    """Write the chosen documents, with the roles that each span may have, the relations, and their entities' facts.

    The pairs whose draw is below `left_out_share` have no say in the choice, and their facts are not written. With
    `before`, only earlier documents count. With `adds_relations`, those that no sentence states join `relations`.
    The documents of the `verdicts` come first, and a verdict on other text brings its evidence as a document.
    """
    types = RelationTypes.load(relation_types.parent)
    facts = types.both_ways(kb_facts(kb, gazetteer)).filter(is_in_train(left_out_share))
    facts = facts.with_columns(rarity=1 / pl.len().over("relation"))
    judged = pl.DataFrame(read_table(verdicts)) if verdicts else NO_VERDICTS
    chosen = pl.DataFrame(DOCUMENTS.empty_table()).with_columns(rank=pl.lit(0.0), has_fact=False)
    for documents in (table for shard in shards.values() for table in tables_in(shard, "documents")):
        documents = documents.filter(
            pl.col("spans").list.len() > 1, pl.col("date") < date.fromisoformat(before) if before else True
        )
        chosen = _within_budget(pl.concat([chosen, _ranked(documents, facts, judged)]))
    names = sorted({*read_json(relations), *(_facts_in(chosen, facts)["relation"] if adds_relations else ())})
    write_json(output / "relations.json", names)
    entities = read_entity_types(gazetteer / NAMES)
    elsewhere = once_each(
        judged.join(_stated_in(chosen, judged), on=FACTS.names, how="anti", maintain_order="left"), types.symmetric
    )
    chosen = pl.concat([chosen.select(DOCUMENTS.names), documents_of_evidence(elsewhere)])
    documents = types.with_roles(chosen, entities, names)
    documents.rechunk().write_parquet(output / "documents.parquet")
    own = facts.filter(pl.col("relation").is_in(names)).join(
        _ids_in(chosen), left_on="head_id", right_on="id", how="semi"
    )
    write_table(own.sort(FACTS.names).to_arrow(), FACTS, output / "facts.parquet")


def _ids_in(documents: pl.DataFrame) -> pl.DataFrame:
    return rows_of(documents, "spans").select("row", "id").unique()


def _facts_in(documents: pl.DataFrame, facts: pl.DataFrame) -> pl.DataFrame:
    """Return each fact with the `row` of each document that has both of its entities."""
    ids = _ids_in(documents)
    return facts.join(ids, left_on="head_id", right_on="id").join(
        ids, left_on=["tail_id", "row"], right_on=["id", "row"]
    )


def _stated_in(documents: pl.DataFrame, verdicts: pl.DataFrame) -> pl.DataFrame:
    """Return each verdict's fact with the `row` of each document that has its entities and its best sentence."""
    sentence = pl.col("evidence").list.first().struct.field("text").fill_null("")
    found = _facts_in(documents, verdicts.select(*FACTS.names, sentence=sentence))
    return found.filter(pl.lit(documents["text"].gather(found["row"])).str.contains(pl.col("sentence"), literal=True))


def _ranked(documents: pl.DataFrame, facts: pl.DataFrame, verdicts: pl.DataFrame) -> pl.DataFrame:
    """Give each document a random `rank`, which tends to be lower if it has a fact of a rare relation."""
    is_judged = pl.col("row").is_in(_stated_in(documents, verdicts)["row"].implode())
    rarest = _facts_in(documents, facts).group_by("row").agg(pl.col("rarity").max())
    numbered = documents.with_row_index("row").join(rarest, on="row", how="left", maintain_order="left")
    rank = pl.col("text").hash() / 2**64 / pl.col("rarity").sqrt().fill_null(1)
    return numbered.select(
        *DOCUMENTS.names, rank=rank * ~is_judged, has_fact=pl.col("rarity").is_not_null() | is_judged
    )


def _within_budget(documents: pl.DataFrame) -> pl.DataFrame:
    ordered = documents.sort("rank", "document_id", "text_start").unique("text", keep="first", maintain_order=True)
    before = pl.col("text").str.len_chars().cast(pl.Int64).cum_sum().shift(fill_value=0).over("has_fact")
    return ordered.filter(before < pl.when("has_fact").then(_WITH_A_FACT).otherwise(_WITHOUT_A_FACT))
