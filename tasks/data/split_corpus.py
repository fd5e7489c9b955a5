"""Split a large corpus file into pieces. Text added at its end leaves the earlier pieces as they were."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
from xopen import xopen

from dsre.storage.readers.corpus import CorpusFormat
from dsre.tasks.data.boundaries import in_shards
from dsre.tasks.stage import stage
from dsre.tasks.text.sections import Period, Section, read_sections
from dsre.tasks.text.tally import Tally
from dsre_model.progress import Progress

_PIECES = "*.jsonl.zst"


@stage()
def split_corpus(output: Path, *, corpus: Mapping[str, Path], form: CorpusFormat, period: Period | None) -> None:
    """Split a large corpus file between documents, into pieces of a shard's size that can be searched in parallel."""
    tally, encode, progress = Tally(), msgspec.json.Encoder().encode, Progress(f"align: reading {', '.join(corpus)}", 1)
    sections = read_sections(corpus, form, period, tally)
    for number, piece in enumerate(in_shards(sections, lambda section: (section.paragraphs[0].text, section.size))):
        with xopen(output / _PIECES.replace("*", f"{number:06}"), "wb", compresslevel=1, threads=0) as file:
            for section in piece:
                file.write(encode(section) + b"\n")
        progress.note(f"{tally.read['documents']:,} documents")
    tally.save(output)


def pieces_in(folder: Path) -> list[Path]:
    """Return the pieces in an output of split_corpus, in order."""
    return sorted(folder.glob(_PIECES))


def read_piece(path: Path) -> Iterator[Section]:
    with xopen(path, "rb", threads=0) as file:
        yield from map(msgspec.json.Decoder(Section).decode, file)
