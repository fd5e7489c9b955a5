"""Go on training an evaluated `dsre-doc` with the facts that its test split held back, for the model that extracts."""

import shutil
from pathlib import Path

from dsre.storage.workspace import MANIFEST, read_json, write_json
from dsre.tasks.stage import checkpoint_of, stage
from dsre.tasks.training.train import HISTORY, Documents, device_of, gpu_lock, labelled_corpus
from dsre_model.model import Model
from dsre_model.progress import current_work
from dsre_model.schema import BAGS


@stage("train")
def refit(output: Path, *, trained: Path, documents: Documents, device: str) -> None:
    """Write what `train` wrote in `trained`, with the model trained further on these documents and calibrated anew.

    Validation's pairs stay held out, since the confidences rest on them.
    """
    shutil.copytree(trained, output, ignore=shutil.ignore_patterns(MANIFEST), dirs_exist_ok=True)
    with gpu_lock(device_of(device)):
        model = Model.load(trained / "model", device)
        settings = model.learner.settings
        model.learner.settings = settings.for_refit()
        history = model.fit(
            BAGS.empty_table(),
            label=current_work(),
            checkpoint=checkpoint_of(output),
            documents=labelled_corpus(documents, model, output),
        )
        model.learner.settings = settings
        model.save(output / "model")
    stored, (epoch,) = read_json(trained / HISTORY), history.epochs
    stored["metrics"] |= {"refit_val_auc": epoch.val_auc, "refit_seconds": epoch.seconds}
    write_json(output / HISTORY, stored)
