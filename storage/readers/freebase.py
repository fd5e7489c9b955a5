"""Read the Freebase dump's N-Triples. It is far larger than memory, so one pass keeps only what is asked for."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from dsre.storage.readers.drops import Drops
from dsre.storage.readers.files import beginning, decoded, format_suffix, unpacked
from dsre.storage.readers.kb import ENTITY_TABLE, PLACED_FACTS, check_fact_count
from dsre.storage.readers.limits import LONGEST_RECORD, too_long
from dsre.storage.readers.tables import tidy
from dsre_model.errors import DsreError
from dsre_model.progress import Progress

_NAMESPACE = "http://rdf.freebase.com/ns/"
_NAME, _ALIAS, _TYPE = "type.object.name", "common.topic.alias", "type.object.type"
_HOUSEKEEPING = r"^(type|common|freebase|dataworld|kg|pipeline|user)\."
_NODE = rf"<{re.escape(_NAMESPACE)}(?P<{{}}>[^>\s]+)>"
_TRIPLE = (
    rf"^{_NODE.format('subject')}\s*{_NODE.format('predicate')}\s*"
    rf'(?:{_NODE.format("object")}|"(?P<literal>.*)"(?:@(?P<language>[\w-]+)|\^\^<[^>]*>)?|<[^>]*>|[\w.+:-]+)\s*\.$'
)
_ESCAPE = re.compile(
    r"\\(?:u([0-9A-Fa-f]{4})|U(000[0-9A-Fa-f]{5}|0010[0-9A-Fa-f]{4})|x([0-9A-Fa-f]{2})|([tbnrf\"'\\]))"
)
_BLOCK = 1 << 20  # characters; larger ones leave the processor's cache
_BLOCKS_PER_PART = 32
_BROKEN = "lines of the dump that are not triples"


@dataclass(frozen=True)
class Dump:
    """This holds what was kept of a dump."""

    facts: pl.DataFrame  # mediators are among their heads and tails
    entities: pl.DataFrame  # those of the facts that have a name in the language
    mediators: pl.Series  # those that have no name in any


def is_dump(path: Path, encoding: str) -> bool:
    """Tell by its suffix or its first lines whether a KB file is N-Triples."""
    suffix = format_suffix(path)
    if suffix in (".parquet", ".xlsx", ".xlsm"):
        return False
    return suffix == ".nt" or bool(re.match(r"(?:#.*\s+)*<https?://\S+>\s*<https?://", beginning(path, encoding)))


def slashed(name: str) -> str:
    """Return a property or type as Freebase's users write it, with slashes where the dump has dots."""
    return "/" + name.strip().removeprefix(_NAMESPACE).strip("/").replace(".", "/").lower()


def _dotted(names: Sequence[str]) -> list[str]:
    return [slashed(name)[1:].replace("/", ".") for name in names]


def read_dump(
    path: Path,
    encoding: str,
    properties: Sequence[str],
    language: str,
    types: Sequence[str],
    scratch: Path,
    read: Counter[str],
    drops: Drops,
) -> Dump:
    """Read the facts of these properties, and their entities. With no `properties`, keep all that join two topics."""
    wanted, kinds = _dotted(properties), _dotted(types)
    pattern = "|".join(f"/ns/{pl.escape_regex(name)}>" for name in (*wanted, *kinds, _NAME, _ALIAS)) if wanted else "."
    blocks = (_worth_parsing(lines, pattern) for lines in _blocks(path, encoding, read))
    facts, count = [pl.DataFrame(schema=PLACED_FACTS)], 0
    with TemporaryDirectory(dir=scratch) as folder:
        # Names may come before the facts that need them, and are too many to hold, so they wait on disk.
        parts: list[Path] = []
        while some := list(islice(blocks, _BLOCKS_PER_PART)):
            triples = _triples(path, pl.concat(some), drops)
            facts.append(_facts(path, triples, wanted, drops))
            check_fact_count(path, count := count + len(facts[-1]))
            parts.append(Path(folder) / f"{len(parts)}.arrow")
            _descriptions(triples, language, kinds).write_ipc(parts[-1], compression="lz4")
        joined = pl.concat(facts)
        if joined.is_empty():
            raise DsreError(
                f"{path} holds no fact between two Freebase topics{' with the chosen relations' if wanted else ''}.\n"
                f"Of N-Triples, dsre reads Freebase's, whose names start with {_NAMESPACE}. Give other KBs as tables."
            )
        nodes = pl.concat([joined["head_id"], joined["tail_id"]]).unique().to_frame("subject")
        described = pl.concat(
            pl.concat([pl.read_ipc(part.read_bytes()) for part in parts[at : at + 50]]).join(
                nodes, "subject", how="semi"
            )
            for at in range(0, len(parts), 50)
        )
    entities = _entities(described, kinds)
    if entities.is_empty():
        raise DsreError(f"No entity of {path} has a name tagged @{language}.\nSet `name_language` under [kb].")
    return Dump(joined, entities, nodes.join(described.filter(predicate=_NAME), "subject", how="anti")["subject"])


