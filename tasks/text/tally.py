"""Count what was read, matched and dropped in a corpus."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dsre.storage.readers.drops import Drops
from dsre.storage.workspace import read_json, write_json

_TALLY = "tally.json"


@dataclass
class Tally:
    """A tally counts what was read, matched and dropped. The tallies of a corpus's shards add up to the corpus's."""

    drops: Drops = field(default_factory=Drops)
    read: Counter[str] = field(default_factory=Counter)
    matched: Counter[str] = field(default_factory=Counter)
    shared: Counter[str] = field(default_factory=Counter)

    def save(self, folder: Path) -> None:
        write_json(folder / _TALLY, vars(self) | {"drops": self.drops.saved()})

    @classmethod
    def load(cls, folders: Iterable[Path], drops: Drops | None = None) -> "Tally":
        """Return the sum of the tallies that stages saved in these folders. Their drops are added to `drops`."""
        tally = cls() if drops is None else cls(drops)
        for folder in folders:
            saved: dict[str, Any] = read_json(folder / _TALLY)
            for reason, drop in saved.pop("drops").items():
                tally.drops.count(reason, drop["count"], drop["examples"])
            for name, counts in saved.items():
                getattr(tally, name).update(counts)
        return tally
