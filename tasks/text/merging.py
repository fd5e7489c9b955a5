"""Merge the new names of a whole corpus where that is safe, and give each entity its fullest spelling."""

import polars as pl

from dsre.tasks.data.splits import pair_draws
from dsre.tasks.text.name_forms import is_person, name_key, without_middle_initials
from dsre.tasks.text.spans_table import rows_of, with_spans
from dsre_model.schema import NEW

_ABBREVIATION = r"^[\p{Lu}\d&]{3,10}$"  # two letters stand for too many things


def spellings_in(documents: pl.DataFrame) -> pl.DataFrame:
    """Return each `document`'s entities, with a row for each way in which they are `written` there."""
    spans = rows_of(documents, "spans").rename({"row": "document"})
    # Slicing a long text by characters takes polars as long as the text, for each span.
    texts, places = documents["text"].to_list(), spans.select("document", "start", "end").iter_rows()
    written = pl.Series([texts[number][start:end] for number, start, end in places], dtype=pl.String)
    return spans.select("document", "id", "name", "type", written=written).unique(maintain_order=True)


def merges_of(spellings: pl.DataFrame) -> pl.DataFrame:
    """Return the `merged_id` and `merged_name` of each new entity's `id` and `type`, from `spellings_in`."""
    new = spellings.filter(pl.col("id").str.starts_with(NEW))
    names = new.group_by("id", "type").agg(pl.col("name").unique(), uses=pl.len()).sort("id", "type")
    ids = pl.col("id").replace(_same_entities(new))
    # One word may be a person here and a town there. The commonest type keeps the id.
    usual = pl.col("type").sort_by(pl.col("type").is_null(), -pl.col("uses").cast(pl.Int64), "type").first().over("id")
    is_other = ~ids.str.contains(" ", literal=True) & (pl.col("type") != usual).fill_null(False)
    names = names.with_columns(merged_id=pl.when(is_other).then(pl.format("{} ({})", ids, "type")).otherwise(ids))
    spelt = names.select("merged_id", "name").explode("name").sort(-pl.col("name").str.len_chars().cast(int), "name")
    fullest = spelt.unique("merged_id", keep="first").rename({"name": "merged_name"})
    return names.select("id", "type", "merged_id").join(fullest, on="merged_id", maintain_order="left")


def _same_entities(new: pl.DataFrame) -> dict[str, str]:
    """Map an id to another one that must be the same entity: "Mira A. Voss" to "Mira Voss", and "KM" to its long form.

    Either holds only if the corpus has no rival, such as a "Mira B. Voss".
    """
    people = {entity_id for entity_id, kind in new.select("id", "type").unique().iter_rows() if is_person(kind)}
    plain = {entity_id: without_middle_initials(entity_id) for entity_id in people}
    pairs = [(entity_id, short) for entity_id, short in plain.items() if short != entity_id and short in people]
    initialled = pl.DataFrame(pairs, {"id": pl.String, "same": pl.String}, orient="row").unique("same", keep="none")
    defined = new.filter(pl.col("written").str.contains(_ABBREVIATION)).select("written", same="id").unique()
    defined = defined.select(
        "same", id=pl.Series([NEW + name_key(each) for each in defined["written"]], dtype=pl.String)
    )
    abbreviated = defined.filter(pl.col("id") != pl.col("same")).unique("id", keep="none").select("id", "same")
    return dict(pl.concat([initialled, abbreviated]).iter_rows())


def renamed(table: pl.DataFrame, merges: pl.DataFrame, prefix: str = "") -> pl.DataFrame:
    """Apply the merges to the table's columns `id` and `name`, after this prefix."""
    own = merges.rename({"id": f"{prefix}id", "type": f"{prefix}type"})
    joined = table.join(own, on=[f"{prefix}id", f"{prefix}type"], how="left", nulls_equal=True, maintain_order="left")
    merged = (pl.coalesce(f"merged_{name}", prefix + name).alias(prefix + name) for name in ("id", "name"))
    return joined.with_columns(merged).select(table.columns)


def renamed_mentions(mentions: pl.DataFrame, merges: pl.DataFrame) -> pl.DataFrame:
    """Apply the merges to both ends of the mentions, and drop those that now pair an entity with itself."""
    mentions = renamed(renamed(mentions, merges, "head_"), merges, "tail_").filter(
        pl.col("head_id") != pl.col("tail_id")
    )
    return mentions.with_columns(pair_draws(mentions))


def renamed_documents(documents: pl.DataFrame, merges: pl.DataFrame) -> pl.DataFrame:
    """Apply the merges to the documents' spans."""
    return with_spans(documents, renamed(rows_of(documents, "spans"), merges))
