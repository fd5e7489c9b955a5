"""Count what was dropped from an input, for the report."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

_EXAMPLES_KEPT = 1000


class Drops:
    """This counts dropped items by reason, and keeps the first examples of each."""

    def __init__(self, saved: Mapping[str, Mapping[str, Any]] | None = None) -> None:
        self.counts: Counter[str] = Counter()
        self.examples: dict[str, list[str]] = defaultdict(list)
        for reason, drop in (saved or {}).items():
            self.count(reason, drop["count"], drop["examples"])

    def count(self, reason: str, number: int, examples: Iterable[str] = ()) -> None:
        if number:
            self.counts[reason] += number
            self.examples[reason] += islice(examples, _EXAMPLES_KEPT - len(self.examples[reason]))

    def add(self, reason: str, example: str) -> None:
        self.count(reason, 1, [example])

    def saved(self) -> dict[str, dict[str, Any]]:
        """Return the counts and examples as JSON data, which the constructor takes back."""
        return {reason: {"count": count, "examples": self.examples[reason]} for reason, count in self.counts.items()}
