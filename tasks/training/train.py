"""Turn bags into a model. The test split is not among the inputs."""

import os
import platform
import shutil
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import cast

import numpy as np
import pyarrow as pa
from filelock import FileLock
from platformdirs import user_cache_path

from dsre.storage.workspace import MANIFEST, read_json, replace_json, write_json
from dsre.tasks.config.schema import Reading
from dsre.tasks.data.relation_types import RelationTypes
from dsre.tasks.stage import checkpoint_of, stage
from dsre.tasks.text.saved_reading import TAGGER, save_reading
from dsre_model.features.words import WordFeaturiser
from dsre_model.model import Model
from dsre_model.progress import current_work
from dsre_model.schema import PAIR, read_table
from dsre_model.settings import NetworkSettings, Settings

HISTORY = "training.json"  # written after each epoch too, for the flow to log as it goes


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
) -> None:
    """Train one model on the training bags, and save it with the history of its epochs.

    With `fold`, that part of train validates in place of val. `pretrained` is the output of fetch_transformer, and
    `tagger` that of learn_tagger.
    """
    bags = _split_at_fold(read_table(train_bags), *fold) if fold else (read_table(train_bags), read_table(val_bags))
    device = _device(settings)
    if pretrained:
        settings = replace(cast(NetworkSettings, settings), transformer=str(pretrained))
    with _gpu_lock(device):
        model = Model.untrained(WordFeaturiser.load(vocabulary), np.load(embeddings), read_json(relations), settings)
        model.symmetric = RelationTypes.load(relation_types.parent).symmetric if relation_types else []
        history = model.fit(
            *bags,
            label=current_work(),
            kb=kb and read_table(kb),
            checkpoint=checkpoint_of(output),
            on_epoch=lambda so_far: replace_json(output / HISTORY, asdict(so_far)),
        )
        model.save(output / "model")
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


def _split_at_fold(bags: pa.Table, number: int, parts: int) -> tuple[pa.Table, pa.Table]:
    """Return the bags outside fold `number` of `parts`, and the bags inside it."""
    import polars as pl

    from dsre.tasks.data.splits import pair_draws

    # Use the draw's last bits, since its first ones have chosen the split.
    draws = pair_draws(pl.DataFrame(bags.select(PAIR))).to_numpy()
    validates = (draws * 2**48).astype(np.int64) % parts == number - 1
    return bags.filter(~validates), bags.filter(validates)


def _device(settings: Settings) -> str:
    if settings.wanted_device == "cpu":  # a baseline needs no torch
        return "cpu"
    from dsre_model.devices import choose_device

    return choose_device(settings.wanted_device).type


def _gpu_lock(device: str) -> AbstractContextManager[object]:
    """Return a lock that gives the GPU to one of this user's trainings at a time, across processes and runs."""
    if device != "cuda":
        return nullcontext()
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].replace("/", "-")
    return FileLock(user_cache_path("dsre") / f"gpu-{platform.node()}-{gpu}.lock")
