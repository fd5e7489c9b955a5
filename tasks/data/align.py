"""Label, split, downsample and merge the shards' mentions, without ever holding them all in memory."""

import math
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import polars as pl

from dsre.storage.readers.drops import Drops
from dsre.storage.workspace import read_json
from dsre.tasks.config.schema import AlignSettings, RelationSettings
from dsre.tasks.data.kb_values import kb_facts
from dsre.tasks.data.labels import Labeller
from dsre.tasks.data.mentions import in_split, merge_repeats, unnested, write_mentions
from dsre.tasks.data.relation_types import Signature, stated_for
from dsre.tasks.data.shards import spellings_of, tables_in
from dsre.tasks.data.signatures import learn_types
from dsre.tasks.data.spill import Spill
from dsre.tasks.data.splits import is_in_train, split_of
from dsre.tasks.data.unknown_pairs import UnknownSample
from dsre.tasks.stage import stage
from dsre.tasks.text.names import NAMES, read_entity_types
from dsre.tasks.text.tally import Tally
from dsre.tasks.text.values import is_value_type
from dsre_model.errors import DsreError
from dsre_model.progress import Progress
from dsre_model.schema import PAIR, read_table

_TOP_NAMES = 30
_ROWS_AT_ONCE = 50_000


@stage()
def align(
    output: Path,
    *,
    kb: Path,
    split_files: Mapping[str, Path],
    shards: Mapping[str, Path],
    gazetteer: Path,
    settings: AlignSettings,
    stated: Mapping[str, RelationSettings],
) -> None:
    """Label the corpus's mentions with the KB's facts, and split them by pair into train, val and test.

    `kb`, `split_files`, `shards` and `gazetteer` come from read_kb, split_corpus, find_mentions and build_gazetteer.
    `stated` is the config's [relation].
    """
    shutil.copyfile(gazetteer / NAMES, output / NAMES)
    kb_report = read_json(kb / "report.json")
    drops = Drops(kb_report["dropped"] | kb_report["unusable"])
    tally = Tally.load([*split_files.values(), *shards.values()], drops)
    if settings.needs_dates and tally.read["documents"] and not tally.read["documents_with_a_date"]:
        raise DsreError(
            "A date is set under [align], but no document has a date.\n"
            'Give the rows a "date", name their column as columns.corpus.date under [data], or unset it.'
        )

    labeller = _labeller(kb, gazetteer, shards, settings, stated)
    labeller.types.save(output)
    with TemporaryFile(dir=output) as file:
        spill, related = Spill(file, tally.read["mentions_found"]), 0
        unknown = UnknownSample(settings.test_share, settings.val_share)
        for mentions in _mentions_of_shards(shards):
            unknown.add(mentions := labeller.labelled(mentions, drops))
            related += mentions["relations"].count()
            spill.add(_split(mentions, settings, drops))
        if not related:
            raise _nothing_matches(kb, tally, settings)
        unknown.save(output)
        report = {
            "read": kb_report["read"] | tally.read,
            "values_with_a_comma_read_as_one_name": kb_report["commas"],
            "most_matched_names": _most_common(tally.matched),
            "most_matched_shared_names": _most_common(tally.shared),
            "relation_types": {name: _in_words(each) for name, each in labeller.types.signatures.items()},
        }
        values = labeller.entities.filter(is_value_type("type"))
        graph = labeller.facts.join(values, left_on="tail_id", right_on="id", how="anti", maintain_order="left")
        write_mentions(output, _downsampled(spill, settings.max_na_ratio, drops), graph, report, drops)


def _labeller(
    kb: Path,
    gazetteer: Path,
    shards: Mapping[str, Path],
    settings: AlignSettings,
    stated: Mapping[str, RelationSettings],
) -> Labeller:
    """Return a labeller with the relations' types, which are learnt from train's facts and then overridden."""
    facts, entities = kb_facts(kb, gazetteer), read_entity_types(gazetteer / NAMES)
    entities, spellings = entities.unique("id"), spellings_of(shards.values())
    in_train = is_in_train(settings.test_share + settings.val_share)
    seeds = facts.filter(in_train)
    known_types = [*entities["type"].unique(), *spellings["type"].unique()]
    types = learn_types(seeds, entities, spellings).with_stated(
        stated_for(stated, facts["relation"].unique(), known_types)
    )
    return Labeller(types.both_ways(facts), types.both_ways(seeds), entities, types)


