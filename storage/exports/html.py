"""Write facts as one HTML file that loads nothing else and runs no script."""

from collections.abc import Mapping
from importlib import resources
from itertools import pairwise
from pathlib import Path
from typing import Any

import polars as pl
from jinja2 import Environment, StrictUndefined


def write_html(facts: pl.DataFrame, path: Path) -> None:
    """Write a section for each relation, in which each fact stands above its evidence."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["marked"] = marked
    template = environment.from_string(page_part("facts.html"))
    relations = sorted(facts.partition_by("relation"), key=lambda own: (-len(own), own["relation"][0]))
    template.stream(relations=relations, count=len(facts), style=page_part("facts.css")).dump(str(path), "utf-8")


def page_part(name: str) -> str:
    """Return a file of this package's."""
    return resources.files("dsre.storage.exports").joinpath(name).read_text(encoding="utf-8")


def marked(sentence: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Cut a sentence of evidence at its names' edges, and return each piece with "head", "tail" or an empty string."""
    spans = {
        side: (sentence[f"{side}_char_start"] or 0, sentence[f"{side}_char_end"] or 0) for side in ("head", "tail")
    }
    cuts = sorted({0, *spans["head"], *spans["tail"], len(sentence["text"])})
    inner_first = sorted(spans, key=lambda side: spans[side][1] - spans[side][0])
    return [
        (
            sentence["text"][start:end],
            next((side for side in inner_first if spans[side][0] <= start < spans[side][1]), ""),
        )
        for start, end in pairwise(cuts)
    ]
