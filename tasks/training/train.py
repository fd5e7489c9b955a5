"""Turn bags into a model. The test split is not among the inputs."""

import os
import platform
import shutil
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import TypedDict, cast

import numpy as np
import polars as pl
import pyarrow as pa
from filelock import FileLock
from platformdirs import user_cache_path

from dsre.storage.workspace import MANIFEST, read_json, replace_json, write_json
from dsre.tasks.config.schema import Reading
from dsre.tasks.data.relation_types import RelationTypes
from dsre.tasks.data.splits import pair_draws
from dsre.tasks.review.learning import Verdicts, bags_with
from dsre.tasks.stage import checkpoint_of, stage
from dsre.tasks.text.saved_reading import TAGGER, save_reading
from dsre.tasks.training.coverage import coverage_of
from dsre.tasks.training.documents import judged_pairs, labelled_by_bags, labelled_by_kb
from dsre_model.document.labelled import Labelled
from dsre_model.errors import DsreError
from dsre_model.features.words import WordFeaturiser
from dsre_model.model import Model
from dsre_model.progress import current_work
from dsre_model.schema import PAIR, read_table
from dsre_model.settings import NetworkSettings, Settings

HISTORY = "training.json"  # written after each epoch too, for the flow to log as it goes
VALIDATED = "validated.parquet"  # the pairs that a model of documents was validated on


class Documents(TypedDict):
    """Says which documents a model learns from, and which of their pairs are held out, by their draws."""

    chosen: Path  # an output of choose_documents
    val: tuple[float, float]
    left_out: float


@stage()
def train(
    output: Path,
    *,
    train_bags: Path,
    val_bags: Path,
    vocabulary: Path,
    embeddings: Path,
    relations: Path,
    names: Path,
    reading: Reading,
    tagger: Path | None,
    relation_types: Path | None,
    kb: Path | None,
    pretrained: Path | None,
    settings: Settings,
    own_files: Mapping[str, Path],  # those that the settings name, so that their content is in the key
    fold: tuple[int, int] | None,
    documents: Documents | Path | None = None,
    unknown: Path | None = None,
    verdicts: Path | None = None,
    val_draws: tuple[float, float] = (0, 0),
) -> None:
    """Train one model on the training bags, and save it with the history of its epochs.

    With `fold`, that part of train validates in place of val. `pretrained` is the output of fetch_transformer, and
    `tagger` that of learn_tagger. With `documents`, the model reads those in place of the bags' sentences. They are a
    corpus's, or a file of the labelled documents that the bags came from. `unknown` is align's sample of new names'
    pairs, by which the confidences are corrected. `verdicts` is a file of read_verdicts, and with it `val_draws` is
    the range of validation's pairs.
    """
    bags = _split_at_fold(read_table(train_bags), *fold) if fold else (read_table(train_bags), read_table(val_bags))
    device = device_of(settings.wanted_device)
    if pretrained:
        settings = replace(cast(NetworkSettings, settings), transformer=str(pretrained))
    with gpu_lock(device):
        model = Model.untrained(WordFeaturiser.load(vocabulary), np.load(embeddings), read_json(relations), settings)
        model.symmetric = RelationTypes.load(relation_types.parent).symmetric if relation_types else []
        labelled, judged = None, Verdicts.load(verdicts, model, val_draws, may_see_test=False)
        if verdicts:
            relabelled, calibrating = bags_with(judged, model, bags, reading.language)
            bags = relabelled, bags[1]
        if isinstance(documents, Path):
            labelled = labelled_by_bags(documents, model, bags)
        elif documents:
            labelled = labelled_corpus(documents, model, judged, output)
        history = model.fit(
            *bags,
            label=current_work(),
            kb=kb and read_table(kb),
            checkpoint=checkpoint_of(output),
            on_epoch=lambda so_far: replace_json(output / HISTORY, asdict(so_far)),
            documents=labelled,
        )
        if unknown and model.calibration:
            model.calibration = replace(model.calibration, coverage=coverage_of(model, bags[1], unknown))
        if verdicts and len(calibrating):
            judged.calibrate(model, calibrating, model.score_bags(calibrating))
        model.save(output / "model")
    judged.save_rejected(output / "model")
    # With these, the folder is all that it takes to read raw text.
    for file in filter(None, [names, relation_types]):
        shutil.copyfile(file, output / "model" / file.name)
    if tagger:
        shutil.copytree(tagger, output / "model" / TAGGER, ignore=shutil.ignore_patterns(MANIFEST))
    save_reading(reading, output / "model")
    seconds = sum(epoch.seconds for epoch in history.epochs)
    metrics = {
        "best_epoch": history.best_epoch,
        "best_val_auc": history.epochs[history.best_epoch - 1].val_auc,
        "train_seconds": seconds,
        "train_mentions_per_second": sum(epoch.mentions for epoch in history.epochs) / seconds,
    }
    epochs = [asdict(epoch) for epoch in history.epochs]
    write_json(output / HISTORY, {"device": device, "metrics": metrics, "epochs": epochs})


def labelled_corpus(documents: Documents, model: Model, verdicts: Verdicts, output: Path) -> tuple[Labelled, Labelled]:
    """Return the passages to train and to validate on, and write the latter's pairs for other models to be tried on."""
    train, val = labelled_by_kb(documents["chosen"], model, documents["val"], documents["left_out"], verdicts)
    if not train.labels.any():
        raise DsreError("No document has both entities of a training fact.\nBring more text, or more known facts.")
    judged_pairs(val, list(model.relations)).write_parquet(output / VALIDATED)
    return train, val


def _split_at_fold(bags: pa.Table, number: int, parts: int) -> tuple[pa.Table, pa.Table]:
    """Return the bags outside fold `number` of `parts`, and the bags inside it."""
    # Use the draw's last bits, since its first ones have chosen the split.
    draws = pair_draws(pl.DataFrame(bags.select(PAIR))).to_numpy()
    validates = (draws * 2**48).astype(np.int64) % parts == number - 1
    return bags.filter(~validates), bags.filter(validates)


def device_of(wanted: str) -> str:
    """Return "cpu" or "cuda" for a `device` setting."""
    if wanted == "cpu":  # a baseline needs no torch
        return "cpu"
    from dsre_model.devices import choose_device

    return choose_device(wanted).type


def gpu_lock(device: str) -> AbstractContextManager[object]:
    """Return a lock that gives the GPU to one of this user's trainings at a time, across processes and runs."""
    if device != "cuda":
        return nullcontext()
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].replace("/", "-")
    return FileLock(user_cache_path("dsre") / f"gpu-{platform.node()}-{gpu}.lock")