def _in_words(signature: Signature) -> str:
    arrow = "<->" if signature.symmetric else "->"
    return f"{' or '.join(signature.head)} {arrow} {' or '.join(signature.tail)}{' (symmetric)' * signature.symmetric}"


def _mentions_of_shards(shards: Mapping[str, Path]) -> Iterator[pl.DataFrame]:
    waiting, progress = [], Progress("align: labelling", len(shards))
    for folder in shards.values():
        for sentences in tables_in(folder, "sentences"):
            waiting.append(unnested(sentences))
            if sum(map(len, waiting)) >= _ROWS_AT_ONCE:
                yield pl.concat(waiting, rechunk=True)
                waiting = []
        progress.advance()
    if waiting:
        yield pl.concat(waiting, rechunk=True)


def _most_common(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:_TOP_NAMES])


def _split(mentions: pl.DataFrame, settings: AlignSettings, drops: Drops) -> pl.DataFrame:
    """Give each mention its pair's split, and drop those on the wrong side of `split_date`.

    Unknown pairs stay in train, where a model learns to rank facts above them (Elkan and Noto 2008). They are kept out
    of val and test, where they would count as mistakes and hold every confidence down.
    """
    every = mentions.with_columns(split=split_of(pl.col("draw"), settings.test_share, settings.val_share))
    mentions = every.filter((pl.col("split") == "train") | ~pl.col("is_unknown"))
    drops.count("mentions of a new name in val or test, whose truth is unknown", len(every) - len(mentions))
    if settings.split_date is None:
        return mentions
    in_period = mentions.filter((pl.col("split") == "test") == (pl.col("date") >= settings.split_date))
    drops.count("mentions on the wrong side of split_date for their pair's split", len(mentions) - len(in_period))
    return in_period


def _downsampled(spill: Spill, na_ratio: float, drops: Drops) -> Iterator[pl.DataFrame]:
    """Yield the mentions in chunks, without repeats and without train's NA pairs beyond the ratio."""
    last_kept = _last_kept_draw(spill, na_ratio)
    for chunk in spill.chunks():
        is_surplus = (pl.col("split") == "train") & pl.col("relations").is_null() & (pl.col("draw") > last_kept)
        kept = chunk.filter(~is_surplus)
        drops.count("mentions of NA pairs in train, beyond max_na_ratio", len(chunk) - len(kept))
        merged = merge_repeats(kept, drops).sort("draw", maintain_order=True)
        yield merged.with_columns(pl.when(~pl.col("is_unknown")).then("relations"))


def _last_kept_draw(spill: Spill, ratio: float) -> float:
    """Return the highest draw that an NA pair of train may have and be kept.

    Pairs are kept whole and in the order of their draws, which has nothing to do with the text.
    """
    if math.isinf(ratio):
        return math.inf

    def pairs(related: bool) -> Iterator[pl.DataFrame]:
        for chunk in spill.chunks([*PAIR, "relations", "split", "draw"]):
            yield in_split(chunk, "train").filter(pl.col("relations").is_not_null() == related).unique(PAIR)

    allowed = math.ceil(ratio * sum(map(len, pairs(related=True))))
    if not allowed:
        return -math.inf
    for unrelated in pairs(related=False):
        if allowed <= len(unrelated):
            return float(np.sort(unrelated["draw"].to_numpy())[allowed - 1])
        allowed -= len(unrelated)
    return math.inf


def _nothing_matches(kb: Path, tally: Tally, settings: AlignSettings) -> DsreError:
    names = read_table(kb / "entities.parquet", ["name"])["name"][:3].to_pylist()
    examples, drops = ", ".join(map(repr, names)), tally.drops
    lines = [
        "No fact of the KB has its head and tail in one sentence of the corpus.",
        f"Documents read: {tally.read['documents']:,}. The names looked for are such as {examples}.",
        *(
            f"Dropped {count:,} {reason}, as in {drops.examples[reason][0]}."
            for reason, count in drops.counts.items()
            if drops.examples[reason]
        ),
        "If those names are ids, give their names in a table, as `entities` under [data].",
    ]
    if settings.require_capital:
        lines.append("If the text is in lower case, set require_capital = false under [align].")
    return DsreError("\n".join(lines))
