"""Turn the spans that were proposed for one document into entities, so that each entity has one id however it is spelt.

Offsets are into the text of a whole batch of documents.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dsre.tasks.text.name_forms import (
    LEGAL_FORM,
    ROLE,
    abbreviations,
    bare,
    is_person,
    name_key,
    name_words,
    shortens_organization,
    shortens_person,
    surname,
    words_in,
)
from dsre_model.schema import NEW, VALUE_TYPES

_LOCATION = "location"
_MOST_NAMESAKES = 50  # that a short form is compared with, or a list of one family would take quadratic time


class Known(NamedTuple):
    """This is an entity that has an id already: the KB's, the user's, or a value's."""

    id: str
    name: str
    type: str | None


class Span(NamedTuple):
    """A span may name an entity. Its `type` is what NER takes it for."""

    start: int
    end: int
    known: Known | None = None
    type: str | None = None


@dataclass(eq=False)
class Entity:
    """An entity gathers the spans that name it in one document."""

    known: Known | None
    spans: list[tuple[int, int]] = field(default_factory=list)
    spellings: Counter[str] = field(default_factory=Counter)
    votes: Counter[str] = field(default_factory=Counter)  # for its type

    @property
    def fullest(self) -> str:
        return max(self.spellings, key=lambda name: (len(name), self.spellings[name], name))

    @property
    def name(self) -> str:
        return (self.known and self.known.name) or self.fullest

    @property
    def id(self) -> str:
        return self.known.id if self.known else NEW + name_key(self.fullest)

    @property
    def type(self) -> str | None:
        """Return NER's type even for an entity of the KB, so that training sees the mistakes that extraction will."""
        return next(iter(dict(self.votes.most_common(1))), self.known and self.known.type)

    @property
    def is_value(self) -> bool:
        return _is_value(self)

    @property
    def is_person(self) -> bool:
        return is_person(self.known.type if self.known else None) or is_person(self.type)

    def add(self, text: str, span: Span) -> None:
        self.spans.append((span.start, span.end))
        self.spellings[written := " ".join(text[span.start : span.end].split())] += 1
        if span.type:
            self.votes[span.type] += len(written.split())  # a full name shows its type better than a short one

    def absorb(self, other: "Entity") -> None:
        self.known = self.known or other.known
        self.spans += other.spans
        self.spellings += other.spellings
        self.votes += other.votes


def link(
    text: str, bounds: tuple[int, int], spans: Sequence[Span], title: str | None, in_kb: Mapping[str, Known]
) -> list[Entity]:
    """Return a document's entities, with their short forms. `in_kb` has the entities of other spellings of KB names."""
    spans, abbreviated = _with_definitions(text, bounds, _with_legal_forms(text, spans))
    entities = by_name(text, spans, in_kb, abbreviated)
    entities = _merged_short_forms(entities, title)
    _add_further_spans(text, bounds, entities, title)
    return entities


def without_overlaps(spans: Iterable[Span]) -> list[Span]:
    """Choose among overlapping spans, and give each of the chosen the type that NER gave its place.

    A known entity stays unless a longer name holds it, as "University of Tarnow" holds "Tarnow". A common noun stays
    even then. Among new names the earlier in `spans` wins.
    """
    spans, nested = list(spans), list[Span]()
    known = sorted((span for span in spans if span.known), key=lambda span: (span.start - span.end, span.start))
    chosen: dict[int, Span] = {}  # by each character that it covers
    for span in (*known, *(span for span in spans if not span.known)):
        rivals = {chosen[at] for at in range(span.start, span.end) if at in chosen}
        if not rivals or (not span.known and all(_holds(span, rival) for rival in rivals)):
            chosen |= dict.fromkeys(range(span.start, span.end), span)
            nested += [rival for rival in rivals if _is_modified(rival, span)]
        elif len(rivals) == 1 and not (rival := rivals.pop()).type and not span.known and not _is_value(rival):
            chosen |= dict.fromkeys(range(rival.start, rival.end), rival._replace(type=span.type))
    return sorted({*chosen.values(), *nested}, key=lambda span: (span.start, -span.end))


def _is_value(found: Span | Entity) -> bool:
    return found.known is not None and found.known.type in VALUE_TYPES


