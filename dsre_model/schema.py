"""Define the tables that pass between stages, and the format version that everything stored carries."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from dsre_model.errors import DsreError

FORMAT_VERSION = 4  # each version only adds to the earlier ones, whose tables are read as they are
NA = "NA"
SPLITS = ("train", "val", "test")
PAIR = ["head_id", "tail_id"]
SPAN_COLUMNS = ("head_start", "head_end", "tail_start", "tail_end")
TYPE_COLUMNS = ("head_type", "tail_type")
DATE, NUMBER = VALUE_TYPES = ("date", "number")  # a value is only ever a tail
NEW = "new:"  # starts the id of an entity that is known only by its name
ACCEPT, REJECT, SKIP = "accept", "reject", "skip"  # what a person may say of a fact

_VERSION_KEY = b"dsre.format_version"


class Name(NamedTuple):
    """A name is a half-open span of a text's characters, with its entity's type if that is known."""

    start: int
    end: int
    type: str | None


def _versioned(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(columns, metadata={_VERSION_KEY: str(FORMAT_VERSION)})


MENTIONS = _versioned(
    head_id=pa.string(),
    tail_id=pa.string(),
    relations=pa.list_(pa.string()),  # empty for NA, and null if the KB lacks a name and so cannot tell
    tokens=pa.list_(pa.string()),
    head_start=pa.int32(),  # spans are half-open, over tokens
    head_end=pa.int32(),
    tail_start=pa.int32(),
    tail_end=pa.int32(),
    split=pa.string(),
    head_name=pa.string(),
    tail_name=pa.string(),
    head_type=pa.string(),
    tail_type=pa.string(),
    document_id=pa.string(),
    date=pa.date32(),
    text=pa.string(),  # the sentence as it was written
    text_start=pa.int64(),  # where it starts in its document
    head_char_start=pa.int32(),  # half-open, over the characters of `text`
    head_char_end=pa.int32(),
    tail_char_start=pa.int32(),
    tail_char_end=pa.int32(),
)

# A row for each document, or each section of a long one. Offsets are into `text`, in characters.
SPAN = pa.struct({"start": pa.int32(), "end": pa.int32(), "id": pa.string(), "name": pa.string(), "type": pa.string()})
DOCUMENTS = _versioned(
    document_id=pa.string(),
    date=pa.date32(),
    title=pa.string(),
    text=pa.string(),
    text_start=pa.int64(),  # where the section starts in its document
    sentence_starts=pa.list_(pa.int32()),
    spans=pa.list_(SPAN),
)

FACTS = _versioned(head_id=pa.string(), relation=pa.string(), tail_id=pa.string())

ENTITIES = _versioned(
    id=pa.string(),
    name=pa.string(),
    aliases=pa.list_(pa.string()),
    type=pa.string(),
    facts=pa.int32(),  # how many it is the head or tail of
)

# One row a pair. The nested lists run over its mentions, then over their tokens or segments.
BAGS = _versioned(
    head_id=pa.string(),
    tail_id=pa.string(),
    relations=pa.list_(pa.string()),
    head_type=pa.string(),
    tail_type=pa.string(),
    token_ids=pa.list_(pa.list_(pa.int32())),
    marks=pa.list_(pa.list_(pa.int8())),  # the bits of features.words: CAPITAL, DIGIT and IN_BOTH_NAMES
    head_distances=pa.list_(pa.list_(pa.int8())),
    tail_distances=pa.list_(pa.list_(pa.int8())),
    segment_starts=pa.list_(pa.list_(pa.int32())),
    segment_ends=pa.list_(pa.list_(pa.int32())),
)

PREDICTIONS = _versioned(head_id=pa.string(), tail_id=pa.string(), relation=pa.string(), score=pa.float32())

_OF_EVIDENCE = ["document_id", "date", "text", "text_start", *(name for name in MENTIONS.names if "_char_" in name)]
EVIDENCE = pa.struct([*map(MENTIONS.field, _OF_EVIDENCE), ("weight", pa.float32())])
EXTRACTED = _versioned(
    head_id=pa.string(),
    head_name=pa.string(),
    relation=pa.string(),
    tail_id=pa.string(),
    tail_name=pa.string(),
    confidence=pa.float32(),
    score=pa.float32(),
    in_kb=pa.bool_(),
    sentences=pa.int32(),  # in the pair's bag
    evidence=pa.list_(EVIDENCE),
    head_type=pa.string(),
    tail_type=pa.string(),
)

_OF_VERDICTS = [name for name in EXTRACTED.names if name not in ("confidence", "score", "in_kb", "sentences")]
VERDICTS = _versioned(**{name: EXTRACTED.field(name).type for name in _OF_VERDICTS}, verdict=pa.string())


def check_format_version(found: object, source: Path) -> None:
    """Raise an error unless this dsre can read the format version found in `source`."""
    if str(found) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise DsreError(
            f"{source} has format version {found}, and this dsre reads versions 1 to {FORMAT_VERSION}.\n"
            "If a newer dsre wrote it, upgrade."
        )


@contextmanager
def table_writer(schema: pa.Schema, path: Path) -> Iterator[Callable[[pa.Table], None]]:
    """Yield a function that appends a table to a Parquet file with this schema."""
    # On sentences, dictionaries and statistics take a third of the time and save no space.
    options = {"use_dictionary": False, "write_statistics": False} if "text" in schema.names else {}
    with pq.ParquetWriter(path, schema, compression="zstd", **options) as writer:
        yield lambda table: writer.write_table(table.select(schema.names).cast(schema))


def write_table(table: pa.Table, schema: pa.Schema, path: Path) -> None:
    """Write the schema's columns of a table to a Parquet file."""
    with table_writer(schema, path) as write:
        write(table)


def read_table(path: Path, columns: list[str] | None = None) -> pa.Table:
    """Read a Parquet file that dsre wrote, after checking its format version."""
    with pq.ParquetFile(path) as file:
        check_format_version((file.schema_arrow.metadata or {}).get(_VERSION_KEY, b"none").decode(), path)
        return file.read(columns)
