"""Hold one extraction's facts for a review: find them, show them, and record verdicts on them."""

from dataclasses import asdict
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from dsre.storage.decisions import Decisions
from dsre.storage.exports.html import marked
from dsre.storage.history import Entry
from dsre.storage.readers.fact_rows import FactRow, Sentence
from dsre.tasks.extraction.matching import entities_in
from dsre.tasks.review.order import ACCEPTED, REJECTED, SKIPPED, THRESHOLDS, UNSEEN, Order
from dsre.tasks.review.passages import Surroundings
from dsre.tasks.review.saved import load_for_review
from dsre.tasks.review.verdicts import facts_of_rows, once_each
from dsre.tasks.text.values import ValueReader
from dsre_model.errors import DsreError
from dsre_model.schema import ACCEPT, FACTS, REJECT, SKIP

_STATES = {"": UNSEEN, ACCEPT: ACCEPTED, REJECT: REJECTED, SKIP: SKIPPED}
_VERDICTS = list(_STATES)
_LISTED = 12  # facts at once, of which the first is shown whole

Fact = tuple[str, str, str]


class Filters(msgspec.Struct, frozen=True):
    """These say which facts a person wants to see. `show` is "open", "known", "all" or a verdict."""

    show: str = "open"
    relation: str = ""
    entity: str = ""
    search: str = ""
    lowest: float = 0
    highest: float = 1


