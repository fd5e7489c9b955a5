"""Build a table of mentions and write it out with its report. Both align and ingest do so."""

import datetime
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from dsre.storage.readers.drops import Drops
from dsre.storage.workspace import write_json
from dsre.tasks.data.report import SplitCounts, write_report
from dsre.tasks.data.splits import both_ways, without_pairs
from dsre_model.schema import FACTS, MENTIONS, PAIR, SPAN_COLUMNS, SPLITS, table_writer, write_table

NO_FACTS = pl.DataFrame(FACTS.empty_table())
_IDENTITY = ["split", *PAIR, "tokens", *SPAN_COLUMNS]
# Until they are written out, a mention's tokens are one string, which is many times cheaper to move and to sort.
_SEPARATOR = "\x1f"  # white space to Python, so no tokenizer leaves it in a token
_ROWS_AT_ONCE = 10_000


class Mention(NamedTuple):
    """A mention is one sentence with the spans of a pair's head and tail, in tokens and in characters."""

    head_id: str
    tail_id: str
    tokens: str  # packed
    head_start: int
    head_end: int
    tail_start: int
    tail_end: int
    text: str
    head_char_start: int
    head_char_end: int
    tail_char_start: int
    tail_char_end: int
    head_name: str
    tail_name: str
    head_type: str | None
    tail_type: str | None
    relations: Sequence[str] = ()
    split: str | None = None
    document_id: str | None = None
    date: datetime.date | None = None
    text_start: int | None = None


def _fields(*names: str) -> list[pa.Field]:
    return [pa.field(name, pa.string()) if name == "tokens" else MENTIONS.field(name) for name in names]


_OF_SENTENCE = ("text", "tokens", "document_id", "date", "text_start")
_OF_PAIR = [name for name in MENTIONS.names if name.startswith(("head_", "tail_"))]
UNLABELLED = pa.struct([*_fields(*_OF_PAIR), ("draw", pa.float64())])
# find_mentions writes a row for each sentence, so that its text is stored once for all its mentions.
SENTENCES = pa.schema([*_fields(*_OF_SENTENCE), ("mentions", pa.list_(UNLABELLED))], MENTIONS.metadata)
PAIR_HASH = pl.struct(PAIR).hash().alias("pair")


def unnested(sentences: pl.DataFrame) -> pl.DataFrame:
    """Turn a row for each sentence into a row for each mention."""
    return sentences.explode("mentions").unnest("mentions")


def bag_digests(sentences: pl.DataFrame) -> pl.DataFrame:
    """Return each mention's pair hash and `digest`. The sum of a pair's digests tells whether its bag has changed."""
    mentions = sentences.select("mentions", sentence=pl.struct(_OF_SENTENCE).hash()).explode("mentions").drop_nulls()
    digest = pl.struct("mentions", "sentence").hash() // 2**28  # so that no sum overflows
    return mentions.with_columns(digest=digest).unnest("mentions").select(PAIR_HASH, "digest")


def unpacked(mentions: pl.DataFrame) -> pl.DataFrame:
    """Return the mentions with their packed tokens as lists again."""
    return mentions.with_columns(pl.col("tokens").str.split(_SEPARATOR))


def without_repeats(mentions: pl.DataFrame, by: list[str] = PAIR) -> pl.DataFrame:
    """Sort unlabelled mentions into bags by these columns. Of repeats, keep the one that `merge_repeats` would."""
    distinct = in_order(mentions.with_columns(split=0)).unique(
        list({*_IDENTITY, *by}), keep="first", maintain_order=True
    )
    return distinct.drop("split") if by == PAIR else distinct.drop("split").sort(by, maintain_order=True)


def pack_column(tokens: pl.Expr) -> pl.Expr:
    """Join each list of tokens into one string."""
    return tokens.list.join(_SEPARATOR)


def pack(tokens: list[str], text: str) -> str:
    """Join the tokens into one string. A token can hold the separator only if `text` does, so only that is searched."""
    return _SEPARATOR.join([token.replace(_SEPARATOR, " ") for token in tokens] if _SEPARATOR in text else tokens)


