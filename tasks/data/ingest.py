"""Turn labelled files into the same mentions as align writes."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import combinations, islice
from pathlib import Path

import polars as pl

from dsre.storage.readers.docred import LabelledDocred, is_docred, read_labelled_documents
from dsre.storage.readers.drops import Drops
from dsre.storage.readers.labels import read_label_map
from dsre.storage.readers.mentions import Argument, Row, read_mentions
from dsre.storage.workspace import read_json
from dsre.tasks.config.schema import IngestSettings
from dsre.tasks.data.labelled_documents import TEST_DOCUMENTS, TRAIN_DOCUMENTS, rows_of_document, write_documents
from dsre.tasks.data.mentions import (
    NO_FACTS,
    Mention,
    in_order,
    in_split,
    mention_tables,
    merge_repeats,
    pack,
    stated_facts,
    write_mentions,
)
from dsre.tasks.data.splits import both_ways, pair_draws, split_of, without_pairs
from dsre.tasks.stage import stage
from dsre.tasks.text.language import Tokeniser
from dsre.tasks.text.names import name_table, write_names
from dsre.tasks.text.spans import Span, closest, find_spans, tokenise_around
from dsre_model.errors import DsreError
from dsre_model.schema import PAIR, SPLITS, read_table

_WORD_OR_PUNCTUATION = re.compile(r"\w{1,100}|\S")
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")


class _Unusable(Exception):
    """This is raised for a well-formed row that gives no mention. The message is the reason in the report."""


@stage()
def ingest(
    output: Path,
    *,
    train: Path,
    val: Path | None,
    test: Path,
    relations: Path | None,
    kb: Path | None,
    language: str,
    encodings: Mapping[str, str],
    settings: IngestSettings,
) -> None:
    """Read labelled train, val and test files into mentions, and report the rows that were dropped.

    `kb` is the output of read_kb. If all the files hold documents, those are written too.
    """
    listed = read_label_map(relations, encodings["relations"]) if relations else []
    kb_facts, types = NO_FACTS, {}
    kb_report = read_json(kb / "report.json") if kb else {"read": {}, "dropped": {}}
    if kb:
        kb_facts = pl.DataFrame(read_table(kb / "facts.parquet"))
        types = dict(pl.DataFrame(read_table(kb / "entities.parquet", ["id", "type"])).drop_nulls().iter_rows())
    drops = Drops(kb_report["dropped"])
    reader = _RowReader(language, encodings, settings, types, drops)
    as_published = settings.protocol == "paper"
    if as_published and val:
        drops.add("val file, since the paper protocol has no validation split", val.name)
        val = None
    files = {"test": test, "val": val, "train": train}
    tables = {split: reader.read(path, split) for split, path in files.items() if path}

    if reader.documents.keys() == tables.keys():
        write_documents(reader.documents["test"], output / TEST_DOCUMENTS)
        write_documents([*reader.documents["train"], *reader.documents.get("val", [])], output / TRAIN_DOCUMENTS)

    # Recall counts the facts of dropped test rows too.
    dropped_facts = pl.DataFrame(reader.dropped_test_facts, NO_FACTS.schema, orient="row")
    if as_published:
        mentions = in_order(pl.concat(tables.values())).with_columns(pl.col("relations").list.unique().list.sort())
    else:
        test_pairs = pl.concat([tables["test"].select(PAIR), dropped_facts.select(PAIR)])
        mentions = merge_repeats(
            pl.concat([tables["test"], _disjoint_splits(tables, test_pairs, settings, drops)]), drops
        )

    train_facts = stated_facts(in_split(mentions, "train"))
    write_names(name_table(_entities(in_split(mentions, "train"), kb)), output)
    report = {
        "protocol": settings.protocol,
        "read": kb_report["read"] | reader.rows,
        "training_labels_added_to_the_map": sorted(set(train_facts["relation"]) - set(listed)) if relations else [],
        "overlap": _shared_pairs(tables),
    }
    write_mentions(output, [mentions], kb_facts if len(kb_facts) else train_facts, report, drops, listed, dropped_facts)


def _entities(train: pl.DataFrame, kb: Path | None) -> pl.DataFrame:
    """Return the entities that a model should know by name: train's, and any others that the KB names."""
    sides = [train.select(id=f"{side}_id", name=f"{side}_name", type=f"{side}_type") for side in ("head", "tail")]
    named = pl.concat(sides).with_columns(pl.col("name").str.replace_all("_", " ")).unique().sort(pl.all())
    named = named.group_by("id").agg(pl.col("name", "type").first(), aliases=pl.col("name").slice(1))
    if not kb:
        return named
    others = pl.DataFrame(read_table(kb / "entities.parquet", named.columns)).filter(pl.col("id") != pl.col("name"))
    return pl.concat([named, others.join(named, on="id", how="anti")])


def _shared_pairs(tables: dict[str, pl.DataFrame]) -> dict[str, int]:
    pairs = {split: tables[split].select(PAIR).unique() for split in SPLITS if split in tables}
    return {
        f"pairs of {a} that were also in {b}, in either direction": len(pairs[a])
        - len(without_pairs(pairs[a], pairs[b]))
        for a, b in combinations(pairs, 2)
    }


def _disjoint_splits(
    tables: dict[str, pl.DataFrame], test_pairs: pl.DataFrame, settings: IngestSettings, drops: Drops
) -> pl.DataFrame:
    """Return train and val with no pair in two splits. A shared pair stays in test, or else in val."""

    def remove(table: pl.DataFrame, pairs: pl.DataFrame, reason: str) -> pl.DataFrame:
        shared = table.join(both_ways(pairs), on=PAIR, how="semi", maintain_order="left")
        drops.count(reason, len(shared), shared["place"])
        return without_pairs(table, pairs)

    train = remove(tables["train"], test_pairs, "train rows whose pair is also in test")
    val = remove(tables.get("val", train.clear()), test_pairs, "val rows whose pair is also in test")
    if val.is_empty():
        return train.with_columns(split=split_of(pl.lit(pair_draws(train)), 0, settings.val_share))
    return pl.concat([val, remove(train, val, "train rows whose pair is also in val")])


