"""`Model` is the one interface to every kind of model, and fits, scores, saves and loads it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa

from dsre_model.baselines.settings import BaselineSettings
from dsre_model.description import TRANSFORMER, Description
from dsre_model.document.labelled import Labelled
from dsre_model.document.passages import Passages, of_documents
from dsre_model.errors import model_file
from dsre_model.evaluation.calibration import Calibration, estimate_coverage
from dsre_model.evaluation.metrics import UNRANKED, Curve, correct_candidates, facts_of, pair_rows
from dsre_model.evaluation.verdicts import Judged
from dsre_model.features.bags import bag_sizes, reverse_rows, reversed_bags
from dsre_model.features.lists import offsets_of
from dsre_model.features.words import FIRST_WORD, PieceFeaturiser, WordFeaturiser
from dsre_model.parts import copy_files
from dsre_model.progress import Progress
from dsre_model.schema import FACTS, PAIR, PREDICTIONS, read_table, write_table
from dsre_model.settings import DocumentSettings, FusionSettings, PaperSettings, Settings
from dsre_model.training.loop import History, Learner, TrainingState, train

if TYPE_CHECKING:
    from dsre_model.document.learner import DocumentLearner

_KNOWN_FACTS = "known_facts.parquet"


# Each kind of learner is imported when it is needed, since torch and numba take seconds.
def _paper(relations: Sequence[str], settings: PaperSettings, embeddings: np.ndarray) -> Learner:
    from dsre_model.papers.learner import PaperLearner

    return PaperLearner(relations, settings, embeddings)


def _fusion(relations: Sequence[str], settings: FusionSettings, embeddings: np.ndarray) -> Learner:
    from dsre_model.fusion.learner import FusionLearner

    return FusionLearner(relations, settings, embeddings)


def _baseline(relations: Sequence[str], settings: BaselineSettings, embeddings: np.ndarray) -> Learner:
    from dsre_model.baselines.learners import LEARNERS

    return LEARNERS[settings.learner](relations, settings)


def _document(relations: Sequence[str], settings: DocumentSettings, embeddings: np.ndarray) -> Learner:
    from dsre_model.document.learner import DocumentLearner

    return DocumentLearner(relations, settings)


_LEARNERS: dict[str, Callable[..., Learner]] = {
    "paper": _paper,
    "fusion": _fusion,
    "baseline": _baseline,
    "document": _document,
}


@dataclass
class Model:
    """Joins a featuriser, a learner and a calibration, which are saved together so that they cannot drift apart."""

    featuriser: WordFeaturiser
    relations: Sequence[str]  # without NA
    word_size: int
    learner: Learner
    calibration: Calibration | None = None  # from validation, if that had facts
    symmetric: Sequence[str] = ()  # the relations that score the same in both directions
    known_facts: pa.Table | None = None  # a refit's KB, which makes it likelier that a passage states one of them
    validated: Judged | None = None  # the candidates that `fit` validated on, which are not saved

    @classmethod
    def untrained(
        cls,
        featuriser: WordFeaturiser,
        embeddings: np.ndarray,
        relations: Sequence[str],
        settings: Settings,
    ) -> "Model":
        """Return a new model. `embeddings` has a row for each of the featuriser's ids, from `embedding_table`."""
        learner = _LEARNERS[settings.kind](relations, settings, embeddings)
        return cls(featuriser, list(relations), embeddings.shape[1], learner)

    def fit(
        self,
        bags: pa.Table,
        val_bags: pa.Table | None = None,
        label: str = "training",
        kb: pa.Table | None = None,
        checkpoint: Path | None = None,
        on_epoch: Callable[[History], object] = lambda history: None,
        documents: tuple[Labelled, Labelled] | None = None,
    ) -> History:
        """Train on bags from the featuriser, and calibrate on `val_bags`. `label` starts each progress line.

        `kb` is a table of facts, for a model that reads the graph. Leave the test pairs' facts out of it. `dsre-doc`
        may be given `documents` to train and to validate on, in place of the bags.
        """
        settings = self.learner.settings
        training = TrainingState(
            bags, np.random.default_rng(settings.seed), Progress(label, settings.epochs), kb, val_bags
        )
        if documents:
            training.documents, val = documents
            is_candidate, learner = val.weights > 0, cast("DocumentLearner", self.learner)
            is_judged = is_candidate if val.is_unknown is None else is_candidate & ~val.is_unknown
            facts = int((correct := val.labels & is_judged).sum())
        elif val_bags:
            facts = len(listed := facts_of(val_bags))
            is_candidate = is_judged = np.ones_like(correct := correct_candidates(val_bags, self.relations, listed))
        if not (documents or val_bags) or not facts:
            return train(self.learner, training, None, checkpoint, on_epoch)
        scores = np.zeros(correct.shape, np.float32)

        def validate() -> Curve:
            scores[:] = (
                learner.validate(val, is_judged, self.symmetric_columns) if documents else self.score_bags(val_bags)
            )
            return Curve.of(scores[is_judged], correct[is_judged], facts)

        history = train(self.learner, training, validate, checkpoint, on_epoch)
        if history.best_epoch < len(history.epochs) or training.start_epoch == len(history.epochs):
            validate()
        if correct.any():
            self.calibration = Calibration.fit(np.where(is_judged, scores, UNRANKED), correct, facts)
            self.validated = Judged(scores[is_candidate], correct[is_candidate])
            if documents:
                coverage = estimate_coverage(scores[is_candidate], is_judged[is_candidate], facts)
                self.calibration = replace(self.calibration, coverage=coverage)
        return history

    @property
    def symmetric_columns(self) -> list[int]:
        return [at for at, name in enumerate(self.relations) if name in self.symmetric]

    def score(self, mentions: pa.Table) -> pa.Table:
        """Score every pair for every relation. `mentions` needs `head_id`, `tail_id`, `tokens` and the span columns."""
        bags = self.featuriser.bags(mentions)
        return self.predictions(bags, self.score_bags(bags)) if len(bags) else PREDICTIONS.empty_table()

    def score_bags(self, bags: pa.Table) -> np.ndarray:
        """Return the scores of bags from the featuriser, as (bags, relations)."""
        scores = self.learner.score_bags(bags)
        if len(bags) and (columns := self.symmetric_columns):
            rows = reverse_rows(bags)
            reverses = scores[rows]
            if (lacking := rows < 0).any():
                reverses[lacking] = self.learner.score_bags(reversed_bags(bags.filter(lacking)))
            scores[:, columns] = (scores[:, columns] + reverses[:, columns]) / 2
        return scores

    def passages(self, documents: pa.Table) -> Passages:
        """Return the windows in which `dsre-doc` reads a table of DOCUMENTS."""
        return of_documents(cast(PieceFeaturiser, self.featuriser).splitter, documents)

    def score_documents(self, documents: pa.Table, bags: pa.Table) -> np.ndarray:
        """Return `dsre-doc`'s scores of the bags' pairs in a table of DOCUMENTS, or else in the bags' own sentences."""
        passages = self.passages(documents)
        rows, scores = pair_rows(passages.pairs, bags), np.zeros((len(bags), len(self.relations)), np.float32)
        scores[rows >= 0] = cast("DocumentLearner", self.learner).score_pairs(passages)[rows[rows >= 0]]
        if (are_far_apart := rows < 0).any():
            scores[are_far_apart] = self.score_bags(bags.filter(are_far_apart))
        return scores

    def confidences(self, scores: np.ndarray) -> np.ndarray:
        """Return the calibrated confidences of a grid of scores, whose columns are the relations."""
        assert self.calibration, "only a model that had validation facts has them"
        return self.calibration.confidence(scores, np.arange(len(self.relations)))

    def weigh_sentences(self, bags: pa.Table) -> np.ndarray:
        """Return the attention weights, as (mentions, relations). They sum to 1 in each bag.

        A model that does not use attention gets the same softmax over its sentences' logits.
        """
        matches, sizes = self.learner.match_sentences(bags), bag_sizes(bags)
        starts = offsets_of(sizes)[:-1]
        weights = np.exp(matches - np.maximum.reduceat(matches, starts).repeat(sizes, axis=0))
        return weights / np.add.reduceat(weights, starts).repeat(sizes, axis=0)

    def predictions(self, bags: pa.Table, scores: np.ndarray) -> pa.Table:
        """Return a grid of scores as a table, with a row for each pair and relation."""
        rows, columns = np.divmod(np.arange(scores.size), len(self.relations))
        pairs = bags.select(PAIR).take(rows)
        return pa.table([*pairs.columns, pa.array(self.relations).take(columns), scores.ravel()], schema=PREDICTIONS)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the model to a folder that needs no other file to load."""
        from safetensors.numpy import save

        folder, settings = Path(folder), self.learner.settings
        folder.mkdir(parents=True, exist_ok=True)
        if settings.pretrained:
            from dsre_model.encoders.transformer import transformers_in

            next(transformers_in(cast(Any, self.learner).network)).save_without_weights(folder / TRANSFORMER)
            settings = replace(settings, transformer=TRANSFORMER)
        settings = copy_files(settings, folder)
        Description(list(self.relations), self.word_size, settings, self.calibration, list(self.symmetric)).save(folder)
        self.featuriser.save(folder / "vocabulary.json")
        if self.known_facts:
            write_table(self.known_facts, FACTS, folder / _KNOWN_FACTS)
        (folder / "weights.safetensors").write_bytes(save(self.learner.state()))

    @classmethod
    def load(cls, folder: str | PathLike[str], device: str = "auto", trust_code: bool = False) -> "Model":
        """Load a saved model. `trust_code` lets it run the user's parts in its folder."""
        from safetensors.numpy import load_file

        folder = Path(folder)
        description = Description.load(folder, device, trust_code)
        with model_file(folder / "vocabulary.json") as path:
            featuriser = WordFeaturiser.load(path)
        with model_file(folder / "weights.safetensors") as path:
            state = load_file(path)
        embeddings = np.zeros((FIRST_WORD + len(featuriser.words), description.word_size), np.float32)
        model = cls.untrained(featuriser, embeddings, description.relations, description.settings)
        model.learner.load_state(state)
        if (folder / _KNOWN_FACTS).exists():
            with model_file(folder / _KNOWN_FACTS) as path:
                model.known_facts = read_table(path)
        return replace(model, calibration=description.calibration, symmetric=description.symmetric)
