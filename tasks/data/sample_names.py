"""Collect the passages in which the KB's names stand, for the tagger to learn from."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np

from dsre.storage.readers.corpus import CorpusFormat
from dsre.storage.workspace import write_json
from dsre.tasks.config.schema import LEARN, Reading
from dsre.tasks.data.find_mentions import kept_reader
from dsre.tasks.stage import stage
from dsre.tasks.text.reader import batches
from dsre.tasks.text.sections import Period, read_sections
from dsre.tasks.text.tally import Tally
from dsre_model.errors import DsreError
from dsre_model.schema import VALUE_TYPES

PASSAGES = "passages.json"
_PASSAGE_LENGTH = 500  # characters, which is about one of the tagger's windows
_ENOUGH = 3_000_000  # characters of passages, which is more than the tagger's steps can read
_MOST_READ = 200_000_000  # characters of the corpus


@stage()
def sample_names(
    output: Path,
    *,
    corpus: Mapping[str, Path],
    form: CorpusFormat,
    period: Period | None,
    names: Path,
    reading: Reading,
) -> None:
    """Write passages with the spans and types of their known names. Past a limit, more text changes nothing."""
    reader, passages, read = kept_reader(names, replace(reading, ner=())), list[dict[str, Any]](), 0
    files = {name: corpus[name] for name in sorted(corpus, key=lambda name: crc32(name.encode(errors="replace")))}
    for sections in batches(read_sections(files, form, period, Tally())):
        for document in reader.documents(sections).iter_rows(named=True):
            passages += _passages(document)
        read += sum(section.size for section in sections)
        if read > _MOST_READ or sum(len(passage["text"]) for passage in passages) > _ENOUGH:
            break
    if not passages:
        raise DsreError(
            f'No name of the KB is in the corpus, so ner = "{LEARN}" has nothing to learn from.\n'
            "If its heads and tails are ids, give their names in a table, as `entities` under [data]."
        )
    write_json(output / PASSAGES, passages)


def _passages(document: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the runs of a document's sentences that have a name."""
    starts = np.array(document["sentence_starts"])
    starts = starts[np.unique(starts // _PASSAGE_LENGTH, return_index=True)[1]]
    ends, by_passage = [*starts[1:].tolist(), None], defaultdict(list)
    for span in document["spans"]:
        if span["type"] not in VALUE_TYPES:
            start = int(starts[number := int(starts.searchsorted(span["start"], "right")) - 1])
            by_passage[number].append((span["start"] - start, span["end"] - start, span["type"]))
    for number, spans in by_passage.items():
        yield {"text": document["text"][starts[number] : ends[number]], "names": spans}