def _is_modified(inner: Span, name: Span) -> bool:
    """Tell whether a longer name may be only a common noun of the KB with a modifier, as "peripheral edema" is."""
    return inner.known is not None and inner.known.type == name.type and inner.known.name[:1].islower()


def _holds(name: Span, other: Span) -> bool:
    """Tell whether a new name takes the place of a span inside it. Of values, only a year or a number is in names."""
    is_inside = name.start <= other.start and other.end <= name.end and name[:2] != other[:2]
    return is_inside and not (other.known and _is_value(other) and "-" in other.known.id)


def _with_legal_forms(text: str, spans: Sequence[Span]) -> list[Span]:
    """Extend each company's name over a following "Inc", which NER may have taken for a name of its own."""
    extended: list[Span] = []
    for span in spans:
        if extended and span.start < extended[-1].end and LEGAL_FORM.search(text, extended[-1].start, extended[-1].end):
            continue
        form = None if _is_value(span) else LEGAL_FORM.match(text, span.end)
        is_in_longer_name = form and form[0][-1] != "." and re.match(r" [A-Z]|-", text[form.end() : form.end() + 2])
        extended.append(span._replace(end=form.end()) if form and not is_in_longer_name else span)
    return extended


def _with_definitions(text: str, bounds: tuple[int, int], spans: list[Span]) -> tuple[list[Span], dict[str, Span]]:
    """Apply the abbreviations that the text defines. Return the spans, and the long form of each abbreviation."""
    long_forms: dict[str, Span] = {}
    for start, end, short_start, short_end in abbreviations(text, *bounds):
        letters = text[short_start:short_end]
        short = next((span for span in spans if span[:2] == (short_start, short_end)), None)
        inside = [span for span in spans if span.start < end and start < span.end]
        if inside and inside[-1].end == end and inside[-1].start <= start:
            long_form = inside[-1]
        elif short and short.known and _may_stand_for(short.known, letters, text[start:end]):
            long_form = Span(start, end, short.known, short.type)
        elif short and short.known and not inside:  # here the letters stand for something else
            spans = [span for span in spans if text[span.start : span.end] != letters]
            continue
        elif kind := next((span for span in (short, *inside) if span and span.type and span.end >= end), None):
            long_form = Span(min([start, *(span.start for span in inside)]), end, None, kind.type)
        else:
            continue
        long_forms[letters] = long_form
        replaced = [long_form, Span(short_start, short_end)]
        spans = [span for span in spans if span.end <= long_form.start or span.start >= short_end] + replaced
        spans.sort(key=lambda span: span.start)
    return spans, long_forms


def _may_stand_for(known: Known, letters: str, long_form: str) -> bool:
    """Tell whether the KB's entity for an abbreviation may be the one that the text spells out."""
    stems = [{word[:5] for word in re.findall(r"\w{4,}", name.lower())} for name in (known.name, long_form)]
    return known.name == letters or bool(stems[0] & stems[1])


def by_name(
    text: str, spans: Iterable[Span], in_kb: Mapping[str, Known], long_forms: Mapping[str, Span] | None = None
) -> list[Entity]:
    """Gather the spans that have one id, or surely one name."""
    entities: dict[str, Entity] = {}
    for span in spans:
        meant = (long_forms or {}).get(text[span.start : span.end], span)
        written = text[meant.start : meant.end]
        known = meant.known or in_kb.get(written) or in_kb.get(bare(written))
        entities.setdefault(known.id if known else NEW + name_key(written), Entity(known)).add(text, span)
    keys = {name_key(name): each for each in entities.values() if each.known for name in each.spellings}
    for key, entity in keys.items():
        if (twin := entities.get(NEW + key)) and not twin.known:
            entity.absorb(entities.pop(NEW + key))
    return list(entities.values())


