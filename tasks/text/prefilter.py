"""Choose the regions of a text that are worth tokenising: runs of whole sentences that may hold two names."""

import numpy as np
import polars as pl

from dsre.tasks.text.characters import Characters
from dsre.tasks.text.language import Tokeniser


def candidate_regions(
    characters: Characters, hits: pl.DataFrame, tokeniser: Tokeniser
) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts and ends of the regions that have hits of two different entities."""
    paragraphs = _with_two_names(characters.starts, hits)
    divisible = [at for at in paragraphs.tolist() if tokeniser.splits_by_word(characters.paragraphs[at])]
    bounds = np.sort(
        np.concatenate([characters.starts, _certain_sentence_starts(characters, divisible, hits, tokeniser)])
    )
    kept = _with_two_names(bounds, hits)
    return bounds[kept], bounds[kept + 1]


def _with_two_names(bounds: np.ndarray, hits: pl.DataFrame) -> np.ndarray:
    regions, entities = bounds.searchsorted(hits["start"].to_numpy(), "right") - 1, hits["entity"].to_numpy()
    return np.unique(regions[1:][(regions[1:] == regions[:-1]) & (entities[1:] != entities[:-1])])


def _certain_sentence_starts(
    characters: Characters, paragraphs: list[int], hits: pl.DataFrame, tokeniser: Tokeniser
) -> np.ndarray:
    """Return the offsets where a sentence must start: at a capital after a word whose last token is a full stop."""
    stops = np.flatnonzero(characters.codes[:-2] == ord("."))
    stops = stops[characters.is_space[stops + 1] & np.isin(characters.paragraph_at(stops), paragraphs)]
    stops = stops[characters.paragraph_at(stops) == characters.paragraph_at(stops + 2)]
    reach = np.maximum.accumulate(np.append(0, hits["end"].to_numpy()))  # no sentence ends inside a name
    stops = stops[reach[hits["start"].to_numpy().searchsorted(stops, "right")] <= stops]
    spaces = np.append(-1, np.flatnonzero(characters.is_space))
    words = characters.slices(spaces[spaces.searchsorted(stops) - 1] + 1, stops + 1)
    is_sure = [
        following.isupper() and following.isalpha() and len(tokens) > 1 and tokens[-1] == "." and tokens[-2].isalnum()
        for tokens, following in zip(
            map(tokeniser.__getitem__, words), characters.slices(stops + 2, stops + 3), strict=True
        )
    ]
    return stops[np.array(is_sure, bool)] + 2
