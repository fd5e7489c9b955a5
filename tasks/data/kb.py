"""Read the user's KB into two plain tables. This is a stage of its own, because a dump takes long to read."""

import difflib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from dsre.storage.readers.drops import Drops
from dsre.storage.readers.freebase import is_dump, read_dump, slashed
from dsre.storage.readers.kb import (
    ENTITY_TABLE,
    PLACED_FACTS,
    check_fact_count,
    read_entities,
    read_facts,
    read_wide_facts,
)
from dsre.storage.readers.tables import tidy
from dsre.storage.workspace import write_json
from dsre.tasks.config.schema import KbSettings
from dsre.tasks.data.kb_values import literal_tails
from dsre.tasks.stage import stage
from dsre_model.errors import DsreError
from dsre_model.schema import ENTITIES, FACTS, write_table

Paths = dict[str, list[str]]  # each relation that is kept, and the chain of the KB's relations that gives it


@stage("kb")
def read_kb(
    output: Path,
    *,
    kb: Path | None,
    entities: Path | None,
    language: str,
    encodings: Mapping[str, str],
    columns: Mapping[str, Mapping[str, str]],
    settings: KbSettings,
) -> None:
    """Read the knowledge base into a table of facts and a table of entities, keeping the chosen relations."""
    read: Counter[str] = Counter()
    drops, commas = Drops(), []
    facts, named = pl.DataFrame(schema=PLACED_FACTS), None
    if entities:
        separators = settings.value_separators or "|"
        named = read_entities(entities, encodings["entities"], columns.get("entities", {}), separators)
    if kb and is_dump(kb, encodings["kb"]):
        facts, dump_entities = _from_dump(kb, encodings["kb"], language, settings, output, read, drops)
        named = dump_entities if named is None else named
    elif kb:
        facts = _from_table(kb, encodings["kb"], columns.get("kb", {}), settings, drops)
        if settings.entity_column and settings.value_separators is None:
            commas = facts.filter(pl.col("tail_id").str.contains(","))["tail_id"].unique().sort().head(30).to_list()

    if kb:
        facts = _distinct(kb, facts, drops)
    degrees = pl.concat([facts["head_id"], facts["tail_id"]]).alias("id").value_counts(name="facts")
    if named is None:  # heads and tails are the names
        named = degrees.select("id", name="id", aliases=pl.lit([]), type=None).cast(ENTITY_TABLE)
    elif kb:
        literals = literal_tails(facts, named).to_frame("id")
        named = pl.concat([named, literals.with_columns(name="id", aliases=pl.lit([]), type=None).cast(ENTITY_TABLE)])
    unusable = Drops()
    usable = _usable(kb, facts, named, unusable) if kb else facts
    read.update(kb_facts=len(facts), kb_facts_usable=len(usable), kb_entities=len(named))

    named = named.join(degrees, on="id", how="left").with_columns(pl.col("facts").fill_null(0)).sort("id")
    write_table(facts.to_arrow(), FACTS, output / "facts.parquet")
    write_table(named.to_arrow(), ENTITIES, output / "entities.parquet")
    report = {"read": read, "dropped": drops.saved(), "unusable": unusable.saved(), "commas": commas}
    write_json(output / "report.json", report)


def _paths(settings: KbSettings) -> Paths:
    return {tidy(name): [name] for name in settings.relations} | {tidy(k): v for k, v in settings.paths.items()}


def _from_table(
    path: Path, encoding: str, headers: Mapping[str, str], settings: KbSettings, drops: Drops
) -> pl.DataFrame:
    paths = _paths(settings)
    if settings.entity_column:
        relations = list(dict.fromkeys(step for steps in paths.values() for step in steps))
        facts = read_wide_facts(path, encoding, settings.entity_column, relations, settings.value_separators or ";|")
    else:
        facts = read_facts(path, encoding, headers)
        known = facts["relation"].unique().sort().to_list()
        paths = {name: [_as_in_table(path, step, known) for step in steps] for name, steps in paths.items()}
        others = facts.filter(~pl.col("relation").is_in([step for steps in paths.values() for step in steps]))
        _drop(drops, "facts of a relation that is not chosen", path, others if paths else others.clear())
    return _follow_paths(path, facts, paths, drops) if paths else facts


