"""Turn one shard of the corpus into unlabelled mentions."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import polars as pl

from dsre.storage.readers.corpus import CorpusFormat
from dsre.storage.workspace import file_digest
from dsre.tasks.config.schema import Reading
from dsre.tasks.data.mentions import SENTENCES, bag_digests
from dsre.tasks.data.split_corpus import read_piece
from dsre.tasks.stage import stage
from dsre.tasks.text.passages import Period, Tally, read_passages
from dsre.tasks.text.reader import MentionReader
from dsre.tasks.text.recogniser import load_recogniser
from dsre_model.schema import table_writer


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
    ner: Path | None,
    ner_types: Mapping[str, str],
) -> None:
    """Find the sentences that name two entities in one shard of the corpus.

    The text is either the files in `corpus` or a `piece` that split_corpus wrote. `names` is from build_gazetteer. The
    stage also writes each mention's digest, from which a later extraction tells which bags have changed.
    """
    recognise = load_recogniser(ner, ner_types) if ner else None  # first, since it may need spaCy with torch
    reader, tally = _reader(names, file_digest(names), reading), Tally()
    passages = read_piece(piece) if piece else read_passages(corpus, form, period, tally)
    bags = [bag_digests(pl.DataFrame(SENTENCES.empty_table()))]
    with table_writer(SENTENCES, output / "sentences.parquet") as write:
        for sentences in reader.sentences(passages, tally, recognise):
            write(sentences.to_arrow())
            bags.append(bag_digests(sentences))
    pl.concat(bags).rechunk().write_parquet(output / "digests.parquet", row_group_size=10**7)
    tally.save(output)


@lru_cache(maxsize=1)
def _reader(names: Path, digest: str, reading: Reading) -> MentionReader:
    """Return a reader, which the process keeps for its next shard unless the names' digest differs."""
    return MentionReader(pl.read_parquet(names, glob=False), reading)
