"""The flow that exports sentence-level labels."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

from dsre.flows.delivery import deliver
from dsre.flows.execution.prefect_tasks import download_dataset
from dsre.flows.history import locked_history
from dsre.flows.model_choice import model_folder, shown
from dsre.flows.options import AnnotateOptions
from dsre.flows.plan import with_dataset
from dsre.flows.request import config_for_model
from dsre.flows.tracking.session import in_prefect, recording
from dsre.storage.workspace import read_json
from dsre.storage.writers import check_destination
from dsre.tasks.config.loading import load_config, named_inputs
from dsre.tasks.config.trainings import listed
from dsre.tasks.extraction.annotate import annotate
from dsre.tasks.extraction.select import calibration_of
from dsre.tasks.review.verdicts import VERDICTS_FILE
from dsre_model.errors import DsreError
from dsre_model.schema import SPLITS

_FORMATS = (".jsonl", ".json", ".txt")


def annotation(command: str, options: AnnotateOptions) -> dict[str, Any]:
    """Write the sentences' labels as OpenNRE JSON Lines, without those that the model finds wrong."""
    path, target = config_for_model(options), Path(options.out).expanduser().absolute()
    splits = [name.lower() for name in listed(options.splits)]
    if not splits or set(splits) - set(SPLITS):
        raise DsreError(f"{options.splits!r} is not a list of splits.\nChoose from {', '.join(SPLITS)}.")
    if not 0 <= (options.min_confidence or 0) <= 1:
        raise DsreError("min_confidence must be between 0 and 1.")
    with in_prefect(options.workspace, command, path) as steps:
        config_file = steps.config_or_demo(path)
        config = with_dataset(load_config(config_file), download_dataset)
        with (
            recording(steps, config) as record,
            model_folder(options.model, steps, options.trust_code, evaluated=True) as model,
        ):
            check_destination(target, _FORMATS, [*named_inputs(config_file), *config.data.files, model])
            calibration_of(model, options.trust_code)
            verdicts = steps.verdicts(config, mentions := steps.mentions(config))
            job = annotate.job(
                mentions=mentions.folder / "mentions.parquet",
                model=model,
                splits=splits,
                min_confidence=options.min_confidence,
                verdicts=verdicts.folder / VERDICTS_FILE if verdicts else None,
            )
            output = steps.run(job).folder
            with locked_history(steps.project) as history:
                _, copy = deliver(steps.journal, target, partial(shutil.copyfile, output / "labels.jsonl"), history)
            relations, used = read_json(output / "report.json"), {"model": shown(options.model, model)}
            counts = {name: sum(row[name] for row in relations.values()) for name in ("labelled", "kept")}
            params = used | {"splits": splits, "min_confidence": options.min_confidence}
            record.delivery({f"annotate.{name}": value for name, value in params.items()}, counts, target)
        return record.result | used | {"relations": relations, "earlier_output": copy and str(copy)}
