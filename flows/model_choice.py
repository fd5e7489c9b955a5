"""Find the model that a user names, or else the project's best one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dsre.flows.data_steps import Steps
from dsre.flows.request import is_model_name
from dsre.storage.journal import notes_of, trained_configs
from dsre.storage.mlflow.models import fetched, is_uri
from dsre.storage.projects import Project
from dsre.storage.workspace import intact_manifest, read_json
from dsre.tasks.config.schema import Reading, hyphenated
from dsre.tasks.evaluation.validate import validate
from dsre.tasks.extraction.select import calibration_of
from dsre.tasks.text.saved_reading import READING, load_reading
from dsre.tasks.training.train import HISTORY, VALIDATED
from dsre_model.errors import DsreError
from dsre_model.progress import log

_CLEAR_LEAD = 0.02  # in AUC, about the spread between seeds. Within it, the model of the latest data is taken


@dataclass(frozen=True)
class _Trained:
    """Describes a training that a run has noted in its journal."""

    folder: Path
    variant: str
    data: str  # the digest of its mentions
    mentions: Path | None  # they may have been cleaned away since
    hold_out: str | None  # a key of the settings that chose its validation pairs; format 2 did not note it
    verdicts: str | None  # the digest of those that it learnt from

    @cached_property
    def val_auc(self) -> float:
        metrics = read_json(self.folder / HISTORY)["metrics"]
        return metrics.get("refit_val_auc", metrics["best_val_auc"]) or 0

    @cached_property
    def description(self) -> dict[str, Any]:
        return read_json(self.folder / "model" / "model.json")

    @property
    def reads_documents(self) -> bool:
        return (self.folder / VALIDATED).exists()

    @cached_property
    def finds(self) -> list[Any]:
        """Return the settings that decide which entities it finds, besides the KB's names."""
        reading = load_reading(model) if ((model := self.folder / "model") / READING).exists() else Reading()
        return [reading.ner, reading.short_forms, reading.values]


@contextmanager
def model_folder(model: str | None, steps: Steps, trust_code: bool, evaluated: bool = False) -> Iterator[Path]:
    """Give the folder for a path, an MLflow URI or a variant's name, or with none of them that of the best model.

    With `evaluated`, a refit gives way to the model that it started from, which never saw a test fact.
    """
    workspace = steps.workspace
    if model and is_uri(model):
        with fetched(model, workspace, into=workspace.root) as folder:
            yield folder
        return
    folder = (
        _best(model, steps, trust_code, evaluated)
        if not model or is_model_name(model)
        else Path(model).expanduser().resolve()
    )
    if folder.is_relative_to(outputs := workspace.root / "outputs"):
        steps.journal.note(outputs=[folder.parent.relative_to(outputs).as_posix()])
    yield folder


def shown(model: str | None, folder: Path) -> str:
    """Return what to call the model in a result. A fetched model's folder does not last."""
    return model if model and is_uri(model) else str(folder)


def _best(variant: str | None, steps: Steps, trust_code: bool, evaluated: bool) -> Path:
    """Return the project's model that does best on the validation split of the latest data."""
    trained = _trainings(steps.project, evaluated)
    if not (named := [each for each in trained if not variant or each.variant == hyphenated(variant)]):
        raise _no_model(steps.project, variant, trained)
    named = [each for each in named if each.verdicts == named[-1].verdicts]  # validation cannot tell what those taught
    latest = [each for each in reversed(named) if each.data == named[-1].data]
    newest = max(latest, key=lambda each: each.val_auc)
    if readers := [each for each in latest if each.reads_documents and each.val_auc]:
        newest, auc = _best_on_documents(max(readers, key=lambda each: each.val_auc), latest, steps, trust_code)
        best = newest
    else:
        earlier = {each: _auc_beside(each, named[-1], steps, trust_code) for each in _rivals(named, newest)}
        best, auc = max([(newest, newest.val_auc), *earlier.items()], key=lambda each: each[1])
        if auc < newest.val_auc + _CLEAR_LEAD:
            best, auc = newest, newest.val_auc
    if not intact_manifest(best.folder):
        raise DsreError(f"The model in {best.folder} was changed after its training.\nRun `dsre run` to make it again.")
    log.info("Using %s%s", best.variant, f", whose validation AUC is {auc:.3f}" if auc else "")
    if best != newest:
        log.warning(
            "It was trained on earlier data, and beats the latest data's %s at %.3f. `dsre run` trains it anew.",
            *(newest.variant, newest.val_auc),
        )
    return best.folder / "model"


