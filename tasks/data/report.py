"""Write the report of align and ingest: what was read, what came of it, and what was dropped and why."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import polars as pl

from dsre.storage.readers.drops import Drops
from dsre.storage.workspace import write_json
from dsre.tasks.data.splits import PAIR
from dsre_model.progress import log
from dsre_model.schema import NA, SPLITS

_EXAMPLES_SHOWN = 10


class SplitCounts:
    """This counts each split's mentions, pairs and labels, a chunk at a time. No pair may be in two chunks."""

    def __init__(self) -> None:
        self.splits = {split: Counter(mentions=0, na_mentions=0, pairs=0, na_pairs=0) for split in SPLITS}
        self.labels: dict[str, Counter[str]] = defaultdict(Counter)
        self.unknown: Counter[str] = Counter()
        self.sentences = {split: pl.Series(dtype=pl.UInt64) for split in SPLITS}  # their hashes

    def add(self, mentions: pl.DataFrame) -> None:
        for (split,), rows in mentions.select("split", *PAIR, "relations", "text").group_by("split"):
            pairs, related = rows.select(PAIR).n_unique(), rows.filter(pl.col("relations").list.len() > 0)
            self.splits[split].update(mentions=len(rows), pairs=pairs, na_pairs=pairs - related.select(PAIR).n_unique())
            self.labels[split].update(dict(related["relations"].explode().value_counts().iter_rows()))
            if unknown := rows["relations"].null_count():
                self.unknown[f"{split} mentions among the NA ones whose truth is unknown"] += unknown
            self.splits[split]["na_mentions"] += len(rows) - len(related)
            self.labels[split][NA] += len(rows) - len(related)
            self.sentences[split] = pl.concat([self.sentences[split], rows["text"].hash()]).unique()

    def shared_sentences(self) -> dict[str, int]:
        return {
            f"sentences in both {a} and {b}": int(self.sentences[a].is_in(self.sentences[b].implode()).sum())
            for a, b in combinations(SPLITS, 2)
        }


def write_report(
    output: Path,
    report: dict[str, Any],
    split_counts: SplitCounts,
    facts: Mapping[str, pl.DataFrame],
    relations: Sequence[str],
    drops: Drops,
) -> None:
    """Write report.json, and the same as tables in report.txt. `report` has the stage's own sections."""
    splits = {split: {**split_counts.splits[split], "facts": len(facts[split])} for split in SPLITS}
    by_relation: dict[str, dict[str, int]] = defaultdict(dict)
    everything = [NA, *sorted({*relations, *facts["val"]["relation"], *facts["test"]["relation"]})]
    for split in SPLITS:
        fact_counts = Counter(facts[split]["relation"])
        for relation in everything:
            by_relation[relation][f"{split}_mentions"] = split_counts.labels[split][relation]
            by_relation[relation][f"{split}_facts"] = fact_counts[relation]
        sizes = (f"{splits[split][name]:,}" for name in ("mentions", "pairs", "facts"))
        log.info("%s split: %s mentions, %s pairs, %s facts", split, *sizes)
    for reason, count in drops.counts.items():
        log.info("dropped %s %s", f"{count:,}", reason)

    report = {name: body for name, body in report.items() if name != "overlap"} | {
        "splits": splits,
        "relations": by_relation,
        "new_names": split_counts.unknown,
        "test_relations_that_no_model_scores": sorted(set(facts["test"]["relation"]) - set(relations)),
        "overlap": report.get("overlap", {}) | split_counts.shared_sentences(),
        "dropped": drops.saved(),
    }
    write_json(output / "report.json", report)
    sections = [
        f"{title.replace('_', ' ').capitalize()}\n{_as_text(title, body)}\n"
        for title, body in report.items()
        if body or title == "dropped"
    ]
    (output / "report.txt").write_text("\n".join(sections), encoding="utf-8")


def _as_text(title: str, body: Any) -> str:
    if not body:
        lines = ["none"]
    elif isinstance(body, str):
        lines = [body]
    elif isinstance(body, list):
        lines = body
    elif title == "dropped":
        lines = []
        for reason, drop in body.items():
            lines += [f"{drop['count']:>9,}  {reason}", *(" " * 13 + e for e in drop["examples"][:_EXAMPLES_SHOWN])]
    elif isinstance(first := next(iter(body.values())), dict):
        lines = _aligned([["", *first], *([name, *(f"{n:,}" for n in row.values())] for name, row in body.items())])
    elif isinstance(first, str):
        lines = [f"{name}: {words}" for name, words in body.items()]
    else:
        lines = _aligned([[name, f"{number:,}"] for name, number in body.items()])
    return "\n".join(f"  {line}" for line in lines)


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in rows]