def _blocks(path: Path, encoding: str, read: Counter[str]) -> Iterator[pl.DataFrame]:
    first, progress = 1, Progress("kb: reading the dump", path.stat().st_size)
    with unpacked(path) as (plain, expansion), decoded(path, plain, encoding) as file:
        while block := file.read(_BLOCK):
            rest = file.readline(LONGEST_RECORD + 1)
            lines = pl.Series("text", [(block + rest).removesuffix("\n")]).str.split("\n").explode()
            if len(rest) > LONGEST_RECORD:
                raise too_long(f"{path}, line {first + len(lines) - 1}", "the line")
            yield lines.to_frame().with_columns(line=pl.int_range(first, first + len(lines), dtype=pl.Int64))
            first += len(lines)
            read["dump_lines"] += len(lines)
            progress.reach(expansion.packed())


def _worth_parsing(lines: pl.DataFrame, pattern: str) -> pl.DataFrame:
    """Return the lines that match the pattern, and those that may be broken."""
    text = pl.col("text")
    is_plain = text.str.starts_with("<") & text.str.ends_with(".")
    return lines.filter(text != "", text.str.contains(pattern) | ~is_plain)


def _triples(path: Path, lines: pl.DataFrame, drops: Drops) -> pl.DataFrame:
    """Parse the lines into triples. The real dump has broken lines, so those are reported and skipped."""
    text = pl.col("text")
    lines = lines.with_columns(text.str.strip_chars().str.replace(r'(\.)\s*#[^">]*$', "$1"))
    lines = lines.filter(text != "", ~text.str.starts_with("#"))
    triples = lines.with_columns(parts=text.str.extract_groups(_TRIPLE)).unnest("parts")
    is_foreign = text.str.contains(r"^(<[^>]*>|_:\S+)\s*<[^>]*>.+\.$") & ~text.str.contains(
        rf"^{_NODE.format('subject')}\s*{_NODE.format('predicate')}"
    )
    broken = triples.filter(pl.col("subject").is_null()).filter(~is_foreign)["line"]
    drops.count(_BROKEN, len(broken), (f"{path.name}, line {line}" for line in broken))
    return triples.drop_nulls("subject").drop("text")


def _facts(path: Path, triples: pl.DataFrame, wanted: list[str], drops: Drops) -> pl.DataFrame:
    predicate = pl.col("predicate")
    if wanted:
        triples = triples.filter(predicate.is_in(wanted))
        literal = triples.filter(pl.col("object").is_null())["line"]
        places = (f"{path.name}, line {line}" for line in literal)
        drops.count("triples of a chosen relation whose object is a literal", len(literal), places)
    else:
        are_topics = (pl.col(name).str.contains(r"^[mg]\.") for name in ("subject", "object"))
        triples = triples.filter(~predicate.str.contains(_HOUSEKEEPING), *are_topics)
    return triples.drop_nulls("object").select(
        head_id="subject",
        relation="/" + predicate.str.replace_all(".", "/", literal=True),
        tail_id="object",
        place=pl.format("line {}", "line"),
    )


def _descriptions(triples: pl.DataFrame, language: str, kinds: list[str]) -> pl.DataFrame:
    """Return the names, aliases and types. A name in another language is kept as a null, to show that there is one."""
    predicate, tag = pl.col("predicate"), pl.col("language").str.to_lowercase()
    is_name = predicate.is_in([_NAME, _ALIAS]) & pl.col("literal").is_not_null()
    in_language = tag.is_null() | (tag == language) | tag.str.starts_with(f"{language}-")
    return triples.filter(is_name | ((predicate == _TYPE) & pl.col("object").is_in(kinds))).select(
        "subject",
        "predicate",
        value=pl.when(~is_name).then("object").when(in_language).then("literal"),
        regional=(tag != language).fill_null(False),
    )


def _entities(described: pl.DataFrame, kinds: list[str]) -> pl.DataFrame:
    """Return each entity's name, aliases and type. Its type is the first of `kinds` that it has."""
    described = described.drop_nulls("value")
    names = described.filter(pl.col("predicate") != _TYPE)
    names = names.with_columns(value=pl.Series([tidy(_unescaped(value)) for value in names["value"]], dtype=pl.String))
    ordered = names.filter(pl.col("value") != "").sort(pl.col("predicate") != _NAME, "regional", "value")
    grouped = ordered.group_by("subject").agg(pl.col("value").unique(maintain_order=True))
    ranks = described.filter(predicate=_TYPE).group_by("subject").agg(rank=pl.col("value").cast(pl.Enum(kinds)).min())
    return (
        grouped.join(ranks, on="subject", how="left")
        .select(
            id="subject",
            name=pl.col("value").list.first(),
            aliases=pl.col("value").list.slice(1).list.sort(),
            type="/" + pl.col("rank").cast(pl.String).str.replace_all(".", "/", literal=True),
        )
        .cast(ENTITY_TABLE)
    )


def _unescaped(literal: str) -> str:
    def character(match: re.Match[str]) -> str:
        if match[4]:
            return " " if match[4].isalpha() else match[4]
        return chr(int(match[1] or match[2] or match[3], 16))

    if "\\" not in literal:
        return literal
    # Through UTF-16, because a rare character may be escaped as its two halves.
    return _ESCAPE.sub(character, literal).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
