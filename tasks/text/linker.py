"""Find the entities of whole documents, from the KB's names, NER, values, titles and the user's own spans."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise

from dsre.storage.readers.docred import DOCRED_TYPES
from dsre.storage.readers.documents import LinkedSpan
from dsre.tasks.config.schema import Reading
from dsre.tasks.text.characters import Characters
from dsre.tasks.text.entities import Entity, Known, Span, by_name, link, occurrences, without_overlaps
from dsre.tasks.text.name_forms import bare, kb_spellings, name_key
from dsre.tasks.text.names import Gazetteer
from dsre.tasks.text.proper_names import is_title_case
from dsre.tasks.text.sections import Section
from dsre.tasks.text.values import ValueReader, apart_from
from dsre_model.schema import NEW, VALUE_TYPES, Name

_LONGEST_TITLE = 100  # characters


class Linker:
    """Gives each section of a batch its entities. All offsets are into the batch's `Characters`."""

    def __init__(self, gazetteer: Gazetteer, reading: Reading) -> None:
        self.gazetteer, self.reading = gazetteer, reading

    @cached_property
    def values(self) -> ValueReader:
        return ValueReader(self.reading.language, self.reading.date_format)

    def entities(
        self,
        characters: Characters,
        sections: Sequence[Section],
        matches: Sequence[Span],
        names: Sequence[Span],
        only_given: bool,
    ) -> list[list[Entity]]:
        """Return each section's entities. `matches` are the KB's names, and `names` are NER's.

        With `only_given`, a section that has the user's spans gets no other name.
        """
        text, starts = characters.text, characters.starts.tolist()
        firsts = list(accumulate((len(section.paragraphs) for section in sections), initial=0))
        bounds = [starts[first] for first in firsts]
        values, others = (_by_section(spans, bounds) for spans in (self._values(text), [*matches, *names]))
        given = [
            list(_in_batch(section, starts[first:last], text)) if section.spans else []
            for section, (first, last) in zip(sections, pairwise(firsts), strict=True)
        ]
        titles = list(map(_title, sections))
        written = {text[span.start : span.end] for span in names} | {span.name for own in given for span in own}
        in_kb = self._in_kb(filter(None, [*written, *(titles if self.reading.ner else ())]))
        by_id = self.gazetteer.by_id(form for own in given for span in own if span.id for form in _id_forms(span.id))

        found = []
        for number, own_bounds in enumerate(pairwise(bounds)):
            spans, title = values[number], titles[number]
            is_closed = only_given and sections[number].spans is not None
            if not is_closed:
                spans += [
                    *(_title_spans(text, own_bounds, title) if title and self.reading.ner else ()),
                    *others[number],
                ]
            if fixed := [self._given(span, in_kb, by_id) for span in given[number]]:
                covered = {at for span in fixed for at in range(span.start, span.end)}
                spans = [span for span in spans if covered.isdisjoint(range(span.start, span.end))]
            if self.reading.short_forms and not fixed and not is_closed:
                found.append(link(text, own_bounds, without_overlaps(spans), title, in_kb))
            else:
                found.append(by_name(text, [*fixed, *without_overlaps(spans)], in_kb))
        return found

    def _values(self, text: str) -> list[Span]:
        """Return the batch's dates and numbers, if the KB's relations have any."""
        values = self.values.find(text, self.reading.values) if self.reading.values else []
        listed = self.gazetteer.by_id(value.id for value in values)
        taken = {
            entity_id for entity_id, name, kind in listed.values() if kind not in VALUE_TYPES and name != entity_id
        }
        return [
            Span(start, end, Known(apart_from(taken, value_id), "", kind))
            for start, end, value_id, kind in values
            if "\n\n" not in text[start:end]
        ]

    def _in_kb(self, names: Iterable[str]) -> dict[str, Known]:
        """Return the KB's entity for each name that it lists, perhaps with or without an article or a legal form."""
        spellings = {form: list(kb_spellings(form)) for name in names for form in (name, bare(name))}
        known = self.gazetteer.by_spelling({spelling for own in spellings.values() for spelling in own})
        found = {name: next(filter(None, map(known.get, own)), None) for name, own in spellings.items()}
        return {name: Known(*entity) for name, entity in found.items() if entity}

    def _given(
        self, span: LinkedSpan, in_kb: Mapping[str, Known], by_id: Mapping[str, tuple[str, str, str | None]]
    ) -> Span:
        """Return a user's span with its entity: the KB's by id or else by name, a value, or one that the KB lacks."""
        name = " ".join((span.name or "").split())
        kind = self.reading.ner_types.get(span.type or "") or DOCRED_TYPES.get(span.type or "", span.type)
        if span.id:
            listed = next(filter(None, map(by_id.get, _id_forms(span.id))), None)
            known = Known(*listed) if listed else Known(span.id, "", kind)
        elif values := [v for v in self.values.find(name, self.reading.values) if v.end - v.start == len(name)]:
            known = Known(values[0].id, name, values[0].type)
        else:
            known = in_kb.get(span.name or "") or Known(NEW + name_key(name), name, kind)
        return Span(span.start, span.end, known._replace(type=known.type or kind))


