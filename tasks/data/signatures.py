"""Learn each relation's types from its seed facts, and whether it is symmetric."""

import re
from collections import Counter, defaultdict

import polars as pl

from dsre.tasks.data.relation_types import ANY, SIDES, RelationTypes, Signature, reversed_facts
from dsre_model.schema import VALUE_TYPES

_RARE_SHARE = 0.1  # a type that only one seed has counts if that is this share of the seeds
_OPEN_SHARE = 0.2  # with more seeds than this alone in their type, the next fact may well have a new type (Good-Turing)
_MISTAKE_SHARE = 0.025  # of a type's names, that NER must take for another type before that one is let in too
_MUTUAL_SHARE, _FEWEST_MUTUAL = 0.5, 6  # of a relation's facts, whose reverse is a fact too
# A KB that lists such a relation one way shows nothing of its symmetry but the name.
_SYMMETRIC_NAME = re.compile(
    r"(is |has )?(spouse|married|sibling|cousin|twin|friend|colleague|teammate|co ?author|collaborat(or|es|ed)"
    r"|competitor|compete|interact|border|shares border|adjoin|adjacent|sister city|twinned)s?( of| to| with)?"
).fullmatch


def learn_types(seeds: pl.DataFrame, entities: pl.DataFrame, spellings: pl.DataFrame) -> RelationTypes:
    """Learn from the seed facts. `entities` has the KB's types, and `spellings` NER's, as `spellings_in` lists them."""
    guesses = spellings.select("document", "id", guess="type").unique().drop_nulls()
    usual = guesses.group_by("id").agg(pl.col("guess").mode().min())
    types = entities.select("id", "type").unique("id").join(usual, on="id", how="left")
    types = types.select("id", type=pl.coalesce("type", "guess"), is_stated=pl.col("type").is_not_null())

    counts: dict[tuple[str, str], Counter[str | None]] = defaultdict(Counter)
    for side in SIDES:
        typed = seeds.join(types, left_on=f"{side}_id", right_on="id")
        for relation, kind, count in typed.group_by("relation", "type").len().sort(pl.all()).iter_rows():
            counts[relation, side][kind] = count
    reverses = reversed_facts(seeds)
    mutual = Counter(seeds.join(reverses, on=reverses.columns, how="semi")["relation"])
    signatures = {}
    for relation, count in seeds.group_by("relation").len().sort("relation").iter_rows():
        head, tail = (_usual_types(counts[relation, side]) for side in SIDES)
        is_mutual = mutual[relation] >= max(_FEWEST_MUTUAL, _MUTUAL_SHARE * count)
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", re.split(r"[/#:]", relation)[-1]).lower().strip()
        if symmetric := (is_mutual or bool(_SYMMETRIC_NAME(words))) and head[0] == tail[0]:
            head = tail = _usual_types(counts[relation, "head"] + counts[relation, "tail"])
        signatures[relation] = Signature(head, tail, symmetric)
    return RelationTypes(signatures, _mistakes(guesses.join(types.filter("is_stated"), on="id")))


def _usual_types(counts: Counter[str | None]) -> list[str]:
    """Return the types that one side of a relation may have, the commonest first."""
    total = counts.total()
    usual = [kind or ANY for kind, count in counts.most_common() if count > 1 or count >= _RARE_SHARE * total]
    lone = sum(count == 1 for kind, count in counts.items() if kind not in VALUE_TYPES)
    if not usual or (lone > 1 and lone > _OPEN_SHARE * total) or counts[None] >= total / 2:
        return [ANY, *(kind for kind in usual if kind in VALUE_TYPES)]
    return [kind for kind in usual if kind != ANY] or [ANY]


def _mistakes(read: pl.DataFrame) -> dict[str, list[str]]:
    """Return, for each of the KB's types in lower case, the other types that NER often gives its names.

    Each entity counts once. NER is right about the famous names that fill a corpus, and a new name is seldom famous.
    """
    weighted = read.with_columns(weight=1 / pl.len().over("id"))
    counts = weighted.group_by(pl.col("type").str.to_lowercase(), "guess").agg(pl.col("weight").sum())
    often = counts.filter(pl.col("weight") >= _MISTAKE_SHARE * pl.col("weight").sum().over("type"))
    others = often.filter(pl.col("guess").str.to_lowercase() != pl.col("type")).sort("type", "guess")
    return dict(others.group_by("type", maintain_order=True).agg("guess").iter_rows())