def _merged_short_forms(entities: list[Entity], title: str | None) -> list[Entity]:
    """Merge each short form into the one fuller name that it fits. One that fits several is left out."""
    by_word: dict[str, list[Entity]] = defaultdict(list)
    kept = [entity for entity in entities if entity.is_value]
    for entity in sorted((each for each in entities if not each.is_value), key=lambda each: -len(each.fullest)):
        words = name_words(entity.fullest.lower())
        fuller = [other for other in by_word[words[-1]][:_MOST_NAMESAKES] if _shortens(entity, other)] if words else []
        if len(fuller) > 1:
            fuller = [each for each in fuller if each.type == entity.type or each.is_person] or fuller
            fuller = _the_topic(fuller, title)
        if len(fuller) == 1:
            if words == [surname(name_words(fuller[0].fullest.lower()))] and is_person(entity.type):
                entity.votes += entity.votes + entity.votes  # hardly anything but a person goes by its last word
            fuller[0].absorb(entity)
        elif not fuller or entity.known:
            kept.append(entity)
            for word in {word for name in entity.spellings for word in words_in(name.lower())}:
                by_word[word].append(entity)
    return kept


def _the_topic(entities: list[Entity], title: str | None) -> list[Entity]:
    """Return the entity that the title names, since a text about it means it by a short form. Else return all."""
    named = [each for each in entities if title and (title in each.spellings or shortens_person(title, each.fullest))]
    return named if len(named) == 1 else entities


def _shortens(short: Entity, full: Entity) -> bool:
    name, words, others = short.fullest, name_words(short.fullest), name_words(full.fullest)
    if (short.known and full.known) or not others or not name[0].isupper():
        return False
    if short.known and short.known.type and not short.is_person:
        return False
    if " of " not in full.fullest and any(shortens_person(name, spelling) for spelling in full.spellings):
        is_surname = words[-1] == surname(others) and is_person(short.type) and not full.known
        if full.is_person or is_surname or (len(words) > 1 and short.type != _LOCATION):
            return short.type != _LOCATION or full.is_person
    return not short.known and short.type != _LOCATION and shortens_organization(name, full.fullest)


def _add_further_spans(text: str, bounds: tuple[int, int], entities: Sequence[Entity], title: str | None) -> None:
    """Look for the entities' spellings and short forms in the rest of the document."""
    meanings: dict[str, list[Entity]] = defaultdict(list)
    taken = bytearray(bounds[1] - bounds[0])
    for entity in entities:
        for start, end in entity.spans:
            taken[start - bounds[0] : end - bounds[0]] = b"\1" * (end - start)
        for form in () if entity.is_value else set(_forms(entity)):
            meanings[form].append(entity)
    for form in sorted(meanings, key=lambda form: (-len(form), form)):
        spelt_so = [each for each in meanings[form] if form in each.spellings]
        if len(meant := _the_topic(spelt_so or meanings[form], title)) == 1:
            for start, end in occurrences(text, bounds, form):
                if taken.find(1, start - bounds[0], end - bounds[0]) < 0 and _stands_alone(text, start, end):
                    taken[start - bounds[0] : end - bounds[0]] = b"\1" * (end - start)
                    meant[0].add(text, Span(start, end))


def _forms(entity: Entity) -> Iterator[str]:
    """Yield the spellings that may stand for the entity later in its document."""
    for name in entity.spellings:
        yield from (name, bare(name))
        if entity.is_person and len(words := name_words(name)) > 1 and " of " not in name:
            first, last = words[0], surname(words)
            yield from (word for word in (first, last) if len(word) > 2 and word[0].isupper())
            yield from (f"{first} {last}", f"{first[0]}. {last}")
            yield " ".join([*(f"{word[0]}." for word in words[: words.index(last)]), last])


def occurrences(text: str, bounds: tuple[int, int], form: str) -> Iterator[tuple[int, int]]:
    """Yield the spans between the bounds where the form stands as whole words."""
    start = text.find(form, *bounds) if len(form) > 1 else -1
    while start >= 0:
        end = start + len(form)
        if not text[start - 1 : start].isalnum() and not text[end : end + 1].isalnum():
            yield start, end
        start = text.find(form, end, bounds[1])


_NAME_BEFORE = re.compile(rf"(?:[^.!?\n] +(?!(?:{ROLE})\b)[A-Z][\w.]*\w|\b[A-Z]\.)[ -]$").search
_NAME_AFTER = re.compile(r"[ -][A-Z]").match


def _stands_alone(text: str, start: int, end: int) -> bool:
    """Tell "Voss" from a part of "Jan Voss" or "Voss Street", whose other word nothing has found."""
    return not text[start].isupper() or not (_NAME_BEFORE(text[max(start - 30, 0) : start]) or _NAME_AFTER(text, end))
