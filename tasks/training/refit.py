"""Go on training an evaluated `dsre-doc`, with test's facts and the user's verdicts, for the model that extracts."""

import shutil
from pathlib import Path

import polars as pl

from dsre.storage.workspace import MANIFEST, read_json, write_json
from dsre.tasks.data.kb_values import kb_facts
from dsre.tasks.data.relation_types import RelationTypes
from dsre.tasks.review.learning import Verdicts
from dsre.tasks.stage import checkpoint_of, stage
from dsre.tasks.training.documents import scores_of
from dsre.tasks.training.train import HISTORY, Documents, device_of, gpu_lock, labelled_corpus
from dsre_model.model import Model
from dsre_model.progress import current_work
from dsre_model.schema import BAGS, FACTS


@stage("train")
def refit(
    output: Path, *, trained: Path, documents: Documents, kb: Path, gazetteer: Path, verdicts: Path | None, device: str
) -> None:
    """Write what `train` wrote in `trained`, with the model trained further on these documents and calibrated anew.

    Validation's pairs stay held out, since the confidences rest on them. `kb`, `gazetteer` and `verdicts`
    are from read_kb, build_gazetteer and read_verdicts.
    """
    shutil.copytree(trained, output, ignore=shutil.ignore_patterns(MANIFEST), dirs_exist_ok=True)
    with gpu_lock(device_of(device)):
        model = Model.load(trained / "model", device)
        judged, settings = Verdicts.load(verdicts, model, documents["val"], may_see_test=True), model.learner.settings
        train, val = labelled_corpus(documents, model, judged, output)
        model.learner.settings = settings.for_refit()
        history = model.fit(
            BAGS.empty_table(), label=current_work(), checkpoint=checkpoint_of(output), documents=(train, val)
        )
        model.learner.settings = settings
        judged.calibrate(model, *scores_of(model, train.passages, judged.calibrating.to_arrow()))
        facts = RelationTypes.load(trained / "model").both_ways(kb_facts(kb, gazetteer))
        model.known_facts = (
            judged.applied_to(facts.filter(pl.col("relation").is_in(model.relations))).sort(FACTS.names).to_arrow()
        )
        model.save(output / "model")
    judged.save_rejected(output / "model")
    stored, (epoch,) = read_json(trained / HISTORY), history.epochs
    stored["metrics"] |= {"refit_val_auc": epoch.val_auc, "refit_seconds": epoch.seconds}
    write_json(output / HISTORY, stored)
