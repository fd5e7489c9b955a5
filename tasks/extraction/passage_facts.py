"""Turn documents into scored facts with their evidence, for a model that reads whole passages."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import polars as pl
import pyarrow as pa

from dsre.tasks.config.schema import LEARN
from dsre.tasks.data.relation_types import SIDES, RelationTypes
from dsre.tasks.extraction.evidence import NO_CANDIDATES
from dsre_model.document.passages import SOURCE
from dsre_model.evaluation.calibration import Calibration
from dsre_model.evaluation.metrics import correct_candidates
from dsre_model.model import Model
from dsre_model.schema import FACTS, NEW, PAIR

if TYPE_CHECKING:
    from dsre_model.document.learner import DocumentLearner

# In logits, since a passage more often states a fact that is known. From 1 to 2 did best on PubMed's validation set.
_KNOWN_BONUS = 1.5
# For each new name of a tagger's, which is set to miss little. Calibration sees only the KB's names, and on that set it
# gave such facts a confidence of 0.65 where 0.41 were right.
_TAGGED_PENALTY = 0.75
_SENTENCES = NO_CANDIDATES.schema["evidence"]
_NAMES = [f"{side}_{name}" for side in SIDES for name in ("id", "name", "type")]
STATEMENTS: dict[str, Any] = {
    **dict.fromkeys([*_NAMES, "relation", "document_id"], pl.String),
    "score": pl.Float32,
    "evidence": _SENTENCES,
}


def statements(
    model: Model,
    documents: pl.DataFrame,
    types: RelationTypes,
    entities: pl.DataFrame,
    min_confidence: float,
    ner: Sequence[str] = (),
    label: str | None = None,
) -> tuple[pl.DataFrame, int]:
    """Return a row for each passage and each fact that it states with this confidence, with one or two sentences.

    `documents` is a table of DOCUMENTS, and `entities` has the KB's ids and types. `ner` is what found the new names,
    and `label` starts the progress lines. The number of pairs that were scored is returned too.
    """
    documents = types.with_roles(documents, entities, model.relations)
    passages = model.passages(documents.to_arrow())
    learner, rows, listed = cast("DocumentLearner", model.learner), [], documents.to_dicts()
    is_known = correct_candidates(passages.pairs, model.relations, model.known_facts or FACTS.empty_table())
    doubts = _TAGGED_PENALTY * (list(ner) == [LEARN]) * _new_names(passages.pairs)
    for at, scored in learner.score_passages(passages.passages, model.symmetric_columns, label):
        document, sources = listed[passages.documents[at]], passages.passages[at].spans[:, SOURCE]
        logits = scored.logits + _KNOWN_BONUS * is_known[passages.numbers[at]] - doubts[passages.numbers[at]]
        is_kept = model.confidences(logits) >= min_confidence if model.calibration else np.ones_like(logits)
        for pair, column in np.argwhere(is_kept).tolist():
            head, tail = (document["spans"][sources[spans[pair, column]]] for spans in (scored.heads, scored.tails))
            if column in head["heads"] and column in tail["tails"]:
                ends = [span[name] for span in (head, tail) for name in ("id", "name", "type")]
                fact = [*ends, model.relations[column], document["document_id"], float(logits[pair, column])]
                rows.append(dict(zip(STATEMENTS, [*fact, list(_sentences(document, head, tail))], strict=True)))
    return pl.DataFrame(rows, STATEMENTS), len(passages.pairs)


def _new_names(pairs: pa.Table) -> np.ndarray:
    """Return how many of each pair's two names the KB lacks, as a column."""
    return pl.DataFrame(pairs).select(pl.sum_horizontal(pl.col(PAIR).str.starts_with(NEW))).to_numpy()


def _sentences(
    document: Mapping[str, Any], head: Mapping[str, Any], tail: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """Yield the sentence with both spans, or else each one's, in the text's order. A missing side has no offsets."""
    starts = [*document["sentence_starts"], len(document["text"])]
    numbers = np.searchsorted(starts, [head["start"], tail["start"]], "right") - 1
    for number in sorted(set(numbers.tolist())):
        offsets = {
            f"{side}_char_{end}": span[end] - starts[number] if own == number else None
            for side, span, own in zip(SIDES, (head, tail), numbers, strict=True)
            for end in ("start", "end")
        }
        text = document["text"][starts[number] : starts[number + 1]].rstrip()
        place = {"document_id": document["document_id"], "date": document["date"]}
        yield place | {"text": text, "text_start": document["text_start"] + starts[number], **offsets, "weight": 1.0}


def pooled(
    model_relations: Sequence[str], calibration: Calibration | None, found: pl.DataFrame, evidence: int, by: list[str]
) -> pl.DataFrame:
    """Return a fact for the statements that agree in `by` and the relation. It has the score of the best of them.

    Its evidence is the best statements' sentences, up to `evidence` of them, though the two of one are never parted.
    """
    keys, first = list(dict.fromkeys([*by, *FACTS.names])), pl.col("evidence").list.first().struct.field("text_start")
    ordered = found.sort(-pl.col("score"), "document_id", first).unique(
        [*keys, "evidence"], keep="first", maintain_order=True
    )
    odds, sizes = (pl.col("score") - pl.col("score").max()).exp(), pl.col("evidence").list.len()
    ordered = ordered.with_columns(
        weight=(odds / odds.sum()).over(keys),
        sentences=sizes.sum().over(keys),
        before=(sizes.cum_sum() - sizes).over(keys),
    )
    kept = ordered.filter((pl.col("before") + sizes <= evidence) | ((pl.col("before") == 0) & (evidence > 0)))
    sentences = kept.explode("evidence").with_columns(pl.col("evidence").struct.with_fields(weight=pl.col("weight")))
    facts = ordered.unique(keys, keep="first", maintain_order=True).drop("evidence")
    facts = facts.join(sentences.group_by(keys).agg("evidence"), on=keys, how="left", maintain_order="left")
    columns = facts["relation"].replace_strict(model_relations, range(len(model_relations)), return_dtype=pl.Int64)
    confidence = (
        pl.Series(calibration.confidence(facts["score"].to_numpy(), columns.to_numpy())) if calibration else None
    )
    facts = facts.with_columns(pl.col("evidence").fill_null([]), confidence=confidence)
    return facts.select(NO_CANDIDATES.columns).cast(NO_CANDIDATES.schema)
