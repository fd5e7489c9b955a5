"""Tell when two spellings may be one name: with an article, "Inc", initials or a surname alone, or abbreviated."""

import re
from collections.abc import Iterator
from functools import lru_cache

from dsre.tasks.text.characters import fold

_LEGAL_FORMS = ("Inc", "Incorporated", "Corp", "Corporation", "Co", "Ltd", "Limited", "LLC", "plc", "GmbH", "AG", "SA")
LEGAL_FORM = re.compile(rf"(?<!&)(?<!\band),?\s+(?:{'|'.join(_LEGAL_FORMS)}|PLC|S\.A|N\.V)\b\.?")
_ENDS_IN_LEGAL_FORM = re.compile(f"(?:{LEGAL_FORM.pattern})$")
words_in = re.compile(r"\w[\w'’-]*").findall
_POSSESSIVE = re.compile(r"\s?['’]s?$")
_ARTICLE = re.compile(r"^[Tt]he\s+")
_QUOTED = re.compile(r'\s["“(][^"”)]+["”)](?=\s)')  # a nickname
_GENERATION = re.compile(r"jr|sr|[ivx]+")
# These stand before a person's name, and are no part of it.
ROLE = (
    "Mr|Mrs|Ms|Miss|Dr|Prof|Professor|Sir|Dame|Lady|Lord|King|Queen|[Pp]rince|[Pp]rincess|Emperor|Empress|Pope|Bishop"
    "|Rev|Reverend|President|Chancellor|Minister|Secretary|Senator|Sen|Rep|Governor|Gov|Mayor|Judge|Justice|General|Gen"
    "|Colonel|Col|Captain|Capt|Lieutenant|Lt|Admiral|Chairman|Chairwoman|Chair|CEO|CFO|CTO|COO|Chief|Executive|Officer"
    "|Director|Founder|Vice|Prime|Coach|Manager"
)
_KINDS_OF_ORGANIZATION = re.compile(
    r"University|College|Company|Group|Holdings|Industries|Technologies|Systems|Motors?|Airlines|Airways|Records|FC"
).fullmatch
_PERSON_TYPES = {"person", "per", "human", "people", "/people/person", "q5"}
_DEFINITION = re.compile(r"""(?<=[\w.'’"”])\s?\(["“]?([^\W_][\w.&/-]{0,10}\w\.?)["”]?[);,]""")


def is_person(entity_type: str | None) -> bool:
    return entity_type is not None and entity_type.lower() in _PERSON_TYPES


def bare(name: str) -> str:
    """Return the name without a leading article, a possessive or a company's legal form."""
    return _ENDS_IN_LEGAL_FORM.sub("", _ARTICLE.sub("", _POSSESSIVE.sub("", name))) or name


@lru_cache(maxsize=1 << 16)
def name_key(name: str) -> str:
    """Return the form that is the same for all spellings which surely name one entity."""
    return fold(re.sub(r"(?<=\b\w)\.(?=\w\b)", " ", bare(name)).replace(". ", " ").rstrip(".")) or fold(name)


def kb_spellings(name: str) -> Iterator[str]:
    """Yield the spellings under which a KB may list this name, the closest first."""
    yield from (name, plain := bare(name), f"The {plain}")
    if plain[1:].islower() and (" " in plain or plain.islower()):  # a common noun, which has a plural
        yield plain.removesuffix("s") if plain.endswith("s") else f"{plain}s"
    yield from (
        f"{plain}{gap}{form}{stop}" for form in _LEGAL_FORMS for gap, stop in ((" ", ""), (" ", "."), (", ", "."))
    )


def name_words(name: str) -> list[str]:
    """Return the words of a name as it is written, without a nickname or punctuation."""
    return words_in(_QUOTED.sub("", bare(name)))


def surname(words: list[str]) -> str:
    """Return the last word of a person's name, before any "Jr" or "II"."""
    return next((word for word in reversed(words) if not _GENERATION.fullmatch(word.lower())), words[-1])


def shortens_person(short: str, full: str) -> bool:
    """Tell whether `short` is the person's `full` name with some of its words left out or cut to initials."""
    words, others = (words_in(name_key(name)) for name in (short, full))
    if not words or words == others:
        return False
    if len(words) == 1:
        ends = [others[0], surname(others), *re.findall(r'["“](\w+)["”]', name_key(full))] if others[1:] else []
        return len(words[0]) > 1 and words[0] in ends
    generations = [[word for word in each[1:] if word in ("jr", "sr")] for each in (words, others)]
    if generations[0] not in ([], generations[1]) or surname(words) != surname(others):
        return False
    rest = iter(others)
    return all(any(other == word or other[0] == word for other in rest) for word in words)


def shortens_organization(short: str, full: str) -> bool:
    """Tell whether `short` is the start of `full`, whose other words only say what it is, as in Stanford University."""
    words, others = name_words(short), name_words(full)
    return (
        len(words) < len(others)
        and words == others[: len(words)]
        and all(map(_KINDS_OF_ORGANIZATION, others[len(words) :]))
    )


def without_middle_initials(key: str) -> str:
    """Return a person's key without the initials between the first word and the last."""
    return re.sub(r"(?<=\w\w)(?: \w)+(?= \w\w)", "", key, count=1)


def abbreviations(text: str, start: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Yield the start and end of each long form, and of the abbreviation in brackets after it.

    The long form is the fewest words that have the abbreviation's characters in order (Schwartz and Hearst 2003).
    """
    for match in _DEFINITION.finditer(text, start, end):
        letters = [character.lower() for character in match[1] if character.isalnum()]
        if not any(map(str.isupper, match[1])):
            continue
        before = text[max(start, match.start() - 200) : match.start()]
        clause = re.split(r"[.;:]\s|\s\(|\n\n", before)[-1]
        words = list(re.finditer(r"\S+", clause))[-min(len(letters) + 5, 2 * len(letters)) :]
        first, at = words[0].start() if words else 0, len(clause)
        for number, letter in reversed(list(enumerate(letters))):
            at -= 1
            while at >= first and (clause[at].lower() != letter or (not number and at and clause[at - 1].isalnum())):
                at -= 1
        if at >= first and len(clause) - at > len(match[1]):
            yield match.start() - len(clause) + at, match.start(), *match.span(1)
