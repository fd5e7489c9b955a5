"""Tokenise many regions of text into columns, and find where their sentences start."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsre.tasks.text.characters import Characters
from dsre.tasks.text.language import PUNCTUATION, SENTENCE_END, WORD, Tokeniser
from dsre_model.features.lists import concatenated_ranges, offsets_of


@dataclass
class Tokens:
    """These columns have a row for each token, in the text's order."""

    texts: pa.Array
    starts: np.ndarray  # in characters
    ends: np.ndarray
    starts_region: np.ndarray
    starts_sentence: np.ndarray

    def split_at(self, characters: Characters, offsets: np.ndarray) -> "Tokens":
        """Return a copy in which no token runs across any of these offsets, as "K." does at the end of "Studio K"."""
        offsets = np.unique(offsets)
        owners = self.ends.searchsorted(offsets, "right")
        is_inside = np.append(self.starts, len(characters.text))[owners] < offsets
        if not is_inside.any():
            return self
        offsets, owners, count = offsets[is_inside], owners[is_inside], len(self.starts)
        starts, ends = np.insert(self.starts, owners + 1, offsets), np.insert(self.ends, owners, offsets)
        order = np.insert(np.arange(count), owners, owners)
        parts = np.flatnonzero(np.isin(order, owners))
        order[parts] = count + np.arange(len(parts))
        written = pa.array(characters.slices(starts[parts], ends[parts]), pa.string())
        return Tokens(
            pa.concat_arrays([self.texts, written]).take(order),
            starts,
            ends,
            np.insert(self.starts_region, owners + 1, False),
            np.insert(self.starts_sentence, owners + 1, False),
        )


def tokenise(characters: Characters, starts: np.ndarray, ends: np.ndarray, tokeniser: Tokeniser) -> Tokens:
    """Return the tokens of the regions with these starts and ends."""
    nested = pa.array(map(tokeniser.tokens, characters.slices(starts, ends)), pa.list_(pa.string()))
    texts, offsets = nested.flatten(), nested.offsets.to_numpy()
    distinct = texts.dictionary_encode()
    words, which = distinct.dictionary.to_pylist(), distinct.indices.to_numpy()

    # The tokens spell the text without its white space, which gives their offsets.
    written = concatenated_ranges(starts, ends - starts)
    written = written[~characters.is_space[written]]
    widths = pc.utf8_length(pc.replace_substring(distinct.dictionary, " ", "")).to_numpy()
    bounds = offsets_of(widths[which])
    assert bounds[-1] == len(written), "spaCy's tokenizers keep every character"

    starts_region = np.zeros(len(texts) + 1, bool)
    starts_region[offsets] = True
    starts_sentence = _sentence_starts(np.fromiter(map(tokeniser.kind, words), np.int8)[which], starts_region[:-1])
    return Tokens(texts, written[bounds[:-1]], written[bounds[1:] - 1] + 1, starts_region[:-1], starts_sentence)


def _sentence_starts(kinds: np.ndarray, starts_region: np.ndarray) -> np.ndarray:
    """Apply spaCy's sentencizer to arrays: a sentence starts at the first word after sentence-final punctuation."""
    deciding = np.flatnonzero((kinds != PUNCTUATION) | starts_region)
    starts_sentence = starts_region.copy()
    starts_sentence[deciding[1:][(kinds[deciding[:-1]] == SENTENCE_END) & (kinds[deciding[1:]] == WORD)]] = True
    return starts_sentence
