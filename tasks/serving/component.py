"""Define the spaCy component "dsre". spaCy imports this module for every pipeline, so it imports nothing slow."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import minibatch

from dsre.tasks.serving import load
from dsre_model.errors import DsreError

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
    """This component sets `doc._.relations`, from the KB's names and the Doc's own entities.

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
        from dsre.tasks.config.schema import NER_TYPES

        self.arguments, self.process = (model, min_confidence, workspace, ner_types, trust_code), os.getpid()
        self.extractor = load(model, workspace=workspace, trust_code=trust_code)
        self.min_confidence, self.ner_types = min_confidence, ner_types or NER_TYPES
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
        from dsre.tasks.text.recogniser import to_ner_spans

        if os.getpid() != self.process:  # polars would hang
            raise DsreError(
                'dsre cannot run in a forked process.\nFirst call multiprocessing.set_start_method("spawn").'
            )
        entities = [doc.ents for doc in docs]

        def recognise(passages: Sequence[Any]) -> list[Any]:
            found = []
            for number, passage in enumerate(passages):
                start, end = passage.start, passage.start + len(passage.text)
                inside = (
                    each
                    for each in entities[int(passage.document_id)]
                    if start <= each.start_char and each.end_char <= end
                )
                found += to_ner_spans(inside, self.ner_types, number, start)
            return found

        mentions = self.extractor.mentions(self.extractor.passages(doc.text for doc in docs), recognise)
        for doc in docs:
            doc._.relations = []
        facts = self.extractor.facts(mentions, self.min_confidence, 3, ["document_id", "head_id", "tail_id"])
        for fact in facts.iter_rows(named=True):  # plain data, so that the Doc can still be saved
            best = fact["evidence"][0]
            offsets = {
                f"{side}_{end}": best["text_start"] + best[f"{side}_char_{end}"]
                for side in ("head", "tail")
                for end in ("start", "end")
            }
            docs[int(best["document_id"])]._.relations.append(fact | offsets)
