"""Turn one shard of the corpus into unlabelled mentions, and into documents with their entities."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from dsre.storage.readers.corpus import CorpusFormat
from dsre.storage.workspace import file_digest
from dsre.tasks.config.schema import Reading
from dsre.tasks.data.shards import shard_writers
from dsre.tasks.data.split_corpus import read_piece
from dsre.tasks.stage import stage
from dsre.tasks.text.reader import MentionReader
from dsre.tasks.text.recogniser import load_recognisers
from dsre.tasks.text.sections import Period, read_sections
from dsre.tasks.text.tally import Tally

_readers: dict[str, MentionReader] = {}


@stage()
def find_mentions(
    output: Path,
    *,
    corpus: Mapping[str, Path],
    piece: Path | None,
    form: CorpusFormat,
    period: Period | None,
    names: Path,
    reading: Reading,
    pipeline: Path | None,
    tagger: Path | None,
    prefilter: bool,
) -> None:
    """Find the sentences that name two entities in one shard of the corpus.

    The text is either the files in `corpus` or a `piece` that split_corpus wrote. `names` is from build_gazetteer, and
    `tagger` from learn_tagger. The documents are written too, unless the `prefilter` leaves parts of them unread.
    """
    recognisers = load_recognisers(pipeline, reading, tagger)  # first, since they may need spaCy with torch
    reader, tally = kept_reader(names, reading), Tally()
    sections = read_piece(piece) if piece else read_sections(corpus, form, period, tally)
    with shard_writers(output) as (write_sentences, write_documents):
        for sentences in reader.sentences(sections, tally, recognisers, write_documents, prefilter):
            write_sentences(sentences)
    tally.save(output)


def kept_reader(names: Path, reading: Reading) -> MentionReader:
    """Return a reader, which the process keeps for its next shard unless the names or the settings differ."""
    if (key := f"{file_digest(names)} {reading}") not in _readers:
        _readers.clear()
        _readers[key] = MentionReader(pl.read_parquet(names, glob=False), reading)
    return _readers[key]
