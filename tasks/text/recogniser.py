"""Find names that the KB lacks, with a spaCy pipeline's named-entity recogniser."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from dsre.storage.workspace import folder_digests
from dsre.tasks.text.characters import fold
from dsre.tasks.text.finder import NerSpan
from dsre.tasks.text.passages import Passage
from dsre.tasks.text.reader import Recogniser
from dsre_model.errors import DsreError

NEW = "new:"  # starts the id of an entity that is known only by its name
_NOT_NEEDED = ["tagger", "morphologizer", "parser", "senter", "lemmatizer", "attribute_ruler"]


def load_recogniser(folder: Path, types: Mapping[str, str]) -> Recogniser:
    """Return a function that runs this pipeline's NER. `types` maps each NER label to keep to the KB's type."""
    nlp = _pipeline(folder, str(folder_digests(folder)))

    def recognise(passages: Sequence[Passage]) -> list[NerSpan]:
        docs = nlp.pipe((passage.text for passage in passages), batch_size=32)
        return [each for number, doc in enumerate(docs) for each in to_ner_spans(doc.ents, types, number)]

    return recognise


def to_ner_spans(entities: Iterable[Any], types: Mapping[str, str], paragraph: int, offset: int = 0) -> list[NerSpan]:
    """Convert spaCy's spans, keeping those with a label in `types`. The paragraph starts at `offset` in their Doc."""
    found = []
    for span in entities:
        if span.label_ in types and (name := " ".join(span.text.split())):
            start, end = (
                span.start_char + len(span.text) - len(span.text.lstrip()),
                span.start_char + len(span.text.rstrip()),
            )
            entity_id = span.kb_id_ if span.kb_id_ not in ("", "NIL") else NEW + fold(name)
            found.append(NerSpan(paragraph, start - offset, end - offset, entity_id, name, types[span.label_]))
    return found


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
