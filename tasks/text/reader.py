"""Turn documents into entities and mentions, in the same way for alignment, extraction and serving."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from dsre.storage.readers.documents import Paragraph
from dsre.tasks.config.schema import Reading
from dsre.tasks.data.mentions import UNLABELLED, pack_column
from dsre.tasks.data.splits import pair_draws
from dsre.tasks.text.finder import Found, MentionFinder
from dsre.tasks.text.language import Tokeniser
from dsre.tasks.text.names import Gazetteer
from dsre.tasks.text.pairs import closest_pairs
from dsre.tasks.text.recogniser import Recogniser
from dsre.tasks.text.sections import Section
from dsre.tasks.text.spans_table import with_spans
from dsre.tasks.text.tally import Tally
from dsre.tasks.text.values import is_value_type
from dsre_model.schema import NEW, SPAN

_CHARACTERS_AT_ONCE = 1_000_000
_MENTIONS_AT_ONCE = 20_000

_Placed = list[tuple[Section, Paragraph]]  # a batch's paragraphs, each with its section


class MentionReader:
    """The reader finds each document's entities, and every pair of them that share a sentence."""

    def __init__(self, names: pl.DataFrame, reading: Reading) -> None:
        """Prepare to find the names of a table from `name_table`."""
        self.reading = reading
        self.finder = MentionFinder(Tokeniser(reading.language), Gazetteer(names, reading.require_capital), reading)

    def sentences(
        self,
        text: Iterable[Section],
        tally: Tally,
        recognisers: Sequence[Recogniser] = (),
        on_documents: Callable[[pl.DataFrame], object] | None = None,
        prefilter: bool = True,
        only_given: bool = True,
    ) -> Iterator[pl.DataFrame]:
        """Yield the sentences that hold a pair, in tables of a bounded size, each with its list of `mentions`.

        `on_documents` is given a table of DOCUMENTS for each batch in which every sentence was read. The other options
        are those of `MentionFinder.find`.
        """
        limits = self.reading.max_sentence_tokens, self.reading.max_sentence_entities
        for sections in batches(text):
            placed = [(section, paragraph) for section in sections for paragraph in section.paragraphs]
            found = self.finder.find(sections, prefilter, recognisers, only_given)
            _count_names(found, len(placed), tally)
            sentences = _with_documents(found.sentences, placed)
            if on_documents and found.is_whole:
                on_documents(_documents(found, sections))
            for spans in _usable_spans(found, placed, *limits, tally).partition_by("slice"):
                mentions = _with_entities(closest_pairs(spans), found.entities)
                nested = mentions.group_by("sentence", maintain_order=True).agg(mentions=pl.struct(UNLABELLED.names))
                tally.read["mentions_found"] += len(mentions)
                yield nested.select("mentions").hstack(sentences[nested["sentence"]])

    def documents(self, sections: Sequence[Section]) -> pl.DataFrame:
        """Return a table of DOCUMENTS for one batch of sections, with no NER."""
        return _documents(self.finder.find(sections, prefilter=False), sections)


def batches(sections: Iterable[Section]) -> Iterator[list[Section]]:
    """Group the sections into batches of a bounded size."""
    batch, size = [], 0
    for section in sections:
        batch.append(section)
        if (size := size + section.size) > _CHARACTERS_AT_ONCE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _count_names(found: Found, paragraphs: int, tally: Tally) -> None:
    tokenised = found.sentences["paragraph"].n_unique()
    tally.read.update(paragraphs=paragraphs, paragraphs_tokenised=tokenised, sentences_tokenised=len(found.sentences))
    tally.drops.count("paragraphs without two names in a sentence", paragraphs - tokenised)
    matched = found.entities[found.spans.filter(pl.col("entity") >= 0)["entity"]]
    is_value, is_new = is_value_type("type"), pl.col("id").str.starts_with(NEW)
    tally.matched.update(matched.filter(~is_value, ~is_new)["name"].to_list())
    counts = matched.select(spans_of_values=is_value.sum(), spans_of_new_names=is_new.sum()).row(0, named=True)
    tally.read.update({name: count for name, count in counts.items() if count})
    shared = found.spans.filter(pl.col("entity") < 0)
    texts = found.sentences["text"].gather(shared["sentence"])
    located = zip(texts, shared["char_start"], shared["char_end"], strict=True)
    tally.shared.update(" ".join(text[start:end].split()) for text, start, end in located)
    tally.drops.count("matches of a name that several entities share", len(shared))