def _best_on_documents(
    reader: _Trained, latest: Sequence[_Trained], steps: Steps, trust_code: bool
) -> tuple[_Trained, float]:
    """Return the best model and its AUC on the validation facts of whole documents, on which `reader` has its own.

    A sentence model must lead by about two standard errors, since on human labels `dsre-doc` has done better.
    """
    aucs, lead = {reader: reader.val_auc}, reader.description["calibration"]["facts"] ** -0.5
    best_of_variant = {each.variant: each for each in sorted(latest, key=lambda each: each.val_auc)}
    for each in best_of_variant.values():
        if not each.reads_documents and each.val_auc and _can_score(each, reader, trust_code):
            assert reader.mentions
            job = validate.job(model=each.folder / "model", mentions=reader.mentions, pairs=reader.folder / VALIDATED)
            aucs[each] = read_json(steps.run(job.labelled(each.variant)).folder / "metrics.json")["val_auc"]
    return max(aucs.items(), key=lambda each: each[1] + lead * (each[0] == reader))


def _trainings(project: Project, evaluated: bool) -> list[_Trained]:
    """Return those whose models are still there, the oldest first."""
    workspace, found = project.workspace, []
    for noted in notes_of(project):
        outputs = (output.split("/") for outputs in noted.get("outputs", []) for output in outputs)
        read = (workspace.output_folder(stage, key) for stage, key in outputs if stage in ("align", "ingest"))
        mentions = next((folder / "mentions.parquet" for folder in read), None)
        for model in noted.get("model", []):
            folder = workspace.output_folder("train", (evaluated and model.get("evaluated")) or model["key"])
            if (folder / HISTORY).is_file() and (folder / "model" / "model.json").is_file():
                found.append(
                    _Trained(
                        folder, model["variant"], model["mentions"], mentions, *map(model.get, ("hold_out", "verdicts"))
                    )
                )
    return found


def _rivals(trained: Sequence[_Trained], newest: _Trained) -> list[_Trained]:
    """Return the best model of each earlier version of the data, among those that can still stand in for `newest`.

    One that was trained again since is out, as is one with a relation that has gone. So is one that held out other
    pairs, since it may have trained on today's validation facts, and one that finds other entities.
    """
    latest_of_kind = {str(each.description["settings"]): each for each in trained}.values()
    able = [
        each
        for each in latest_of_kind
        if each.data != newest.data
        and each.val_auc
        and not each.reads_documents
        and each.finds == newest.finds
        and each.hold_out in (newest.hold_out, None)
        and set(each.description["relations"]) <= set(newest.description["relations"])
    ]
    return list({each.data: each for each in sorted(able, key=lambda each: each.val_auc)}.values())


def _auc_beside(rival: _Trained, latest: _Trained, steps: Steps, trust_code: bool) -> float:
    """Return the rival's AUC on the latest validation split, or on its own where it cannot be scored there."""
    if not (latest.mentions and _can_score(rival, latest, trust_code)):
        return rival.val_auc
    output = steps.run(validate.job(model=rival.folder / "model", mentions=latest.mentions).labelled(rival.variant))
    return read_json(output.folder / "metrics.json")["val_auc"]


def _can_score(rival: _Trained, latest: _Trained, trust_code: bool) -> bool:
    try:
        calibration_of(rival.folder / "model", trust_code)
    except DsreError:  # its code is not trusted, which is said if it is chosen
        return False
    return bool(latest.mentions and latest.mentions.is_file() and latest.val_auc and intact_manifest(rival.folder))


def _no_model(project: Project, variant: str | None, trained: Sequence[_Trained]) -> DsreError:
    wanted = f"model called {variant!r}" if variant else "trained model"
    problem = f"{project.workspace.root} has no {wanted} for this config."
    if names := ", ".join(sorted({each.variant for each in trained})):
        return DsreError(f"{problem}\nChoose from {names}, or give a model's folder as --model.")
    if others := sorted(config or "the demo" for config in trained_configs(project.workspace)):
        problem += f" It has trained models for {', '.join(others)}."
    return DsreError(f"{problem}\nTrain one with `dsre run`, or give a model's folder as --model.")
