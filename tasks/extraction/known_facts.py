"""Gather what an extraction checks its candidates against: the KB's facts and types, and the relations' signatures."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from dsre.storage.workspace import read_json
from dsre.tasks.config.schema import Config
from dsre.tasks.data.kb_values import kb_facts, with_value_ids
from dsre.tasks.data.relation_types import RelationTypes, stated_for
from dsre.tasks.text.names import NAMES, read_entity_types
from dsre_model.schema import FACTS, read_table


@dataclass(frozen=True)
class KnownFacts:
    """Holds the KB as an extraction sees it, with values under their ids and symmetric facts both ways."""

    facts: pl.DataFrame
    entities: pl.DataFrame  # id and type
    relations: list[str]  # the model's
    types: RelationTypes
    gazetteer: Path

    @classmethod
    def of(cls, kb: Path, gazetteer: Path, model: Path, config: Config) -> "KnownFacts":
        """Read the outputs of read_kb and build_gazetteer. The config's types win over those that the model learnt."""
        facts, relations = kb_facts(kb, gazetteer), read_json(model / "model.json")["relations"]
        entities = read_entity_types(gazetteer / NAMES)
        types, kinds = RelationTypes.load(model), entities["type"].drop_nulls().unique().to_list()
        kinds += [*config.align.ner_types.values()] if config.align.ner else []
        kinds += [kind for each in types.signatures.values() for kind in (*each.head, *each.tail) if kinds]
        types = types.with_stated(stated_for(config.relation, [*relations, *facts["relation"].unique()], kinds))
        return cls(types.both_ways(facts), entities, relations, types, gazetteer)

    def fitting(self, candidates: pl.DataFrame) -> pl.DataFrame:
        """Return the candidates whose types suit their relation."""
        return self.types.checked(candidates, self.entities).filter("fits").drop("fits")

    def reported_in(self, output: Path) -> pl.DataFrame:
        """Return an earlier output's facts as they are spelt today. Before format 4, a value had the KB's id."""
        return self.types.both_ways(with_value_ids(pl.DataFrame(read_table(output, FACTS.names)), self.gazetteer))