def _usable_spans(found: Found, placed: _Placed, most_tokens: int, most_entities: int, tally: Tally) -> pl.DataFrame:
    """Return the spans of the sentences that give mentions. Their `slice` bounds how many are made at once."""
    spans = found.spans.filter(pl.col("entity") >= 0)
    counts = spans.group_by("sentence").agg(entities=pl.col("entity").n_unique())
    kept = counts.filter(pl.col("entities") > 1).sort("sentence")
    kept = kept.hstack(found.sentences.select("paragraph", "start", pl.col("tokens").list.len())[kept["sentence"]])
    tally.drops.count("tokenised sentences without two entities", len(found.sentences) - len(kept))
    for reason, is_dropped in (
        ("sentences longer than max_sentence_tokens", pl.col("tokens") > most_tokens),
        ("sentences with more entities than max_sentence_entities", pl.col("entities") > most_entities),
    ):
        for paragraph, start in kept.filter(is_dropped).select("paragraph", "start").iter_rows():
            section, own = placed[paragraph]
            tally.drops.add(reason, section.place_of(own, start))
        kept = kept.filter(~is_dropped)
    tally.read["sentences_with_a_pair"] += len(kept)
    count = pl.col("entities").cast(pl.Int64)
    slices = kept.select("sentence", slice=(count * (count - 1)).cum_sum() // _MENTIONS_AT_ONCE)
    return spans.join(slices, on="sentence", maintain_order="left")


def _with_entities(pairs: pl.DataFrame, entities: pl.DataFrame) -> pl.DataFrame:
    for side in ("head", "tail"):
        pairs = pairs.hstack(entities[pairs[f"{side}_entity"]].select(pl.all().name.prefix(f"{side}_")))
    pairs = pairs.filter(pl.col("head_id") != pl.col("tail_id"), ~is_value_type("head_type"))
    return pairs.with_columns(pair_draws(pairs))


def _with_documents(sentences: pl.DataFrame, placed: _Placed) -> pl.DataFrame:
    own = [placed[at] for at in sentences["paragraph"].to_list()]
    return sentences.select(
        "text",
        pack_column(pl.col("tokens")),
        document_id=pl.Series([section.document_id for section, _ in own], dtype=pl.String),
        date=pl.Series([section.date for section, _ in own], dtype=pl.Date),
        text_start=pl.col("start") + pl.Series([paragraph.start for _, paragraph in own], dtype=pl.Int64),
    )


def _documents(found: Found, sections: Sequence[Section]) -> pl.DataFrame:
    """Return the batch as a table of DOCUMENTS."""
    documents = pl.DataFrame(
        [(each.document_id, each.date, each.title, _text_of(each), each.paragraphs[0].start) for each in sections],
        {"document_id": pl.String, "date": pl.Date, "title": pl.String, "text": pl.String, "text_start": pl.Int64},
        orient="row",
    )
    owners = np.repeat(np.arange(len(sections)), [len(each.paragraphs) for each in sections])
    offsets = np.array(
        [paragraph.start - each.paragraphs[0].start for each in sections for paragraph in each.paragraphs]
    )
    paragraphs, starts = found.sentences.select("paragraph", "start").to_numpy().T
    sentences = pl.DataFrame({"row": owners[paragraphs], "at": offsets[paragraphs] + starts})
    spans = found.spans.filter(pl.col("entity") >= 0)
    spans = (
        sentences[spans["sentence"]]
        .hstack(spans.select("char_start", "char_end"))
        .hstack(found.entities[spans["entity"]])
    )
    spans = spans.with_columns(start=pl.col("at") + pl.col("char_start"), end=pl.col("at") + pl.col("char_end"))
    lists = sentences.group_by("row").agg(sentence_starts="at")
    documents = documents.with_row_index("row").join(lists, on="row", how="left", maintain_order="left").drop("row")
    return with_spans(documents.with_columns(pl.col("sentence_starts").fill_null([])), spans.select("row", *SPAN.names))


def _text_of(section: Section) -> str:
    """Return the section's text, with line breaks for the white space between its paragraphs."""
    ends = [*(paragraph.start for paragraph in section.paragraphs[1:]), 0]
    return "".join(each.text.ljust(end - each.start, "\n") for each, end in zip(section.paragraphs, ends, strict=True))
