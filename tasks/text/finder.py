"""Find the sentences, tokens and entity spans of many paragraphs at once. Sentences and tokens are spaCy's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from dsre.tasks.text.characters import Characters
from dsre.tasks.text.language import Tokeniser
from dsre.tasks.text.names import Gazetteer
from dsre.tasks.text.prefilter import candidate_regions
from dsre.tasks.text.tokens import Tokens, tokenise
from dsre_model.features.lists import concatenated_ranges, nest


class NerSpan(NamedTuple):
    """This is a span that named-entity recognition found, whose entity the KB may lack."""

    paragraph: int
    start: int  # characters, in the paragraph
    end: int
    id: str
    name: str
    type: str | None


class Found(NamedTuple):
    """These three tables hold what the finder found in a batch of paragraphs."""

    entities: pl.DataFrame  # id, name, type: the KB's, and then those that NER found
    sentences: pl.DataFrame  # paragraph, start in that paragraph, text, tokens
    # In the text's order: sentence, entity as in `Gazetteer.hits`, and start, end, char_start, char_end in the sentence
    spans: pl.DataFrame


class MentionFinder:
    """The finder splits paragraphs into sentences and tokens, and finds the gazetteer's names in them."""

    def __init__(self, tokeniser: Tokeniser, gazetteer: Gazetteer) -> None:
        self.tokeniser, self.gazetteer = tokeniser, gazetteer

    def find(self, paragraphs: Sequence[str], prefilter: bool = True, ner_spans: Sequence[NerSpan] = ()) -> Found:
        """Return the paragraphs' sentences and entity spans, with offsets into the text as written.

        With `prefilter`, sentences that cannot hold two names may be left out.
        """
        characters = Characters(paragraphs)
        hits, known = self.gazetteer.hits(characters), self.gazetteer.entities
        if ner_spans:
            hits, known = _with_ner_spans(characters, hits, known, ner_spans)
        whole = characters.starts[:-1], characters.starts[1:]
        regions = candidate_regions(characters, hits, self.tokeniser) if prefilter else whole
        tokens = tokenise(characters, *regions, self.tokeniser)
        starts, ends, entities = _matches(characters, hits, tokens)

        lasts = tokens.ends.searchsorted(ends)
        tokens = tokens.with_full_stops_split(lasts[tokens.ends[lasts] > ends])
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
        return Found(known, pl.DataFrame(sentences), pl.DataFrame(spans))


def _with_ner_spans(
    characters: Characters, hits: pl.DataFrame, entities: pl.DataFrame, ner_spans: Sequence[NerSpan]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Add the NER spans to the hits and the entities, except those that overlap a name of the KB."""
    found = pl.DataFrame(ner_spans, dict.fromkeys(NerSpan._fields[:3], pl.Int64) | entities.schema, orient="row")
    found = found.with_columns(pl.col("start", "end") + pl.Series(characters.starts[found["paragraph"].to_numpy()]))
    reach = np.maximum.accumulate(np.append(0, hits["end"].to_numpy()))
    found = found.filter(
        reach[hits["start"].to_numpy().searchsorted(found["end"].to_numpy())] <= found["start"].to_numpy()
    )
    found = found.with_columns(entity=pl.int_range(pl.len()) + len(entities)).with_columns(
        pl.col("entity").first().over("id", "name", "type")
    )
    hits = pl.concat([hits, found.select(hits.columns)], how="vertical_relaxed").sort("start", "end")
    return hits, pl.concat([entities, found.select(entities.columns)])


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
