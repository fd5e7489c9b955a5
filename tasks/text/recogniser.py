"""Find names that the KB lacks, with a spaCy pipeline, with a tagger that was learnt from the KB, or with both."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from dsre.storage.workspace import folder_digests
from dsre.tasks.config.schema import Reading
from dsre.tasks.text.proper_names import mended
from dsre_model.errors import DsreError
from dsre_model.schema import Name

Recogniser = Callable[[Sequence[str]], list[list[Name]]]  # gives each paragraph's names, the surer ones first

_WORD = re.compile(r"\S+")
_NOT_NEEDED = ["tagger", "morphologizer", "parser", "senter", "lemmatizer", "attribute_ruler"]
_NATIONALITY_ENDINGS = ("an", "ese", "ish", "ch", "ic", "i", "ist", "im", "at", "ek", "ine", "sh", "s")
_CAPITALISE_NOUNS = ("de", "lb")


def load_recognisers(
    pipeline: Path | None, reading: Reading, tagger: Path | None, device: str = "auto"
) -> list[Recogniser]:
    """Return the recognisers in these folders, for the language and the `ner_types` of `reading`."""
    recognisers: list[Recogniser] = []
    if tagger:  # first, since it imports torch, which spaCy would otherwise be loaded without
        find, stop_words = _tagger(tagger, str(folder_digests(tagger)), device).find, _stop_words(reading.language)
        recognisers.append(
            lambda texts: [_without_stop_words(*each, stop_words) for each in zip(texts, find(texts), strict=True)]
        )
    if pipeline:
        nlp = _pipeline(pipeline, str(folder_digests(pipeline)))
        recognisers.append(lambda texts: [_names(doc, reading.ner_types) for doc in nlp.pipe(texts, batch_size=32)])
    return recognisers


def _without_stop_words(text: str, names: Sequence[Name], stop_words: Collection[str]) -> list[Name]:
    """Trim the stop words at each name's ends, which a tagger that is set to miss little often takes in."""
    kept = []
    for name in names:
        words = [word for word in _WORD.finditer(text, name.start, name.end) if word[0] not in stop_words]
        if words:
            kept.append(Name(words[0].start(), words[-1].end(), name.type))
    return kept


def _names(doc: Any, types: Mapping[str, str]) -> list[Name]:
    names = to_names(doc.ents, types)
    if doc.lang_ in _CAPITALISE_NOUNS:
        return names
    others = [Name(span.start_char, span.end_char, None) for span in doc.ents if _is_unwanted(span, types)]
    return mended(doc.text, names, others, _stop_words(doc.lang_), types)


def _is_unwanted(span: Any, types: Mapping[str, str]) -> bool:
    """Tell whether a span has a label that is not kept. A pipeline often takes a rare name for a nationality."""
    return span.label_ not in types and (span.label_ != "NORP" or span.text.endswith(_NATIONALITY_ENDINGS))


def to_names(entities: Iterable[Any], types: Mapping[str, str]) -> list[Name]:
    """Convert spaCy's spans, keeping those with a label in `types`."""
    return [
        Name(span.end_char - len(span.text.lstrip()), span.start_char + len(span.text.rstrip()), types[span.label_])
        for span in entities
        if span.label_ in types and span.text.strip()
    ]


def _stop_words(language: str) -> set[str]:
    from spacy.util import get_lang_class

    return get_lang_class(language).Defaults.stop_words


@lru_cache(maxsize=1)
def _tagger(folder: Path, digests: str, device: str) -> Any:
    from dsre_model.tagger.network import Tagger

    return Tagger.load(folder, device)


@lru_cache(maxsize=1)
def _pipeline(folder: Path, digests: str) -> Any:
    """Load the pipeline without the components that NER doesn't need. `digests` only keys the cache."""
    import spacy

    try:
        nlp = spacy.load(folder, exclude=_NOT_NEEDED)
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise DsreError(f"spaCy cannot load {folder}: {cause}\nSet `ner` to a pipeline's package or folder.") from error
    for name, component in nlp.pipeline:
        if not set(getattr(component, "listening_components", [name])) & set(nlp.pipe_names):
            nlp.disable_pipe(name)  # only the components that were left out read it
    return nlp
