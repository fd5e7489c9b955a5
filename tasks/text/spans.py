"""Locate a pair's names in a sentence, as half-open spans."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import pairwise, product

Span = tuple[int, int]

# A name may not touch one of these letters. Thai, Chinese, Japanese and Korean are left out, since names there do.
_LETTER = r"[^\W\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"


def closest(heads: Sequence[Span], tails: Sequence[Span]) -> tuple[Span, Span] | None:
    """Return the head and tail spans with the least between them, and of those the first.

    Overlapping spans are a last resort.
    """

    def order(pair: tuple[Span, Span]) -> tuple[bool, int, int]:
        (start, end), (later_start, _) = sorted(pair)
        return later_start < end, later_start - end, start

    # Only an occurrence and the other name's next one can be closest, which spares comparing all pairs.
    apart = [*_next_after(heads, tails), *((head, tail) for tail, head in _next_after(tails, heads))]
    return min(sorted(apart) or (pair for pair in product(heads, tails) if pair[0] != pair[1]), key=order, default=None)


def _next_after(spans: Sequence[Span], others: Sequence[Span]) -> list[tuple[Span, Span]]:
    """Pair each span with the first of the others that starts where it ends or later."""
    others = sorted(others)
    return [(span, others[at]) for span in spans if (at := bisect_left(others, (span[1], 0))) < len(others)]


def find_spans(name: str, text: str) -> list[Span]:
    """Return where the name stands as whole words: exactly, or else in any case and with spaces for underscores."""
    exact, at = [], text.find(name) if name else -1
    while at >= 0:
        end = at + len(name)
        if not text[at - 1 : at].strip() and not text[end : end + 1].strip():
            exact.append((at, end))
        at = text.find(name, at + 1)
    if exact or not (words := name.replace("_", " ").split()):
        return exact
    pattern = r"[\s_]+".join(map(_any_form, words))
    before = rf"(?<!{_LETTER})" if re.match(_LETTER, words[0][0]) else ""
    after = rf"_*(?!{_LETTER})" if re.match(_LETTER, words[-1][-1]) else "_*"
    return [match.span() for match in re.finditer(before + pattern + after, text, re.IGNORECASE)]


def _any_form(word: str) -> str:
    """Return a pattern for the word with its accents composed, decomposed, or left out as in the New York Times."""
    forms = [unicodedata.normalize(kind, word) for kind in ("NFC", "NFD")]
    forms.append(re.sub("[\u0300-\u036f]", "", forms[1]) or word)
    return f"(?:{'|'.join(map(re.escape, dict.fromkeys(forms)))})"


def tokenise_around(
    text: str, head: Span, tail: Span, tokenise: Callable[[str], list[str]]
) -> tuple[list[str], Span, Span]:
    """Tokenise the text so that tokens break at both character spans. Return the tokens and the two token spans."""
    tokens: list[str] = []
    token_at = {0: 0}
    for start, end in pairwise(sorted({0, *head, *tail, len(text)})):
        tokens += tokenise(text[start:end])
        token_at[end] = len(tokens)
    return tokens, (token_at[head[0]], token_at[head[1]]), (token_at[tail[0]], token_at[tail[1]])
