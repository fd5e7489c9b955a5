"""Finding the model that a user names, or else the best one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from dsre.flows.runners import Runner
from dsre.storage.journal import Journal, journals
from dsre.storage.registry import fetched, is_uri
from dsre.storage.workspace import Workspace, intact_manifest, read_json
from dsre.tasks.settings import hyphenated
from dsre_model.errors import DsreError
from dsre_model.progress import log


@contextmanager
def model_folder(model: str | None, stages: Runner, data_name: str) -> Iterator[Path]:
    """From a folder, an MLflow URI, a variant's name or nothing."""
    journal = stages.journal
    assert journal, "a flow keeps one"
    if model and is_uri(model):
        with fetched(model, journal.workspace, into=journal.workspace.root) as folder:
            yield folder
        return
    is_folder = model and (Path(model).expanduser().is_dir() or "/" in model)
    folder = Path(str(model)).expanduser().resolve() if is_folder else _best(model, journal, data_name)
    if folder.is_relative_to(outputs := journal.workspace.root / "outputs"):
        journal.note(outputs=[folder.parent.relative_to(outputs).as_posix()])
    yield folder


def shown(model: str | None, folder: Path) -> str:
    """A fetched model's folder does not last."""
    return model if model and is_uri(model) else str(folder)


def _best(variant: str | None, journal: Journal, data_name: str) -> Path:
    """On validation, among those of this config that were trained on the same data as the latest."""
    workspace, config = journal.workspace, journal.read()["config"]
    runs = [noted for other in journals(workspace) if "model" in (noted := other.read())]
    own = [noted for noted in runs if noted["config"] == config] or [
        noted for noted in runs if noted["data"] == [data_name]
    ]
    models = [model for noted in own for model in noted["model"] if _training(workspace, model).is_dir()]
    if not (named := [model for model in models if not variant or model["variant"] == hyphenated(variant)]):
        trained = ", ".join(sorted({model["variant"] for model in models}))
        raise DsreError(
            f"{workspace.root} has no {f'model called {variant!r}' if variant else 'trained model'} for this config.\n"
            + (f"Choose from {trained}" if trained else "Train one with `dsre run`")
            + ", or give a model's folder as --model."
        )
    aucs = {
        model["key"]: (read_json(_training(workspace, model) / "training.json")["metrics"]["best_val_auc"] or 0, model)
        for model in named
        if model["mentions"] == named[-1]["mentions"]
    }
    auc, best = max(reversed(aucs.values()), key=lambda each: each[0])
    if not intact_manifest(folder := _training(workspace, best)):
        raise DsreError(f"The model in {folder} was changed after its training.\nRun `dsre run` to make it again.")
    log.info("Using %s, whose validation AUC is %.3f", best["variant"], auc)
    return folder / "model"


def _training(workspace: Workspace, model: Mapping[str, str]) -> Path:
    return workspace.output_folder("train", model["key"])
