"""Mend the edges of a spaCy pipeline's names, and add those that it missed, by their capitals.

A small pipeline often cuts a name that it has not seen, as in "Amandeep [Narayan Khare]", or passes over it. The lists
of words here are English, and in another language only the capitals count.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from dsre.tasks.text.name_forms import ROLE
from dsre_model.schema import Name

_PARTICLE = "de|da|del|della|di|dos|du|e|la|le|van|von|der|den|bin|ibn|y"
_SMALL_WORD = "a|an|at|by|for|from|in|of|on|or|the|to|with"
_CAPITAL = r"[^\W\d_a-zà-ÿ]"  # in other scripts it matches small letters too, so `isupper` has the last word
_WORD = re.compile(
    rf"(?<![\w'’])(?:al-|el-|d['’]|\d)?(?=({_CAPITAL}))(?:(?:\w\.){{1,4}}|St\.|\w+(?:[-&]{_CAPITAL}\w*|['’](?!s\b)\w+)*)"
)
_JOINS = re.compile(rf'[ \n](?:(?:{_PARTICLE}|&) ){{0,2}}| ["“]\w+["”] ').fullmatch
_TAKES_OF = re.compile("University|College|School|Academy|Institute|Bank|Province|Kingdom|Republic|Museum").fullmatch
_SENTENCE_START = re.compile(r"""(?:^|[.!?:]["”)]?\s|\n)\s*["“(]?$""").search
_LOWER_CASE_WORD = re.compile(r"\b[^\W\dA-Z_][^\W\d_]{3,}").search
_TITLE = rf"[A-Z][\w'’!-]*(?: (?:(?:{_SMALL_WORD}) ){{0,2}}[A-Z][\w'’!-]*){{0,9}}"
_WORK = re.compile(
    rf'(?<!\S)["“](\w[^"“”\n]{{0,60}}?)[,.]?["”](?!\w)|\b(?:album|EP|single|song|film|novel|book),? ({_TITLE})'
)
_SUBJECT = re.compile(rf"\s*({_TITLE}) (?:is|was|are|were) (?:an?|the) ").match
_OPENS_WITH_A_NAME = re.compile(rf'\s*\w\S*(?: (?:{_PARTICLE}|"?{_CAPITAL}\S*)){{1,8}} (?:\(|is |was )').match
_ORGANIZATION = re.compile(
    r"\b(?:University|College|School|Academy|Institute|Records|Recordings|Inc|Corp|Ltd|Club|FC|F\.C)(?:\.?$| of )"
    r"|^(?:[A-Z]?F[CK]|S[CK]) "
).search
_ROLES_BEFORE = re.compile(
    rf"(?:(?:\S+[ -]){{0,3}}(?:{ROLE})\.? (?=\S+ [A-Z]\w\w)|(?:Mr|Mrs|Ms|Dr|Prof|President)\.? )(?=[A-Z])"
)
_CORE = re.compile(r"""(?s)\W*?(?:the\s+)?(\w.*?)(?:\s?['’]s|\sof|\sand)?[\s,;:'’(/–—-]*""").fullmatch


def mended(
    text: str, names: Sequence[Name], others: Sequence[Name], stop_words: Collection[str], types: Mapping[str, str]
) -> list[Name]:
    """Return the names, each extended to the run of capitalised words that it is in, and the other such runs.

    `others` are the spans whose labels are not wanted, such as nationalities and months. `types` maps the labels.
    """
    found = [part for name in names for part in _trimmed(text, name, types.get("PERSON"))]
    titles = [match.span(match.lastindex or 0) for match in filter(None, [*_WORK.finditer(text), _SUBJECT(text)])]
    titles = [span for span in titles if is_title_case(text[slice(*span)], stop_words)]
    for start, end in (*_runs(text, found, others, stop_words, types), *titles):
        inside = [name for name in found if name.start < end and start < name.end]
        if inside or text[start:end].lower() not in stop_words:
            start, end = min([start, *(each.start for each in inside)]), max([end, *(each.end for each in inside)])
            longest = max(inside, key=lambda name: name.end - name.start, default=None)
            found = [name for name in found if name not in inside]
            found += _trimmed(text, Name(start, end, longest.type if longest else None), types.get("PERSON"))
    if organization := types.get("ORG"):
        found = [
            name._replace(type=organization) if _ORGANIZATION(text[name.start : name.end]) else name for name in found
        ]
    return sorted(found, key=lambda name: name.start)


def _trimmed(text: str, name: Name, person: str | None) -> Iterator[Name]:
    """Yield the name without a leading "the" or rank, a possessive, or stray punctuation. A slash parts two names."""
    start = name.start
    for part in text[name.start : name.end].split(" / "):
        written = part
        for opening, closing in ("()", "[]", "“”"):
            if written.count(opening) > written.count(closing):
                written = written[: written.rfind(opening)] or f" {written[1:]}"
        if written.count('"') == 1:
            written = written.partition('"')[0] or f" {written[1:]}"
        if core := _CORE(written):
            roles = _ROLES_BEFORE.match(core[1]) if name.type == person else None
            yield Name(start + core.start(1) + (roles.end() if roles else 0), start + core.end(1), name.type)
        start += len(part) + len(" / ")


def _runs(
    text: str, names: Sequence[Name], others: Sequence[Name], stop_words: Collection[str], types: Mapping[str, str]
) -> Iterator[tuple[int, int]]:
    """Yield the runs of capitalised words. A sentence's first word counts only if something else shows it is a name."""
    if not _LOWER_CASE_WORD(text):  # a headline
        return
    in_names, in_others = ({at for start, end, _ in spans for at in range(start, end)} for spans in (names, others))
    place_ends, person_ends = (
        {name.end for name in names if name.type == types.get(label)} for label in ("GPE", "PERSON")
    )
    name_starts = {name.start for name in names if " " in text[name.start : name.end]}
    words = [word for word in _WORD.finditer(text) if word[1].isupper()]
    are_first = [bool(_SENTENCE_START(text[max(word.start() - 6, 0) : word.start()])) for word in words]
    proper = {word[0] for word, is_first in zip(words, are_first, strict=True) if not is_first}
    runs: list[list[re.Match[str]]] = [[]]
    for word, is_first in zip(words, are_first, strict=True):
        if run := runs[-1]:
            gap = text[run[-1].end() : word.start()]
            follows_place = run[-1].end() in place_ends and word.start() in name_starts and run[0].start()
            if follows_place or not (_JOINS(gap) or _continues(run, gap, person_ends)):
                runs.append(run := [])
        is_name = word.start() in in_names or word[0] in proper
        opens_text = word is words[0] and _OPENS_WITH_A_NAME(text)
        if re.fullmatch(ROLE, word[0]) and word.start() not in in_names:
            runs.append([])
        elif (run or word.start() not in in_others or opens_text) and (run or not is_first or is_name or opens_text):
            run.append(word)  # so no run starts with a nationality or a month
    for run in runs:
        if kept := [word for word in run if word[0].lower() not in stop_words or word[0][1:].isupper()]:
            end = run[-1].end() if run[-1][0].isupper() else kept[-1].end()  # as in "Philip I"
            if end - kept[0].start() > 1:
                yield kept[0].start(), end


def _continues(run: Sequence[re.Match[str]], gap: str, person_ends: Collection[int]) -> bool:
    """Tell whether "of" or "the" goes on with a name, as in "Bank of Marr", "Otto II of Marr" and "Otto the Bold"."""
    has_no_surname = re.fullmatch("[IVX]+", run[-1][0]) or (len(run) == 1 and run[0].end() in person_ends)
    if has_no_surname and gap in (" of ", " the "):
        return True
    return gap in (" of ", " of the ") and bool(_TAKES_OF(run[-1][0]))


def is_title_case(text: str, stop_words: Collection[str] = ()) -> bool:
    """Tell whether the text starts with a capital, and has no word in lower case but small ones and stop words."""
    small = (word for word in text.split() if word.islower() and len(word) > 3 and word not in stop_words)
    return text[:1].isupper() and all(re.fullmatch(f"{_SMALL_WORD}|{_PARTICLE}", word) for word in small)
