"""Find the text around a fact's evidence, by reading the corpus again."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from dsre.storage.readers.corpus import read_documents
from dsre.storage.readers.drops import Drops
from dsre.tasks.review.saved import ReviewContext

_AROUND = 700  # characters on each side of a sentence


class Surroundings:
    """Reads the corpus as far as it must, once, and keeps the paragraphs near any sentence of these facts' evidence."""

    def __init__(self, facts: pl.DataFrame, context: ReviewContext, folder: Path) -> None:
        sentences = facts.select("evidence").explode("evidence").unnest("evidence").drop_nulls("text_start")
        places = sentences.select(
            "document_id", "text_start", end=pl.col("text_start") + pl.col("text").str.len_chars()
        )
        self.wanted = places.unique().rows_by_key("document_id")
        self.found: dict[str, list[list[tuple[int, str]]]] = defaultdict(list)  # two documents may share an id
        self.unread = self._read(context, folder)

    def of(self, sentence: Mapping[str, Any]) -> tuple[str, str] | None:
        """Return the text before the sentence and the text after it, or None if the corpus no longer has it there."""
        while not (
            around := next(
                filter(None, (_around(each, sentence) for each in self.found[sentence["document_id"]])), None
            )
        ):
            if not any(each == sentence["document_id"] for each in self.unread):
                break
        return around

    def _read(self, context: ReviewContext, folder: Path) -> Iterator[str]:
        files = ((name, folder / path) for name, path in context.corpus.items() if (folder / path).is_file())
        for document in (each for file in files for each in read_documents(*file, context.form, Drops())):
            places = self.wanted.get(document.id, ())
            near = [
                (start, text)
                for start, _, text in document.paragraphs
                if any(first - _AROUND < start + len(text) and start < end + _AROUND for first, end in places)
            ]
            if near:
                self.found[document.id].append(near)
                yield document.id


def _around(paragraphs: list[tuple[int, str]], sentence: Mapping[str, Any]) -> tuple[str, str] | None:
    first, end = sentence["text_start"], sentence["text_start"] + len(sentence["text"])
    low, high, window = max(first - _AROUND, 0), end + _AROUND, ""
    for start, text in paragraphs:
        if low < start + len(text) and start < high:
            window = window.ljust(start - low, "\n") + text[max(low - start, 0) : high - start]
    if window[first - low : end - low].split() != sentence["text"].split():
        return None
    return "… " * (low > 0) + window[: first - low].lstrip(), window[end - low :].rstrip() + " …" * (
        len(window) == high - low
    )
