"""Save what a review needs of an extraction besides its output, and load the facts to review."""

from dataclasses import asdict, dataclass, field

import polars as pl

from dsre.storage.exports.tables import write_parquet
from dsre.storage.history import Entry, review_files
from dsre.storage.journal import Journal
from dsre.storage.readers.corpus import CorpusFormat
from dsre.storage.workspace import read_json, write_json
from dsre_model.schema import EXTRACTED, FACTS, FORMAT_VERSION, check_format_version, read_table


@dataclass(frozen=True)
class ReviewContext:
    """Holds the model's relations, and how to read the corpus again for the passage around a sentence."""

    relations: list[str]
    symmetric: list[str] = field(default_factory=list)
    corpus: dict[str, str] = field(default_factory=dict)  # each file's path, from the config's folder if it lies there
    form: CorpusFormat = field(default_factory=CorpusFormat)
    language: str = "en"

    def save(self, doubtful: pl.DataFrame, journal: Journal) -> None:
        """Write it, with the facts that fell short of the threshold, since verdicts on those teach most."""
        facts, context = review_files(journal)
        facts.parent.mkdir(parents=True, exist_ok=True)
        write_parquet(doubtful, facts)
        write_json(context, {"format_version": FORMAT_VERSION, **asdict(self)})


def load_for_review(entry: Entry) -> tuple[pl.DataFrame, ReviewContext]:
    """Return an extraction's facts and its doubtful ones. One before format 4 has only the former, and no passages."""
    doubtful, path = review_files(entry.journal)
    tables = [EXTRACTED.empty_table(), *(read_table(file) for file in (entry.facts_file, doubtful) if file.exists())]
    facts = pl.concat(map(pl.DataFrame, tables), how="diagonal_relaxed").unique(
        FACTS.names, keep="first", maintain_order=True
    )
    if not path.exists():
        return facts, ReviewContext(facts["relation"].unique().sort().to_list())
    stored = read_json(path)
    check_format_version(stored.pop("format_version"), path)
    return facts, ReviewContext(**stored | {"form": CorpusFormat(**stored["form"])})
