"""Tell from the start of a corpus whether `ner` would find entities that the KB lacks."""

from collections.abc import Iterable
from pathlib import Path

import polars as pl

from dsre.tasks.config.schema import LEARN, NER_TYPES
from dsre.tasks.text.characters import fold
from dsre.tasks.text.proper_names import mended
from dsre.tasks.text.reader import batches
from dsre.tasks.text.sections import Section
from dsre.tasks.text.values import is_value_type

_PARAGRAPHS_READ = 300
_UNKNOWN_SHARE = 0.25  # of the text's names, above which NER is worth its time
_PIPELINES = {"en": "en_core_web_sm", "zh": "zh_core_web_sm"} | {
    code: f"{code}_core_news_sm"
    for code in [
        "ca",
        "da",
        "de",
        "el",
        "es",
        "fi",
        "fr",
        "hr",
        "it",
        "ja",
        "ko",
        "lt",
        "mk",
        "nb",
        "nl",
        "pl",
        "pt",
        "ro",
        "ru",
        "sl",
        "sv",
        "uk",
    ]
}


def ner_advice(sections: Iterable[Section], names: Path, language: str) -> str | None:
    """Return advice on setting `ner`, or None if the KB seems to have the text's names."""
    table = pl.read_parquet(names, glob=False).filter(~is_value_type("type"))
    if table.select(pl.col("name").str.contains(r"^\p{Lowercase}").mean() > 0.5).item():
        return (
            f'The KB\'s names are ordinary words, and only those will be found. With ner = "{LEARN}" under [align], '
            "dsre learns to find others of their types."
        )
    paragraphs = [each.text for section in next(batches(sections), []) for each in section.paragraphs]
    written = [
        text[name.start : name.end]
        for text in paragraphs[:_PARAGRAPHS_READ]
        for name in mended(text, [], [], (), NER_TYPES)
    ]
    full = pl.Series([name for name in dict.fromkeys(written) if " " in name], dtype=pl.String)  # one word may be any
    unknown = full.filter(~pl.Series(map(fold, full), dtype=pl.String).is_in(table["folded"].implode()))
    if len(unknown) <= max(_UNKNOWN_SHARE * len(full), 2):
        return None
    return (
        f"The KB lacks {len(unknown) / len(full):.0%} of the names at the start of the corpus, such as "
        f"{', '.join(map(repr, unknown[:3]))}. To get facts about them, "
        f'set ner = "{_PIPELINES.get(language, LEARN)}" under [align].'
    )