class _RowReader:
    """This turns the rows of labelled files into mentions, and counts the rows that it drops."""

    def __init__(
        self, language: str, encodings: Mapping[str, str], settings: IngestSettings, types: dict[str, str], drops: Drops
    ) -> None:
        self.language, self.encodings, self.settings, self.types = language, encodings, settings, types
        self.drops = drops
        self.rows: dict[str, int] = {}
        self.documents: dict[str, list[LabelledDocred]] = {}  # by split
        self.dropped_test_facts: list[tuple[str, str, str]] = []

    def read(self, path: Path, split: str) -> pl.DataFrame:
        """Return a file's mentions, each with its row's `place`."""
        places: list[str] = []
        before = self.drops.counts.copy()
        tables = list(mention_tables(self._mentions(path, split, places)))
        if not tables:
            reason = next((f": they are {reason}" for reason, _ in (self.drops.counts - before).most_common(1)), "")
            raise DsreError(
                f"{path} has no usable row{reason}.\n"
                'Offsets are half-open, over tokens with "token" and over characters with "text". '
                "If names differ from the words that they span, set check_names = false under [ingest]."
            )
        return pl.concat(tables).with_columns(place=f"{path.name}, " + pl.Series(places))

    def _rows(self, path: Path, split: str) -> Iterator[tuple[str, Row]]:
        if not is_docred(path, encoding := self.encodings[split]):
            yield from read_mentions(path, encoding, self.drops)
            return
        for place, document in read_labelled_documents(path, encoding):
            self.documents.setdefault(split, []).append(document)
            yield from ((place, row) for row in rows_of_document(document))

    def _mentions(self, path: Path, split: str, places: list[str]) -> Iterator[Mention]:
        count = 0
        for place, row in self._rows(path, split):
            count += 1
            try:
                yield self._mention(row, split)
                places.append(place)
            except _Unusable as reason:
                self.drops.add(str(reason), f"{path.name}, {place}")
                if split == "test":
                    self.dropped_test_facts += [(row.head.key, label, row.tail.key) for label in row.relations]
        self.rows[f"{split}_rows"] = count

    def _mention(self, row: Row, split: str) -> Mention:
        head_id, tail_id = row.head.key, row.tail.key
        if head_id == tail_id:
            raise _Unusable("rows that pair an entity with itself")
        if _is_longer(row, self.settings.max_sentence_tokens):
            raise _Unusable("rows longer than max_sentence_tokens")
        if row.tokens is not None:
            tokens, text = row.tokens, " ".join(row.tokens)
            head, tail = _span_within(row.head, len(tokens)), _span_within(row.tail, len(tokens))
            head_characters, tail_characters = _characters(tokens, head), _characters(tokens, tail)
        else:
            text = row.text
            if row.head.pos is None:
                head_characters, tail_characters = _locate(row, text)
            else:
                head_characters, tail_characters = _span_within(row.head, len(text)), _span_within(row.tail, len(text))
            tokenise = str.split if row.is_tokenised else _tokeniser(self.language)
            tokens, head, tail = tokenise_around(text, head_characters, tail_characters, tokenise)
        if head == tail:
            raise _Unusable("rows whose head and tail have the same span")
        return Mention(
            *(head_id, tail_id, pack(tokens, text), *head, *tail, text, *head_characters, *tail_characters),
            self._name(row.head, text[slice(*head_characters)]),
            self._name(row.tail, text[slice(*tail_characters)]),
            row.head.type or self.types.get(head_id),
            row.tail.type or self.types.get(tail_id),
            row.relations,
            split,
        )

    def _name(self, argument: Argument, spanned: str) -> str:
        name = argument.name or spanned
        differs = self.settings.check_names and name != spanned and _letters(name) != _letters(spanned)
        if differs or not spanned.strip():
            raise _Unusable("rows whose offsets do not cover the entity's name")
        return name


def _is_longer(row: Row, limit: int) -> bool:
    """Tell whether a row has too many tokens. To spare tokenising it, a text's words and punctuation are counted."""
    if row.tokens is not None:
        return len(row.tokens) > limit
    return len(row.text) > limit and any(islice(_WORD_OR_PUNCTUATION.finditer(row.text), limit, None))


def _span_within(argument: Argument, length: int) -> Span:
    if argument.pos is None or not 0 <= argument.pos[0] < argument.pos[1] <= length:
        raise _Unusable("rows whose offsets are empty or outside the sentence")
    return argument.pos


def _characters(tokens: list[str], span: Span) -> Span:
    """Convert a token span to a character span in the tokens joined by spaces."""
    end = len(" ".join(tokens[: span[1]]))
    return end - len(" ".join(tokens[slice(*span)])), end


def _locate(row: Row, text: str) -> tuple[Span, Span]:
    spans = closest(find_spans(row.head.name or "", text), find_spans(row.tail.name or "", text))
    if spans is None:
        raise _Unusable("rows with a name that is not in the sentence")
    return spans


def _letters(text: str) -> str:
    """Return a name without its case, accents, spacing and punctuation."""
    return _NOT_ALPHANUMERIC.sub("", unicodedata.normalize("NFKD", text).casefold())


@cache
def _tokeniser(language: str) -> Callable[[str], list[str]]:
    return Tokeniser(language).word_by_word  # only rows with "text" pay for importing spaCy
