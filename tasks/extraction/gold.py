"""Score an extraction against the user's true facts, and say at which step each missed one was lost."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from dsre.storage.readers.gold import GoldRow
from dsre.tasks.data.mentions import PAIR_HASH
from dsre.tasks.data.relation_types import SIDES, with_kb_type
from dsre.tasks.data.shards import spellings_of
from dsre.tasks.extraction.known_facts import KnownFacts
from dsre.tasks.text.values import ValueReader, is_value_type

# Where a true fact was lost, in the order of the steps.
MISSES = {
    "unknown_relation": "have a relation that the model does not know",
    "entity_not_found": "have an entity that was not found",
    "no_candidate_pair": "have no candidate pair, since their entities share no document or have other types",
    "no_shared_sentence": "are candidates that share no sentence, which this model needs",
    "low_score": "scored too low",
    "left_out": "were left out as known, rejected or reported before",
}
_BANDS = 5  # of confidence, for the calibration error


def comparable(name: str) -> str:
    """Return the form in which names are compared: their words in lower case, and in a date in any order."""
    words = re.findall(r"\w+", re.sub("['’]s$", "", name.lower().removeprefix("the ")))
    return " ".join(sorted(words) if any(map(str.isdigit, words)) else words)


class Gold:
    """Holds the distinct true facts, each of which has a number."""

    def __init__(self, rows: Iterable[GoldRow], relations: Sequence[str], values: ValueReader | None) -> None:
        """Rows that spell one fact are merged. With `values`, a date or a number matches in any spelling."""
        self.numbers: dict[tuple[str, str, str], int] = {}
        self.rows: list[GoldRow] = []
        spelt = {name.casefold(): name for name in relations} | {name: name for name in relations}
        for row in rows:
            relation = spelt.get(row.relation) or spelt.get(row.relation.casefold(), row.relation)
            keys = list(product(map(comparable, row.heads), [relation], map(comparable, row.tails)))
            if (number := self.numbers.get(keys[0], len(self.rows))) == len(self.rows):
                self.rows.append(row._replace(relation=relation))
            ids = filter(None, (_value_id(values, tail) for tail in row.tails)) if values else ()
            for key in (*keys, *product(map(comparable, row.heads), [relation], ids)):
                self.numbers.setdefault(key, number)

    def matches(self, facts: pl.DataFrame) -> list[int | None]:
        """Return the true fact that each row states, by the id or the name of its head and of its tail."""
        found = []
        for relation, *ends in facts.select("relation", "head_id", "head_name", "tail_id", "tail_name").iter_rows():
            keys = product(map(comparable, ends[:2]), [relation], [*map(comparable, ends[2:]), f"={ends[2]}"])
            found.append(next((self.numbers[key] for key in keys if key in self.numbers), None))
        return found

    def scores(self, facts: pl.DataFrame) -> dict[str, float]:
        """Score an output, most confident first. Each true fact counts once, so that a second spelling is wrong."""
        firsts = {number: rank for rank, number in reversed(list(enumerate(self.matches(facts)))) if number is not None}
        is_right, confidences = np.isin(np.arange(len(facts)), list(firsts.values())), facts["confidence"].to_numpy()
        f1s = 2 * is_right.cumsum() / (np.arange(1, len(facts) + 1) + len(self.rows))
        bands = np.minimum(confidences * _BANDS, _BANDS - 1).astype(int)
        return {
            "true_facts": len(self.rows),
            "precision": len(firsts) / max(len(facts), 1),
            "recall": len(firsts) / len(self.rows),
            "f1": 2 * len(firsts) / (len(facts) + len(self.rows)),
            "best_f1": float(f1s.max(initial=0)),
            "calibration_error": float(np.abs(np.bincount(bands, is_right - confidences)).sum() / max(len(facts), 1)),
        }

    def candidates(self, entities: pl.DataFrame) -> tuple[set[int], pl.DataFrame]:
        """Return the true facts with both entities found, and each pair in one document that would state one.

        `entities` has the `document`, `id`, `name` and `type` of each document's entities.
        """
        rows = [(*key, number) for key, number in self.numbers.items()]
        keys = pl.DataFrame(
            rows, {"head": pl.String, "relation": pl.String, "tail": pl.String, "fact": int}, orient="row"
        )
        forms = [
            [comparable(each), comparable(name), f"={each}"] for each, name in entities.select("id", "name").rows()
        ]
        named = entities.with_columns(key=pl.Series(forms, dtype=pl.List(pl.String))).explode("key").unique()
        heads, tails = (
            named.select("document", pl.col("key").alias(side), pl.col("id", "type").name.prefix(f"{side}_"))
            for side in SIDES
        )
        found = keys.join(heads, on="head", how="semi").join(tails, on="tail", how="semi")
        pairs = found.join(heads, on="head").join(tails, on=["tail", "document"])
        return set(found["fact"]), pairs.filter(pl.col("head_id") != pl.col("tail_id"))


def _value_id(values: ValueReader, tail: str) -> str | None:
    """Return a key for the value that a cell spells. Its mark keeps it apart from any name's."""
    try:
        value = values.parse(tail)
    except ValueError:
        return None
    return f"={value.id}" if value else None