class Review:
    """Serves one extraction. The files of `decisions` are its only state, so any number may share them.

    `folder` is the project's. The caller holds a lock on the decisions during each call.
    """

    def __init__(self, entry: Entry, decisions: Decisions, folder: Path) -> None:
        facts, self.context = load_for_review(entry)
        self.facts, self.decisions, self.folder = once_each(facts, self.context.symmetric), decisions, folder
        self.id, self.order = entry.id, Order(self.facts, int(entry.id, 16))
        self.rows = {fact: row for row, fact in enumerate(self.facts.select(FACTS.names).iter_rows())}
        self.verdicts: dict[Fact, str] = {}
        self.meanings: dict[tuple[str | None, ...], list[Fact]] = {}  # of the files' rows
        self.states = np.zeros(len(self.facts), np.int8)
        self.read_at: object = None  # the files' state
        self._matching = lru_cache(maxsize=8)(self._matching)  # type: ignore[method-assign]

    def view(self, filters: Filters, start: int = 0) -> dict[str, Any]:
        """Return the facts to show next, from the `start`th on, with the counts and the estimates of precision."""
        self._follow_files()
        is_known, seen = self.facts["in_kb"].to_numpy(), int(np.count_nonzero(self.states))
        shown = {"open": (self.states == UNSEEN) & ~is_known, "known": is_known, "all": True}
        is_wanted = self._matching(filters) & shown.get(filters.show, self.states == _STATES.get(filters.show))
        if filters.show == "open":
            rows = self.order.next_facts(is_wanted, seen, start + _LISTED)[start:]
        else:
            rows = np.flatnonzero(is_wanted)[start : start + _LISTED].tolist()
        estimates = self.order.estimates(self.states)
        return {
            "extraction": self.id,
            "file": str(self.decisions.own),
            "relations": self.context.relations,
            "facts": list(map(self.shown, rows)),
            "page": _LISTED,
            "matching": int(is_wanted.sum()),
            "counts": {verdict: int((self.states == state).sum()) for verdict, state in _STATES.items() if verdict},
            "thresholds": THRESHOLDS,
            "precision": [{"relation": name, "cells": list(map(asdict, own))} for name, own in estimates.items()],
        }

    def shown(self, row: int) -> dict[str, Any]:
        """Return a fact as the page shows it."""
        fact = self._fact(row)
        evidence = [{"document": each["document_id"], "pieces": marked(each)} for each in fact["evidence"]]
        return fact | {"row": row, "verdict": _VERDICTS[self.states[row]], "evidence": evidence}

    def passages(self, row: int) -> list[tuple[str, str] | None]:
        """Return the text before and after each sentence of a fact's evidence, where the corpus still has it."""
        return list(map(self._surroundings.of, self._fact(row)["evidence"]))

    def record(self, row: int, verdicts: dict[str, str]) -> dict[str, str]:
        """Write verdicts on a fact's pair, by relation. An empty one withdraws. Return those that would undo them."""
        self._follow_files()
        fact = self._fact(row)
        for relation, verdict in verdicts.items():
            if relation not in self.context.relations or verdict not in _STATES:
                raise DsreError(f"{verdict!r} of {relation!r} is no verdict on a relation of this model.")
        facts = {relation: (fact["head_id"], relation, fact["tail_id"]) for relation in verdicts}
        before = {relation: self.verdicts.get(each, "") for relation, each in facts.items()}
        written = {name: fact[name] for name in FactRow.__struct_fields__ if name in fact}
        written |= {
            "confidence": round(fact["confidence"], 3),
            "evidence": msgspec.convert(fact["evidence"], list[Sentence]),
        }
        added = [
            FactRow(**written | {"relation": name, "verdict": verdict}) for name, verdict in verdicts.items() if verdict
        ]

        def is_withdrawn(other: FactRow) -> bool:
            return not set(facts.values()).isdisjoint(self.meanings.get(_key(other), ()))

        self.decisions.record(added, is_withdrawn if any(before.values()) else None)
        if not any(before.values()):  # which spares reading the whole file at every key
            for each in added:
                self._take(each, [facts[each.relation]])
            self.read_at = self.decisions.state()
        return before

    def _follow_files(self) -> None:
        """Read the verdicts again if a spreadsheet or another server has changed them."""
        if (state := self.decisions.state()) == self.read_at:
            return
        rows = self.decisions.read()
        new = [row for row in rows if _key(row) not in self.meanings]
        values = ValueReader(self.context.language, self.context.form.date_format)
        found = facts_of_rows(new, entities_in(self.facts), self.context.relations, values) if new else []
        self.meanings |= {_key(row): facts for row, (_, facts, _) in zip(new, found, strict=True)}
        self.verdicts, self.states[:], self.read_at = {}, UNSEEN, state
        for row in rows:
            self._take(row, self.meanings[_key(row)])

    def _take(self, row: FactRow, facts: list[Fact]) -> None:
        reverses = [fact[::-1] for fact in facts if fact[1] in self.context.symmetric]
        self.meanings[_key(row)] = list({*facts, *reverses})
        for fact in (*facts, *reverses):
            self.verdicts[fact] = row.verdict
            if fact in self.rows:
                self.states[self.rows[fact]] = _STATES[row.verdict]

    def _fact(self, row: int) -> dict[str, Any]:
        if not 0 <= row < len(self.facts):
            raise DsreError(f"This extraction has no fact {row}.")
        return self.facts.row(row, named=True)

    def _matching(self, filters: Filters) -> np.ndarray:
        tests = [
            pl.col("confidence").is_between(pl.lit(filters.lowest, pl.Float32), pl.lit(filters.highest, pl.Float32))
        ]
        tests += [pl.col("relation") == filters.relation] if filters.relation else []
        for column, typed in (("names", [filters.entity.strip()]), ("words", filters.search.split())):
            tests += [pl.lit(self._searched[column]).str.contains(each.lower(), literal=True) for each in typed if each]
        return self.facts.select(pl.all_horizontal(tests)).to_series().to_numpy()

    @cached_property
    def _searched(self) -> pl.DataFrame:
        names = pl.concat_str("head_name", "tail_name", "head_id", "tail_id", separator="\n", ignore_nulls=True)
        texts = pl.col("evidence").list.eval(pl.element().struct.field("text")).list.join("\n")
        words = pl.concat_str(names, "relation", texts, separator="\n", ignore_nulls=True)
        return self.facts.select(names=names.str.to_lowercase(), words=words.str.to_lowercase())

    @cached_property
    def _surroundings(self) -> Surroundings:
        return Surroundings(self.facts, self.context, self.folder)


def _key(row: FactRow) -> tuple[str | None, ...]:
    return row.head_id, row.head_name, row.relation, row.tail_id, row.tail_name, row.verdict
