"""Say which types of entity each relation joins, and test facts against that. A model saves the ones it learnt."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path

import polars as pl

from dsre.storage.workspace import read_json, write_json
from dsre.tasks.config.schema import RelationSettings
from dsre.tasks.text.spans_table import rows_of, with_spans
from dsre.tasks.text.values import is_value_type
from dsre_model.errors import DsreError, model_file
from dsre_model.schema import FACTS, VALUE_TYPES

RELATION_TYPES = "relation_types.json"
ANY = "any"  # any entity that is not a value
SIDES = ("head", "tail")


@dataclass(frozen=True)
class Signature:
    """A signature lists the types that a relation's head and tail may have, the commonest first."""

    head: Sequence[str] = (ANY,)
    tail: Sequence[str] = (ANY, *VALUE_TYPES)
    symmetric: bool = False


@dataclass(frozen=True)
class RelationTypes:
    """Holds each relation's signature, and for each of the KB's types those that NER often gives its names."""

    signatures: Mapping[str, Signature] = field(default_factory=dict)
    read_as: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def symmetric(self) -> list[str]:
        return [name for name, signature in self.signatures.items() if signature.symmetric]

    def with_stated(self, stated: Mapping[str, RelationSettings]) -> "RelationTypes":
        """Return a copy with what [relation] states of these relations."""
        signatures = dict(self.signatures)
        for name, settings in stated.items():
            given = {key: value for key, value in settings if value not in (None, [])}
            signatures[name] = replace(signatures.get(name, Signature()), **given)
        return replace(self, signatures=signatures)

    def both_ways(self, facts: pl.DataFrame) -> pl.DataFrame:
        """Return the facts with the reverse of each one that is symmetric."""
        if not self.symmetric:
            return facts
        reverses = reversed_facts(facts.filter(pl.col("relation").is_in(self.symmetric)))
        return pl.concat([facts.select(FACTS.names), reverses]).unique(maintain_order=True)

    def checked(self, facts: pl.DataFrame, entities: pl.DataFrame) -> pl.DataFrame:
        """Return the facts with a column that tells if each `fits` its relation, and with their entities' best types.

        The facts come with NER's types. `entities` has the `id` and `type` of the KB's, whose types are sure.
        """
        fits, columns = [], facts.columns
        for side in SIDES:
            facts = with_kb_type(facts, entities, side)
            keys = ["relation", f"{side}_kb_type", f"{side}_type"]
            cases = facts.select(keys).unique()
            verdicts = [self._verdict(side, *case) for case in cases.iter_rows()]
            cases = cases.hstack(pl.DataFrame(verdicts, {f"{side}_fits": pl.Boolean, "best": pl.String}, orient="row"))
            facts = facts.join(cases, on=keys, how="left", nulls_equal=True, maintain_order="left")
            facts = facts.with_columns(pl.col("best").alias(f"{side}_type")).drop("best")
            fits.append(f"{side}_fits")
        return facts.select(*columns, fits=pl.all_horizontal(fits))

    def possible(self, pairs: pl.DataFrame, relations: Iterable[str]) -> pl.DataFrame:
        """Return a row for each of the pairs and each relation that its types allow.

        `pairs` has the columns `head_type`, `tail_type`, `head_kb_type` and `tail_kb_type`.
        """
        relations, allowed = list(relations), []
        for side in SIDES:
            cases = pairs.select(f"{side}_kb_type", f"{side}_type").unique()
            rows = [
                (*case, name) for case in cases.iter_rows() for name in relations if self._verdict(side, name, *case)[0]
            ]
            allowed.append(pl.DataFrame(rows, {**cases.schema, "relation": pl.String}, orient="row"))
        heads, tails = allowed
        return pairs.join(heads, on=heads.columns[:2], nulls_equal=True).join(tails, on=tails.columns, nulls_equal=True)

    def with_roles(self, documents: pl.DataFrame, entities: pl.DataFrame, relations: Sequence[str]) -> pl.DataFrame:
        """Add to each span of the documents whether it `is_new`, and its relations' numbers as `heads` and `tails`."""
        spans = with_kb_type(
            rows_of(documents, "spans").rename({"id": "head_id", "type": "head_type"}), entities, "head"
        )
        cases = spans.select(keys := ["head_kb_type", "head_type"]).unique()
        roles = {
            f"{side}s": pl.Series(
                [
                    [at for at, name in enumerate(relations) if self._verdict(side, name, *case)[0]]
                    for case in cases.rows()
                ],
                dtype=pl.List(pl.Int32),
            )
            for side in SIDES
        }
        spans = spans.join(cases.with_columns(**roles), on=keys, how="left", nulls_equal=True, maintain_order="left")
        is_known = pl.col("id").is_in(entities["id"].implode()) | is_value_type("type")
        spans = spans.rename({"head_id": "id", "head_type": "type"}).with_columns(is_new=~is_known)
        return with_spans(documents, spans.drop("head_kb_type"))

    def _verdict(self, side: str, relation: str, kb_type: str | None, guess: str | None) -> tuple[bool, str | None]:
        """Tell whether an entity may be on this side of the relation, and return its likeliest type there."""
        types, own = getattr(self.signatures.get(relation, Signature()), side), kb_type or guess
        if own and own.lower() in map(str.lower, types):
            return True, own
        names = [name for name in types if name.lower() not in VALUE_TYPES]
        if own in VALUE_TYPES or not names:
            return False, own
        if ANY in map(str.lower, names):
            return True, own
        if not own:
            return True, names[0] if len(names) == 1 else None
        mistaken = [name for name in names if not kb_type and own in self.read_as.get(name.lower(), ())]
        return bool(mistaken), next(iter(mistaken), own)

    def save(self, folder: Path) -> None:
        write_json(folder / RELATION_TYPES, asdict(self))

    @classmethod
    def load(cls, folder: Path) -> "RelationTypes":
        """Read a folder's types. One that has none, such as a model of labelled files, allows every fact."""
        if not (folder / RELATION_TYPES).exists():
            return cls()
        with model_file(folder / RELATION_TYPES) as path:
            stored = read_json(path)
            return cls({name: Signature(**each) for name, each in stored["signatures"].items()}, stored["read_as"])