def score_extraction(
    gold: Gold,
    facts: pl.DataFrame,
    confident: pl.DataFrame,
    shards: Sequence[Path],
    known: KnownFacts,
    reads_passages: bool,
) -> tuple[dict[str, float], pl.DataFrame]:
    """Return the output's metrics, and a table of the true facts that it misses, each with its reason.

    `confident` has the facts that reached the threshold, and `shards` the corpus with its documents.
    """
    entities, relations = spellings_of(shards).drop("written").unique(), known.relations
    named, pairs = gold.candidates(entities)
    pairs = known.fitting(pairs.filter(pl.col("relation").is_in(relations))).with_columns(PAIR_HASH)
    in_a_sentence = pl.scan_parquet([shard / "digests.parquet" for shard in shards], glob=False)
    passed: list[Any] = [  # the facts that got past each step of MISSES
        {number for number, row in enumerate(gold.rows) if row.relation in relations},
        named,
        set(pairs["fact"]),
        set((pairs if reads_passages else pairs.lazy().join(in_a_sentence, on="pair", how="semi").collect())["fact"]),
        set(gold.matches(confident)),
        found := set(gold.matches(facts)),
    ]
    missed = [
        (
            "|".join(row.heads),
            row.relation,
            "|".join(row.tails),
            next(r for r, own in zip(MISSES, passed, strict=True) if n not in own),
        )
        for n, row in enumerate(gold.rows)
        if n not in found
    ]
    counts = Counter(row[-1] for row in missed)
    metrics = gold.scores(facts) | {
        "candidate_recall": len(passed[2]) / len(gold.rows),
        "candidates_per_true_fact": _candidate_count(entities, known) / len(gold.rows),
        **{f"missed_{reason}": counts[reason] for reason in MISSES},
    }
    return metrics, pl.DataFrame(missed, dict.fromkeys(["head", "relation", "tail", "reason"], pl.String), orient="row")


def _candidate_count(entities: pl.DataFrame, known: KnownFacts) -> int:
    """Count the ordered pairs of each document whose types suit a relation, without listing them."""
    typed = with_kb_type(entities.select("document", head_id="id", head_type="type").unique(), known.entities, "head")
    heads = typed.group_by("document", "head_type", "head_kb_type").agg(head_count=pl.len().cast(pl.Int64))
    pairs = heads.join(heads.rename(lambda name: name.replace("head", "tail")), on="document")
    is_alike = pl.col("head_type").eq_missing(pl.col("tail_type")) & pl.col("head_kb_type").eq_missing(
        pl.col("tail_kb_type")
    )
    pairs = pairs.filter(~is_value_type("head_type"))
    fitting = known.types.possible(pairs, known.relations).drop("relation").unique()
    return fitting.select((pl.col("head_count") * (pl.col("tail_count") - is_alike)).sum()).item()
