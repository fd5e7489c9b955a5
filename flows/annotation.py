"""The flow that exports sentence-level labels."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

from prefect import flow

from dsre.flows.delivery import deliver
from dsre.flows.history import locked_history
from dsre.flows.logs import logs_to_prefect
from dsre.flows.models import model_folder, shown
from dsre.flows.plan import with_dataset
from dsre.flows.record import recording
from dsre.flows.request import config_for_model
from dsre.flows.stages import opened_stages
from dsre.storage.workspace import DEFAULT_WORKSPACE, read_json
from dsre.storage.writers import check_destination
from dsre.tasks.config import load_config, named_inputs
from dsre.tasks.extract import calibration_of
from dsre.tasks.variants import listed
from dsre_model.errors import DsreError
from dsre_model.schema import SPLITS

_FORMATS = (".jsonl", ".json", ".txt")


@flow(name="dsre", persist_result=False)
def annotation(
    config: str | None = None,
    workspace: str = DEFAULT_WORKSPACE,
    model: str | None = None,
    out: str = "labels.jsonl",
    splits: str | list[str] = "train",
    min_confidence: float | None = None,
    trust_code: bool = False,
    demo: bool = False,
) -> dict[str, Any]:
    """Export the sentences' labels as OpenNRE JSON Lines, without those that the model finds wrong.

    Args:
        config: The path of a dsre.toml. Without it, ./dsre.toml.
        workspace: The folder for outputs and MLflow runs.
        model: A folder, a trained model's name, or models:/NAME@ALIAS. By default the best on validation.
        out: The file to write.
        splits: Of train, val and test, as a list or separated by commas.
        min_confidence: In place of each relation's own threshold.
        trust_code: Let a model run the Python code in its folder.
        demo: Where there is no config and the workspace has trained nothing else, use the synthetic demo.
    """
    path = config_for_model(config, demo, workspace, model, None)
    chosen, target = [name.lower() for name in listed(splits)], Path(out).expanduser().absolute()
    if not chosen or set(chosen) - set(SPLITS):
        raise DsreError(f"{splits!r} is not a list of splits.\nChoose from {', '.join(SPLITS)}.")
    if not 0 <= (min_confidence or 0) <= 1:
        raise DsreError("min_confidence must be between 0 and 1.")
    with logs_to_prefect(), opened_stages(workspace, "annotate", path) as stages:
        config_file = stages.config_or_demo(path)
        loaded = with_dataset(load_config(config_file))
        check_destination(target, _FORMATS, [*named_inputs(config_file), *loaded.data.files])
        stages.use(loaded)
        with (
            recording(stages, loaded, is_demo=path is None) as record,
            model_folder(model, stages, trust_code) as folder,
        ):
            check_destination(target, _FORMATS, [folder])
            calibration_of(folder, trust_code)
            mentions = stages.mentions(loaded).folder / "mentions.parquet"
            options = {"splits": chosen, "min_confidence": min_confidence}
            output = stages.run("annotate", mentions=mentions, model=folder, **options).folder
            assert stages.journal and stages.project, "a flow has them"
            with locked_history(stages.project) as history:
                _, copy = deliver(stages.journal, target, partial(shutil.copyfile, output / "labels.jsonl"), history)
            relations, used = read_json(output / "report.json"), {"model": shown(model, folder)}
            counts = {name: sum(row[name] for row in relations.values()) for name in ("labelled", "kept")}
            record.delivery({f"annotate.{name}": value for name, value in (options | used).items()}, counts, target)
        return record.result | used | {"relations": relations, "earlier_output": copy and str(copy)}