def _as_in_table(path: Path, relation: str, known: Sequence[str]) -> str:
    """Return the table's own spelling of a relation that the config names."""
    relation = tidy(relation)
    alike = [relation] if relation in known else [name for name in known if name.casefold() == relation.casefold()]
    if len(alike) != 1:
        close = ", ".join(alike or difflib.get_close_matches(relation, known, cutoff=0))
        raise DsreError(f"{path} has no relation {relation!r}.\nCorrect it under [kb]. The closest are {close}.")
    return alike[0]


def _from_dump(
    path: Path, encoding: str, language: str, settings: KbSettings, scratch: Path, read: Counter[str], drops: Drops
) -> tuple[pl.DataFrame, pl.DataFrame]:
    paths = {name: list(map(slashed, steps)) for name, steps in _paths(settings).items()}
    properties = [step for steps in paths.values() for step in steps]
    language = (settings.name_language or language).lower()
    dump = read_dump(path, encoding, properties, language, settings.types, scratch, read, drops)
    facts = (
        _follow_paths(path, dump.facts, paths, drops) if paths else _through_mediators(path, dump.facts, dump.mediators)
    )
    entity_ids = pl.concat([facts["head_id"], facts["tail_id"]]).to_frame("id")
    return facts, dump.entities.join(entity_ids, on="id", how="semi")


def _follow_paths(path: Path, facts: pl.DataFrame, paths: Paths, drops: Drops) -> pl.DataFrame:
    """Return the facts of each chosen relation, by following its chain of the KB's relations."""
    by_relation = facts.partition_by("relation", as_dict=True)
    chosen = []
    for name, steps in paths.items():
        joined, *further = (by_relation.get((step,), facts.clear()) for step in steps)
        for hop in further:
            joined = _chain(path, joined, hop)
        if joined.is_empty():
            drops.add("chosen relations with no fact", name)
        chosen.append(joined.with_columns(relation=pl.lit(name)))
    return pl.concat(chosen)


def _through_mediators(path: Path, facts: pl.DataFrame, mediators: pl.Series) -> pl.DataFrame:
    """Return the direct facts, and those that go through one mediator, which is a node without a name."""
    leaves, enters = (pl.col(end).is_in(mediators.implode()) for end in ("head_id", "tail_id"))
    two_hops = _chain(path, facts.filter(~leaves, enters), facts.filter(leaves, ~enters))
    return pl.concat([facts.filter(~leaves, ~enters), two_hops])


def _chain(path: Path, first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    """Join two tables of facts into the two-hop facts, except those that return to their head."""
    out_degrees = second.group_by(tail_id="head_id").len()
    check_fact_count(path, int(first.join(out_degrees, on="tail_id")["len"].cast(pl.Int64).sum()))
    joined = first.join(second, left_on="tail_id", right_on="head_id", maintain_order="left")
    return joined.filter(pl.col("head_id") != pl.col("tail_id_right")).select(
        "head_id", relation=pl.format("{}.{}", "relation", "relation_right"), tail_id="tail_id_right", place="place"
    )


def _distinct(path: Path, facts: pl.DataFrame, drops: Drops) -> pl.DataFrame:
    is_first = facts.select(pl.struct(FACTS.names).is_first_distinct()).to_series()
    _drop(drops, "facts that repeat an earlier one", path, facts.filter(~is_first))
    if facts.is_empty():
        raise DsreError(f"{path} has no fact of the chosen relations.\nCorrect `relations` and `paths` under [kb].")
    return facts.filter(is_first).sort(FACTS.names)


def _usable(path: Path, facts: pl.DataFrame, entities: pl.DataFrame, drops: Drops) -> pl.DataFrame:
    """Return the facts that can label a sentence. The others stay in the KB."""
    ids = entities["id"].implode()
    is_named = pl.col("head_id").is_in(ids) & pl.col("tail_id").is_in(ids)
    is_loop = pl.col("head_id") == pl.col("tail_id")
    _drop(drops, "facts whose head or tail has no name", path, facts.filter(~is_named))
    _drop(drops, "facts that relate an entity to itself", path, facts.filter(is_named, is_loop))
    return facts.filter(is_named, ~is_loop)


def _drop(drops: Drops, reason: str, path: Path, facts: pl.DataFrame) -> None:
    drops.count(reason, len(facts), (f"{path.name}, {place}" for place in facts["place"]))
