"""Find the sentences, tokens and entity spans of many documents at once. Sentences and tokens are spaCy's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from dsre.tasks.config.schema import Reading
from dsre.tasks.text.characters import Characters
from dsre.tasks.text.entities import Known, Span
from dsre.tasks.text.language import Tokeniser
from dsre.tasks.text.linker import Linker, in_batch
from dsre.tasks.text.names import Gazetteer
from dsre.tasks.text.prefilter import candidate_regions
from dsre.tasks.text.recogniser import Recogniser
from dsre.tasks.text.sections import Section
from dsre.tasks.text.shared_names import settled
from dsre.tasks.text.tokens import Tokens, tokenise
from dsre_model.features.lists import concatenated_ranges, nest


class Found(NamedTuple):
    """This holds what the finder found in a batch of sections."""

    entities: pl.DataFrame  # id, name, type
    sentences: pl.DataFrame  # paragraph, start in that paragraph, text, tokens
    # In the text's order: sentence, entity's row or a negative number for a shared name, and start, end, char_start and
    # char_end in the sentence
    spans: pl.DataFrame
    is_whole: bool  # whether every sentence was read


class MentionFinder:
    """The finder reads sections as tokens and sentences, then spans, then entities."""

    def __init__(self, tokeniser: Tokeniser, gazetteer: Gazetteer, reading: Reading) -> None:
        self.tokeniser, self.gazetteer, self.reading = tokeniser, gazetteer, reading
        self.linker = Linker(gazetteer, reading)

    def find(
        self,
        sections: Sequence[Section],
        prefilter: bool = True,
        recognisers: Sequence[Recogniser] = (),
        only_given: bool = True,
    ) -> Found:
        """Return the sections' sentences and entity spans, with offsets into the text as written.

        With `prefilter`, sentences that cannot hold two names may be left out. With `only_given`, a section that has
        the user's spans gets no other name.
        """
        characters = Characters([paragraph.text for section in sections for paragraph in section.paragraphs])
        owners = np.repeat(np.arange(len(sections)), [len(section.paragraphs) for section in sections])
        names: list[Span] = []
        if recognisers:
            unread = [at for at, owner in enumerate(owners.tolist()) if not only_given or sections[owner].spans is None]
            texts = [characters.paragraphs[at] for at in unread]
            names = [span for recognise in recognisers for span in in_batch(characters, unread, recognise(texts))]

        hits, known = self.gazetteer.hits(characters), self.gazetteer.entities
        types = {span[:2]: span.type for span in reversed(names)}
        hits = settled(
            hits, owners[characters.paragraph_at(hits["start"].to_numpy())], types, self.gazetteer.candidates
        )
        links = bool(recognisers) or self.reading.links_entities or any(each.spans is not None for each in sections)
        whole = characters.starts[:-1], characters.starts[1:]
        regions = candidate_regions(characters, hits, self.tokeniser) if prefilter and not links else whole
        tokens = tokenise(characters, *regions, self.tokeniser)
        starts, ends, entities = _matches(characters, hits, tokens)
        if links:
            known, starts, ends, entities = self._linked(
                characters, sections, (starts, ends, entities), names, only_given
            )

        tokens = tokens.split_at(characters, np.append(starts, ends))
        firsts, stops = tokens.starts.searchsorted(starts), tokens.starts.searchsorted(ends)
        _keep_names_whole(characters, tokens, firsts, stops)

        bounds = np.append(np.flatnonzero(tokens.starts_sentence), len(tokens.starts_sentence))
        offsets = tokens.starts[bounds[:-1]]
        paragraph, sentence = characters.paragraph_at(offsets), bounds.searchsorted(firsts, "right") - 1
        sentences = {
            "paragraph": paragraph,
            "start": offsets - characters.starts[paragraph],
            "text": pl.Series(characters.slices(offsets, tokens.ends[bounds[1:] - 1]), dtype=pl.String),
            "tokens": pl.Series(nest(tokens.texts, np.diff(bounds))),
        }
        spans = {
            "sentence": sentence,
            "entity": entities,
            "start": firsts - bounds[sentence],
            "end": stops - bounds[sentence],
            "char_start": starts - offsets[sentence],
            "char_end": ends - offsets[sentence],
        }
        return Found(known, pl.DataFrame(sentences), pl.DataFrame(spans), regions is whole)

    def _linked(
        self,
        characters: Characters,
        sections: Sequence[Section],
        matches: tuple[np.ndarray, ...],
        names: Sequence[Span],
        only_given: bool,
    ) -> tuple[pl.DataFrame, np.ndarray, np.ndarray, np.ndarray]:
        """Return a row for each entity of each section, and the starts, ends and entities of all their spans."""
        rows = np.column_stack(matches)
        shared, rows = rows[rows[:, 2] < 0], rows[rows[:, 2] >= 0]
        listed = zip(rows.tolist(), self.gazetteer.entities[rows[:, 2]].iter_rows(), strict=True)
        unsettled = {(start, end) for start, end, _ in shared.tolist()}  # they are the KB's, so they are no new names
        by_section = self.linker.entities(
            characters,
            sections,
            [Span(start, end, Known(*entity)) for (start, end, _), entity in listed],
            [span for span in names if span[:2] not in unsettled],
            only_given,
        )
        entities = [entity for own in by_section for entity in own]
        spans = [(*span, number) for number, entity in enumerate(entities) for span in set(entity.spans)]
        found = np.array(spans, np.int64).reshape(-1, 3)
        found = found[characters.paragraph_at(found[:, 0]) == characters.paragraph_at(found[:, 1])]
        is_taken = np.zeros(len(characters.text), bool)
        is_taken[concatenated_ranges(found[:, 0], found[:, 1] - found[:, 0])] = True
        found = np.concatenate([found, shared[~is_taken[shared[:, 0]]]])
        table = pl.DataFrame([(e.id, e.name, e.type) for e in entities], self.gazetteer.entities.schema, orient="row")
        starts, ends, numbers = found[np.lexsort(found.T[::-1])].T
        return table, starts, ends, numbers


def _matches(characters: Characters, hits: pl.DataFrame, tokens: Tokens) -> list[np.ndarray]:
    """Return the starts, ends and entities of the hits that are whole tokens.

    Where hits overlap, the one with the most tokens wins, and then the leftmost.
    """
    columns = hits.select("start", "end", "entity").to_numpy().T
    starts, ends = hits["start"].to_numpy(), hits["end"].to_numpy()
    firsts, lasts = tokens.starts.searchsorted(starts), tokens.ends.searchsorted(ends)
    token_starts, token_ends = np.append(tokens.starts, -1), np.append(tokens.ends, -1)
    keeps_full_stop = (
        (token_ends[lasts] == ends + 1) & (characters.codes[ends] == ord(".")) & (token_starts[lasts] < ends)
    )
    whole = np.flatnonzero((token_starts[firsts] == starts) & ((token_ends[lasts] == ends) | keeps_full_stop))
    order = whole[np.lexsort((-ends[whole], firsts[whole], (firsts - lasts)[whole]))]
    taken, chosen = bytearray(len(token_starts)), []
    for hit, first, stop in zip(order.tolist(), firsts[order].tolist(), (lasts[order] + 1).tolist(), strict=True):
        if taken.find(1, first, stop) < 0:
            taken[first:stop] = b"\1" * (stop - first)
            chosen.append(hit)
    return list(columns[:, sorted(chosen)])


def _keep_names_whole(characters: Characters, tokens: Tokens, firsts: np.ndarray, stops: np.ndarray) -> None:
    """Undo the sentence breaks inside a name, or after its own punctuation, as in "Yahoo! hired her"."""
    tokens.starts_sentence[concatenated_ranges(firsts + 1, stops - firsts - 1)] = False
    text, starts = characters.text, tokens.starts
    for stop in stops[np.isin(characters.codes[tokens.ends[stops - 1] - 1], list(b".!?"))].tolist():
        for at in range(stop, len(starts)):
            if tokens.starts_region[at]:
                break
            if text[starts[at]].isalnum():
                if not text[starts[at]].isupper() or text[starts[stop]] in ",;:":
                    tokens.starts_sentence[at] = False
                break