def reversed_facts(facts: pl.DataFrame) -> pl.DataFrame:
    """Return each fact with its head and its tail exchanged."""
    return facts.select(head_id="tail_id", relation="relation", tail_id="head_id")


def with_kb_type(table: pl.DataFrame, entities: pl.DataFrame, side: str) -> pl.DataFrame:
    """Add the KB's type of the head or the tail, as `head_kb_type` or `tail_kb_type`. A value keeps the text's."""
    types = entities.select(pl.col("id").alias(f"{side}_id"), pl.col("type").alias(f"{side}_kb_type"))
    types = types.join(table, on=f"{side}_id", how="semi").unique(f"{side}_id")
    joined = table.join(types, on=f"{side}_id", how="left", maintain_order="left")
    return joined.with_columns(pl.when(~is_value_type(f"{side}_type")).then(f"{side}_kb_type"))


def stated_for(
    stated: Mapping[str, RelationSettings], relations: Iterable[str], types: Iterable[str | None]
) -> dict[str, RelationSettings]:
    """Return [relation]'s tables under the KB's own spellings. Refuse a relation or a type that nothing has."""
    by_key = {name.casefold(): name for name in relations} | {name: name for name in relations}
    known, found = sorted(set(filter(None, types))), {}
    for name, settings in stated.items():
        if not (relation := by_key.get(name, by_key.get(name.casefold()))):
            close = ", ".join(get_close_matches(name, set(by_key.values()), cutoff=0))
            raise DsreError(f"[relation.{name}] is no relation of the KB.\nCorrect it. The closest are {close}.")
        for kind in (*settings.head, *settings.tail):
            if set(known) - set(VALUE_TYPES) and kind.lower() not in (ANY, *VALUE_TYPES, *map(str.lower, known)):
                raise DsreError(
                    f"[relation.{name}] has the type {kind!r}, which no entity has.\n"
                    f"Choose from {', '.join(dict.fromkeys([*known[:50], *VALUE_TYPES, ANY]))}."
                )
        found[relation] = settings
    return found
