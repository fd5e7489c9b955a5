"""Turn paragraphs into mentions, in the same way for alignment, extraction and serving."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import polars as pl

from dsre.tasks.config.schema import Reading
from dsre.tasks.data.mentions import UNLABELLED, pack_column
from dsre.tasks.data.splits import pair_draws
from dsre.tasks.text.finder import Found, MentionFinder, NerSpan
from dsre.tasks.text.language import Tokeniser
from dsre.tasks.text.names import Gazetteer
from dsre.tasks.text.pairs import closest_pairs
from dsre.tasks.text.passages import Passage, Tally

_CHARACTERS_AT_ONCE = 1_000_000
_MENTIONS_AT_ONCE = 20_000

Recogniser = Callable[[Sequence[Passage]], list[NerSpan]]  # finds names that the KB may lack


class MentionReader:
    """The reader finds every pair of entities that share a sentence."""

    def __init__(self, names: pl.DataFrame, reading: Reading) -> None:
        """Prepare to find the names of a table from `name_table`."""
        self.reading = reading
        self.finder = MentionFinder(Tokeniser(reading.language), Gazetteer(names, reading.require_capital))

    def sentences(self, text: Iterable[Passage], tally: Tally, recognise: Recogniser | None) -> Iterator[pl.DataFrame]:
        """Yield the sentences that hold a pair, in tables of a bounded size, each with its list of `mentions`."""
        limits = self.reading.max_sentence_tokens, self.reading.max_sentence_entities
        for passages in _batches(text):
            ner_spans = recognise(passages) if recognise else []
            found = self.finder.find([passage.text for passage in passages], ner_spans=ner_spans)
            _count_names(found, len(passages), tally)
            sentences = _with_documents(found.sentences, passages)
            for spans in _usable_spans(found, passages, *limits, tally).partition_by("slice"):
                mentions = _with_entities(closest_pairs(spans), found.entities)
                nested = mentions.group_by("sentence", maintain_order=True).agg(mentions=pl.struct(UNLABELLED.names))
                tally.read["mentions_found"] += len(mentions)
                yield nested.select("mentions").hstack(sentences[nested["sentence"]])


def _batches(passages: Iterable[Passage]) -> Iterator[list[Passage]]:
    batch, size = [], 0
    for passage in passages:
        batch.append(passage)
        if (size := size + len(passage.text) + 20) > _CHARACTERS_AT_ONCE:  # a short one costs memory too
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _count_names(found: Found, paragraphs: int, tally: Tally) -> None:
    tokenised = found.sentences["paragraph"].n_unique()
    tally.read.update(paragraphs=paragraphs, paragraphs_tokenised=tokenised, sentences_tokenised=len(found.sentences))
    tally.drops.count("paragraphs without two names in a sentence", paragraphs - tokenised)
    matched = found.entities["name"].gather(found.spans.filter(pl.col("entity") >= 0)["entity"])
    tally.matched.update(matched.to_list())
    shared = found.spans.filter(pl.col("entity") < 0)
    texts = found.sentences["text"].gather(shared["sentence"])
    located = zip(texts, shared["char_start"], shared["char_end"], strict=True)
    tally.shared.update(" ".join(text[start:end].split()) for text, start, end in located)
    tally.drops.count("matches of a name that several entities share", len(shared))


def _usable_spans(
    found: Found, passages: list[Passage], most_tokens: int, most_entities: int, tally: Tally
) -> pl.DataFrame:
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
            tally.drops.add(reason, passages[paragraph].place_of(start))
        kept = kept.filter(~is_dropped)
    tally.read["sentences_with_a_pair"] += len(kept)
    count = pl.col("entities").cast(pl.Int64)
    slices = kept.select("sentence", slice=(count * (count - 1)).cum_sum() // _MENTIONS_AT_ONCE)
    return spans.join(slices, on="sentence", maintain_order="left")


def _with_entities(pairs: pl.DataFrame, entities: pl.DataFrame) -> pl.DataFrame:
    for side in ("head", "tail"):
        pairs = pairs.hstack(entities[pairs[f"{side}_entity"]].select(pl.all().name.prefix(f"{side}_")))
    pairs = pairs.filter(pl.col("head_id") != pl.col("tail_id"))  # NER may find one entity in two spellings
    return pairs.with_columns(pair_draws(pairs))


def _with_documents(sentences: pl.DataFrame, passages: list[Passage]) -> pl.DataFrame:
    own = [passages[at] for at in sentences["paragraph"].to_list()]
    return sentences.select(
        "text",
        pack_column(pl.col("tokens")),
        document_id=pl.Series([passage.document_id for passage in own], dtype=pl.String),
        date=pl.Series([passage.date for passage in own], dtype=pl.Date),
        text_start=pl.col("start") + pl.Series([passage.start for passage in own], dtype=pl.Int64),
    )
