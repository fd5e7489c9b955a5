"""Read raw text with a model's own gazetteer and text settings, so that it gets the scores that evaluation gave."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from numbers import Integral, Real
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import msgspec
import polars as pl

from dsre.storage.readers.documents import Document, LinkedSpan, Paragraph, paragraphs_of_text
from dsre.storage.readers.kb import ENTITY_TABLE
from dsre.tasks.config.schema import LEARN, Reading, recognisers
from dsre.tasks.data.mentions import SENTENCES, Mention, mention_tables, pack, unnested, unpacked, without_repeats
from dsre.tasks.data.relation_types import SIDES, RelationTypes
from dsre.tasks.extraction.evidence import NO_CANDIDATES, Bags
from dsre.tasks.extraction.passage_facts import pooled, statements
from dsre.tasks.extraction.select import LOWEST_KEPT
from dsre.tasks.review.learning import REJECTED
from dsre.tasks.text.characters import fold
from dsre.tasks.text.merging import merges_of, renamed_documents, renamed_mentions, spellings_in
from dsre.tasks.text.name_forms import name_key
from dsre.tasks.text.names import NAMES, name_table
from dsre.tasks.text.reader import MentionReader
from dsre.tasks.text.recogniser import Recogniser, load_recognisers
from dsre.tasks.text.saved_reading import READING, TAGGER, load_reading, pipeline_folder, with_pipeline
from dsre.tasks.text.sections import Section, sections_of
from dsre.tasks.text.spans import closest, find_spans, tokenise_around
from dsre.tasks.text.tally import Tally
from dsre_model.errors import DsreError, model_file
from dsre_model.features.words import MENTIONS_AT_ONCE
from dsre_model.model import Model
from dsre_model.schema import DOCUMENTS, FACTS, NEW, PAIR, TYPE_COLUMNS, read_table
from dsre_model.settings import DocumentSettings

MOST_TEXT_FOR_A_PAIR = 2_000_000  # characters, in one call. A pair's sentences are scored together, in memory
_NO_SENTENCES, _NO_DOCUMENTS = (pl.DataFrame(schema.empty_table()) for schema in (SENTENCES, DOCUMENTS))


class Row(TypedDict):
    """A row asks about one pair in one text."""

    text: str
    head: str
    tail: str
    head_id: NotRequired[str | None]
    tail_id: NotRequired[str | None]
    head_type: NotRequired[str | None]
    tail_type: NotRequired[str | None]


class Extractor:
    """An extractor scores given pairs, or finds facts, in raw text with one trained model."""

    def __init__(
        self, folder: Path, device: str = "auto", trust_code: bool = False, ner: str | PathLike[str] | None = None
    ) -> None:
        self.model, self.types = Model.load(folder, device, trust_code), RelationTypes.load(folder)
        self.reading, self.names = Reading(), name_table(pl.DataFrame(schema=ENTITY_TABLE))
        if (folder / READING).exists() or (folder / NAMES).exists():  # neither is in format 1, or from `Model.save`
            self.reading = load_reading(folder)
            with model_file(folder / NAMES) as path:
                self.names = pl.read_parquet(path, glob=False)
        self.rejected = pl.DataFrame(FACTS.empty_table())
        if (folder / REJECTED).exists():
            with model_file(folder / REJECTED) as path:
                self.rejected = pl.DataFrame(read_table(path))
        if ner:
            self.reading = with_pipeline(self.reading, recognisers([fspath(ner)], Path())[0])
        # The tagger is loaded now, since a fetched model's folder does not last.
        tagger = folder / TAGGER if LEARN in self.reading.ner else None
        self.taggers = load_recognisers(None, self.reading, tagger, device)

    @cached_property
    def reader(self) -> MentionReader:
        return MentionReader(self.names, self.reading)

    @cached_property
    def recognisers(self) -> list[Recogniser]:
        return [*self.taggers, *load_recognisers(pipeline_folder(self.reading), self.reading, None)]

    def score(
        self, sentences: str | Iterable[str], head: str, tail: str, evidence: int = 3, **known: str
    ) -> pl.DataFrame:
        """Score every relation for the pair with these names, and return the likeliest first.

        `known` may give `head_id`, `tail_id`, `head_type` and `tail_type`, in place of those that the names have.
        """
        if unknown := known.keys() - {*PAIR, *TYPE_COLUMNS}:
            raise TypeError(f"score() takes no {min(unknown)}")
        texts = [sentences] if isinstance(sentences, str) else sentences
        return self.score_rows([{"text": text, "head": head, "tail": tail} | known for text in texts], evidence)

    def score_rows(
        self, rows: Sequence[Mapping[str, Any]], evidence: int = 3, min_confidence: float = 0
    ) -> pl.DataFrame:
        """Score many pairs, from rows of `text`, `head`, `tail` and what else is known. A pair's rows form a bag."""
        asked = self._with_ids_and_types(rows)
        _check_length(asked)
        # Rows are joined by their text's number, or each mention of a long text would hold a copy of it.
        asked = asked.with_columns(document_id=pl.col("text").rank("dense").cast(pl.String))
        keys = ["document_id", *PAIR]
        texts = asked.unique("document_id", maintain_order=True).select("document_id", "text").iter_rows()
        sections = (Section(number, None, "", None, [Paragraph(0, 0, text)], None) for number, text in texts)
        # A type is the caller's, or else what the model's own reading of the text gives, as in training.
        wanted = asked.select(*keys, *(f"given_{name}" for name in TYPE_COLUMNS), *TYPE_COLUMNS).unique(keys)
        types = [pl.coalesce(f"given_{name}", name, f"{name}_right").alias(name) for name in TYPE_COLUMNS]
        parts = self._mentions(sections)
        matched = pl.concat(part.join(wanted, on=keys).with_columns(types).select(part.columns) for part in parts)
        # The finder misses a pair if the KB lacks a name, or if it puts the two in different sentences.
        located = mention_tables(
            map(self._mention_by_search, asked.join(matched, on=keys, how="anti").iter_rows(named=True))
        )
        mentions = pl.concat([matched, *(table.drop("split") for table in located)], how="diagonal_relaxed")
        mentions = mentions.with_columns(document_id=pl.lit(None, pl.String))
        return self.facts(mentions, min_confidence, evidence, every_relation=not min_confidence)

    def extract(self, documents: str | Iterable[str], min_confidence: float = 0.5, evidence: int = 3) -> pl.DataFrame:
        """Return the facts in these texts, between the entities that the model was trained to find.

        A pair's mentions in all the texts form one bag. A document's id is its number.
        """
        texts = [documents] if isinstance(documents, str) else documents
        return self.facts_in(self.sections(texts), min_confidence, evidence)

    def facts_in(
        self, sections: Iterable[Section], min_confidence: float, evidence: int, by: list[str] = PAIR
    ) -> pl.DataFrame:
        """Return the sections' facts, each pooled over the mentions that agree in `by`."""
        self._check_options(min_confidence, evidence)
        reads_passages, tables = isinstance(self.model.learner.settings, DocumentSettings), [_NO_DOCUMENTS]
        merges = self.reading.ner and by == PAIR
        keep = (lambda table: tables.append(table.cast(_NO_DOCUMENTS.schema))) if reads_passages or merges else None
        mentions = pl.concat(self._mentions(sections, keep, prefilter=not reads_passages))
        documents = pl.concat(tables)
        if not reads_passages:
            if merges:
                mentions = renamed_mentions(mentions, merges_of(spellings_in(documents)))
            return self.facts(mentions, min_confidence, evidence, by)
        if merges:
            documents = renamed_documents(documents, merges_of(spellings_in(documents)))
        stated, _ = statements(
            self.model,
            documents,
            self.types,
            self.names,
            min_confidence and min(min_confidence, LOWEST_KEPT),
            self.reading.ner,
        )
        facts = pooled(self.model.relations, self.model.calibration, stated, evidence, by)
        return self._fitting(facts.filter(pl.col("confidence").fill_null(1) >= min_confidence))

    def sections(self, texts: Iterable[str], spans: Sequence[Sequence[LinkedSpan]] = ()) -> Iterator[Section]:
        """Yield the texts' sections, with each text's number as its document id. `spans` may list each text's."""
        for number, text in enumerate(texts):
            if not isinstance(text, str) or isinstance(texts, Mapping):
                raise DsreError(f"Document {number} is not in a list of strings.\nGive the texts alone.")
            paragraphs = paragraphs_of_text(text, self.reading.paragraph_per_line)
            yield from sections_of(Document(str(number), None, "", paragraphs, None, (spans and spans[number]) or None))

    def mentions(self, sections: Iterable[Section]) -> pl.DataFrame:
        """Return the mentions of the sections' own spans, and of the other entities that the model finds in them."""
        return pl.concat(self._mentions(sections))

    def _mentions(
        self,
        sections: Iterable[Section],
        on_documents: Callable[[pl.DataFrame], object] | None = None,
        prefilter: bool = True,
    ) -> Iterator[pl.DataFrame]:
        """Yield the mentions in tables of a bounded size. There is always one table at least."""
        parts = self.reader.sentences(sections, Tally(), self.recognisers, on_documents, prefilter, only_given=False)
        for part in chain([_NO_SENTENCES], parts):
            yield unnested(part.select(SENTENCES.names).cast(_NO_SENTENCES.schema))

    def facts(
        self,
        mentions: pl.DataFrame,
        min_confidence: float,
        evidence: int,
        by: list[str] = PAIR,
        every_relation: bool = False,
    ) -> pl.DataFrame:
        """Score the mentions' bags and return the facts, most confident first. A bag's mentions agree in `by`.

        A rejected fact, or one of the wrong types, is left out, or with `every_relation` has a confidence of 0.
        """
        self._check_options(min_confidence, evidence)
        if mentions.is_empty():
            return NO_CANDIDATES.clone()
        numbered = without_repeats(mentions, by).with_row_index("part")
        parts = numbered.with_columns(pl.col("part").first().over(by) // MENTIONS_AT_ONCE).partition_by("part")
        facts = (Bags(self.model, unpacked(part), by).confident_facts(min_confidence, evidence) for part in parts)
        return self._fitting(pl.concat(facts), every_relation)

    def _fitting(self, facts: pl.DataFrame, every_relation: bool = False) -> pl.DataFrame:
        facts = self.types.checked(facts, self.names)
        facts = facts.with_columns(pl.col("fits") & ~pl.struct(FACTS.names).is_in(self.rejected.to_struct().implode()))
        facts = facts.with_columns(pl.col("confidence") * pl.col("fits"))
        facts = facts.filter(pl.col("fits") | every_relation).drop("fits")
        return facts.sort("confidence", "score", descending=True, maintain_order=True)

    def _check_options(self, min_confidence: float, evidence: int) -> None:
        if not isinstance(min_confidence, Real) or not 0 <= min_confidence <= 1:
            raise DsreError(f"min_confidence is {min_confidence!r}.\nGive a number between 0 and 1.")
        if not isinstance(evidence, Integral) or evidence < 0:
            raise DsreError(f"evidence is {evidence!r}.\nGive the most sentences for a fact, as a whole number from 0.")
        if min_confidence and not self.model.calibration:
            raise DsreError(
                "This model has no calibration.\nTrain it again with a validation split, or set min_confidence=0."
            )

    def _with_ids_and_types(self, rows: Sequence[Mapping[str, Any]]) -> pl.DataFrame:
        """Return the rows as a table, with the id and type of each name that stands for just one entity of the KB."""
        try:
            checked = msgspec.convert(list(rows) if isinstance(rows, Iterator) else rows, list[Row])
        except msgspec.ValidationError as error:
            raise DsreError(
                f"{error}.\nGive a list of dicts, each with a text, a head and a tail as strings."
            ) from error
        table = pl.DataFrame(
            {name: [row.get(name) for row in checked] for name in Row.__annotations__},
            dict.fromkeys(Row.__annotations__, pl.String),
        )
        table = table.with_columns(pl.col(TYPE_COLUMNS).name.prefix("given_"))
        for side in SIDES:
            folded = pl.Series("folded", map(fold, table[side]), pl.String)
            candidates = self.names.filter(pl.col("folded").is_in(folded.implode())).unique("folded", keep="none")
            named = folded.to_frame().join(candidates, on="folded", how="left", maintain_order="left")
            names = [self._unlisted(name, side) for name in table[side]]
            unlisted = pl.DataFrame(names, {"id": pl.String, "type": pl.String}, orient="row")
            ids = table[f"{side}_id"].fill_null(named["id"]).fill_null(unlisted["id"])
            known = self.names.filter(pl.col("id").is_in(ids.implode())).unique("id")
            types = ids.replace_strict(known["id"], known["type"], default=None, return_dtype=pl.String)
            table = table.with_columns(ids, pl.col(f"{side}_type").fill_null(types).fill_null(unlisted["type"]))
        if len(same := table.filter(pl.col("head_id") == pl.col("tail_id"))):
            raise DsreError(
                f"The head and the tail are one entity, {same['head_id'][0]}.\nGive two, or ids that differ."
            )
        return table

    def _unlisted(self, name: str, side: str) -> tuple[str, str | None]:
        """Return the id and the type that a name has if the KB lacks it."""
        if side == "tail" and self.reading.values:
            values = self.reader.finder.linker.values.find(name, self.reading.values)
            if values and values[0][:2] == (0, len(name)):
                return values[0].id, values[0].type
        return NEW + name_key(name), None

    def _mention_by_search(self, row: Mapping[str, Any]) -> Mention:
        """Build a row's mention by searching its text for the two names."""
        text, names = row["text"], [row[side] for side in SIDES]
        if not (spans := closest(*(find_spans(name, text) for name in names))):
            raise DsreError(
                f"{text[:200]!r} does not hold both {names[0]!r} and {names[1]!r}.\n"
                "Give the names as they are written there."
            )
        tokens, head, tail = tokenise_around(text, *spans, self.reader.finder.tokeniser.tokens)
        if len(tokens) > self.reading.max_sentence_tokens:
            raise DsreError(
                f"{text[:50]!r} has over {self.reading.max_sentence_tokens:,} tokens.\nGive one sentence at a time."
            )
        return Mention(
            *(row["head_id"], row["tail_id"], pack(tokens, text), *head, *tail, text, *spans[0], *spans[1]),
            *(names[0], names[1], row["head_type"], row["tail_type"]),
            text_start=0,
        )


def _check_length(rows: pl.DataFrame) -> None:
    length = pl.col("text").str.len_chars().cast(pl.Int64).sum().over(PAIR)
    if len(over := rows.with_columns(length=length).filter(pl.col("length") > MOST_TEXT_FOR_A_PAIR)):
        head, tail, found = over.select("head", "tail", "length").row(0)
        raise DsreError(
            f"The text for {head!r} and {tail!r} has {found:,} characters, and the limit is {MOST_TEXT_FOR_A_PAIR:,}.\n"
            "Give only the sentences with both names, or use `dsre extract` for a corpus."
        )