def in_batch(characters: Characters, numbers: Iterable[int], names: Iterable[Sequence[Name]]) -> list[Span]:
    """Convert the names of the paragraphs with these numbers to spans of the batch."""
    starts = characters.starts.tolist()
    return [
        Span(starts[number] + name.start, starts[number] + name.end, None, name.type)
        for number, own in zip(numbers, names, strict=True)
        for name in own
    ]


def _by_section(spans: Iterable[Span], bounds: Sequence[int]) -> list[list[Span]]:
    found: list[list[Span]] = [[] for _ in bounds[1:]]
    for span in spans:
        found[bisect_right(bounds, span.start) - 1].append(span)
    return found


def _in_batch(section: Section, starts: Sequence[int], text: str) -> Iterator[LinkedSpan]:
    """Yield the user's spans with offsets into the batch, cut to their paragraph, and each with a name."""
    own_starts = [paragraph.start for paragraph in section.paragraphs]
    for span in section.spans or ():
        paragraph = section.paragraphs[at := bisect_right(own_starts, span.start) - 1]
        start = starts[at] + span.start - paragraph.start
        written = paragraph.text[span.start - paragraph.start : span.end - paragraph.start]
        if written.strip():
            start, end = start + len(written) - len(written.lstrip()), start + len(written.rstrip())
            yield span._replace(start=start, end=end, name=span.name or text[start:end])


def _id_forms(entity_id: str) -> tuple[str, ...]:
    """Return the ids that a KB may have for it, since PubTator writes D003907 as MESH:D003907 in some files only."""
    return entity_id, entity_id.removeprefix("MESH:"), f"MESH:{entity_id}"


def _title(section: Section) -> str | None:
    """Return the title, or else the id, if it is written like a name. A closing "(album)" is left out."""
    title = re.sub(r"\s+\([^()]*\)$", "", (section.title or section.document_id)[: _LONGEST_TITLE + 1])
    return title if len(title) <= _LONGEST_TITLE and is_title_case(title) else None


def _title_spans(text: str, bounds: tuple[int, int], title: str) -> Iterator[Span]:
    """Yield the places where a sentence uses the title. A line that is only the title may be a headline."""
    in_a_sentence = re.sub(r"(?<= )(?:Is|The|And|Of|In|On|To|For|A)(?= )", lambda word: word[0].lower(), title)
    for start, end in (
        span for form in dict.fromkeys([title, in_a_sentence]) for span in occurrences(text, bounds, form)
    ):
        if text[end : end + 2].strip(".") not in ("\n", "\n\n") and (
            text[start - 1 : start].strip("\n") or text[end] != "\n"
        ):
            yield Span(start, end)
