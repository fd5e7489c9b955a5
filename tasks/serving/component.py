"""Define the spaCy component "dsre". spaCy imports this module for every pipeline, so it imports nothing slow."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import minibatch

from dsre.storage.readers.documents import LinkedSpan
from dsre.tasks.serving import load
from dsre_model.errors import DsreError
from dsre_model.progress import log

_DOCS_AT_ONCE = 1000


@Language.factory(
    "dsre",
    default_config={"min_confidence": 0.5, "workspace": None, "ner_types": None, "trust_code": False},
    assigns=["doc._.relations"],
)
def make_component(
    nlp: Language,
    name: str,
    model: str,
    min_confidence: float,
    workspace: str | None,
    ner_types: dict[str, str] | None,
    trust_code: bool,
) -> "RelationFinder":
    """Build the component for `nlp.add_pipe("dsre", config={"model": ...})`."""
    return RelationFinder(model, min_confidence, workspace, ner_types, trust_code)


class RelationFinder:
    """This component sets `doc._.relations`, from the Doc's linked entities and those that the model finds.

    A bag holds the mentions of one Doc only.
    """

    def __init__(
        self,
        model: str,
        min_confidence: float,
        workspace: str | None,
        ner_types: dict[str, str] | None,
        trust_code: bool,
    ) -> None:
        from dsre.tasks.config.schema import NER_TYPES  # which a model before format 4 did not save

        self.arguments, self.process = (model, min_confidence, workspace, ner_types, trust_code), os.getpid()
        self.extractor = load(model, workspace=workspace, trust_code=trust_code)
        self.min_confidence, self.ner_types = min_confidence, ner_types or self.extractor.reading.ner_types or NER_TYPES
        self.has_warned = False
        Doc.set_extension("relations", default=None, force=True)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the arguments, so that a process which spaCy spawns loads the model for itself."""
        return RelationFinder, self.arguments

    def __call__(self, doc: Doc) -> Doc:
        return next(self.pipe([doc]))

    def pipe(self, docs: Iterable[Doc], batch_size: int = _DOCS_AT_ONCE) -> Iterator[Doc]:
        for batch in minibatch(docs, batch_size):
            self._annotate(batch)
            yield from batch

    def _annotate(self, docs: Sequence[Doc]) -> None:
        if os.getpid() != self.process:  # polars would hang
            raise DsreError(
                'dsre cannot run in a forked process.\nFirst call multiprocessing.set_start_method("spawn").'
            )
        spans = [list(self._spans(doc)) for doc in docs]
        sections = self.extractor.sections((doc.text for doc in docs), spans)
        facts = self.extractor.facts_in(sections, self.min_confidence, 3, ["document_id", "head_id", "tail_id"])
        for doc in docs:
            doc._.relations = []
        for fact in facts.iter_rows(named=True):  # plain data, so that the Doc can still be saved
            offsets = {
                f"{side}_{end}": sentence["text_start"] + offset
                for side in ("head", "tail")
                for end in ("start", "end")
                for sentence in reversed(fact["evidence"])  # so that the best sentence with that side wins
                if (offset := sentence[f"{side}_char_{end}"]) is not None
            }
            docs[int(fact["evidence"][0]["document_id"])]._.relations.append(fact | offsets)

    def _spans(self, doc: Doc) -> Iterator[LinkedSpan]:
        """Yield the Doc's linked entities. Its others count only for a model that was trained on new names."""
        for span in doc.ents:
            kind = self.ner_types.get(span.label_)
            if span.kb_id_ not in ("", "NIL"):
                yield LinkedSpan(span.start_char, span.end_char, span.kb_id_, kind or span.label_)
            elif kind and self.extractor.reading.ner:
                yield LinkedSpan(span.start_char, span.end_char, None, kind)
            elif kind and not self.has_warned:
                self.has_warned = True
                log.warning("This model was trained without `ner`, so it leaves out the Doc's entities with no kb_id.")