def mention_tables(mentions: Iterable[Mention]) -> Iterator[pl.DataFrame]:
    """Yield the mentions as tables, so that few are Python objects at once."""
    schema, mentions = pa.schema(_fields(*Mention._fields)), iter(mentions)
    while rows := list(islice(mentions, _ROWS_AT_ONCE)):
        yield pl.DataFrame(pa.table(list(zip(*rows, strict=True)), schema=schema))


def in_order(mentions: pl.DataFrame) -> pl.DataFrame:
    """Sort the mentions into an order that doesn't depend on the input's."""
    rest = ["date", "document_id", "text_start", "text", "head_name", "tail_name", "head_type", "tail_type"]
    return mentions.sort(*_IDENTITY, *rest, nulls_last=True, maintain_order=True)


def merge_repeats(mentions: pl.DataFrame, drops: Drops) -> pl.DataFrame:
    """Return one mention for each sentence and pair, with the labels of all its repeats."""
    numbered = in_order(mentions).with_columns(
        is_first=pl.any_horizontal(pl.col(_IDENTITY).ne_missing(pl.col(_IDENTITY).shift()))
    )
    numbered = numbered.with_columns(mention=pl.col("is_first").cum_sum())
    stated = numbered.select("mention", "relations").explode("relations").drop_nulls().unique()
    labels = stated.sort("relations").group_by("mention").agg("relations")
    firsts = numbered.filter("is_first").drop("relations", "is_first")
    places: Iterable[str] = numbered["place"].filter(~numbered["is_first"]) if "place" in mentions.columns else []
    reason = "mentions that repeat a sentence and pair (merged, with their labels)"
    drops.count(reason, len(mentions) - len(firsts), places)
    merged = firsts.join(labels, on="mention", how="left", maintain_order="left")
    return merged.drop("mention").with_columns(pl.col("relations").fill_null([]))


def in_split(mentions: pl.DataFrame, *splits: str) -> pl.DataFrame:
    return mentions.filter(pl.col("split").is_in(splits))


def stated_facts(mentions: pl.DataFrame) -> pl.DataFrame:
    """Return the distinct facts that the mentions are labelled with."""
    facts = mentions.select(*PAIR, relation="relations").explode("relation").drop_nulls()
    return facts.select(FACTS.names).unique().sort(FACTS.names)


def write_mentions(
    output: Path,
    chunks: Iterable[pl.DataFrame],
    kb: pl.DataFrame,
    report: dict[str, Any],
    drops: Drops,
    listed_relations: Iterable[str] = (),
    unseen_test_facts: pl.DataFrame = NO_FACTS,
) -> None:
    """Write the mentions, the test facts, the KB without the held-out pairs, the relations and the report.

    No pair may be in two chunks. Models learn the listed relations and train's, so that test has no say in them.
    """
    split_counts, stated = SplitCounts(), {"train": [NO_FACTS], "val": [NO_FACTS], "test": [unseen_test_facts]}
    held_out, kb_pairs = [unseen_test_facts.select(PAIR)], both_ways(kb)
    with table_writer(MENTIONS, output / "mentions.parquet") as write:
        for chunk in chunks:
            for rows in chunk.iter_slices(_ROWS_AT_ONCE):
                table = rows.to_arrow()
                tokens = pc.split_pattern(table["tokens"].cast(pa.string()), _SEPARATOR)
                write(table.drop_columns("tokens").append_column("tokens", tokens))
            split_counts.add(chunk)
            held_out.append(kb_pairs.join(in_split(chunk, "val", "test"), on=PAIR, how="semi"))
            for split in SPLITS:
                stated[split].append(stated_facts(in_split(chunk, split)))
    facts = {split: pl.concat(parts).unique().sort(FACTS.names) for split, parts in stated.items()}
    relations = sorted({*listed_relations, *facts["train"]["relation"]})
    write_table(facts["test"].to_arrow(), FACTS, output / "test_facts.parquet")
    write_table(without_pairs(kb, pl.concat(held_out)).to_arrow(), FACTS, output / "kb.parquet")
    write_json(output / "relations.json", relations)
    write_report(output, report, split_counts, facts, relations, drops)
