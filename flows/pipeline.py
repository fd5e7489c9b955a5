"""The main flow: from the data to evaluated models and their report, or as far as the command says."""

from dataclasses import replace
from typing import Any

from dsre.flows.data_steps import Steps, check_splits
from dsre.flows.execution.prefect_tasks import download_dataset
from dsre.flows.options import RunOptions
from dsre.flows.plan import Plan, config_path, make_plan, with_dataset
from dsre.flows.reporting import make_reports
from dsre.flows.results import PartlyFailed
from dsre.flows.sweep import Sweep
from dsre.flows.tracking.record import Record
from dsre.flows.tracking.session import in_prefect, recording
from dsre_model.errors import DsreError
from dsre_model.progress import log


def pipeline(command: str, options: RunOptions) -> dict[str, Any]:
    """Run up to the command's stage. Earlier stages run only if their outputs are missing or out of date."""
    path = config_path(options.config, options.demo)
    with in_prefect(options.workspace, command, path, options.force) as steps:
        plan = make_plan(command, steps.config_or_demo(path), options)
        if plan.experiments or len(plan.trainings) > len(plan.variants):
            log.info("This needs %d trainings of %d variants.", len(plan.trainings), len(plan.variants))
        plan = replace(plan, config=with_dataset(plan.config, download_dataset))
        with recording(steps, plan.config) as record:
            _run(plan, steps, record)
        return record.result


def _run(plan: Plan, steps: Steps, record: Record) -> None:
    mentions = steps.mentions(plan.config)
    record.mentions(mentions)
    if steps.command == mentions.stage:
        return
    record.notes(check_splits(mentions, steps.command))

    bags = steps.bags(plan.config, mentions)
    record.bags(bags)
    if steps.command == "preprocess":
        return

    record.notes(plan.notes)
    verdicts = steps.verdicts(plan.config, mentions) if plan.trainings else None
    sweep = Sweep(plan, steps, record, mentions, bags, record.verdicts(verdicts) if verdicts else None)
    sweep.run()
    if sweep.evaluated:
        make_reports(sweep)
    if record.result["models"]:
        record.summary()
    for error in sweep.failures.values():
        if not isinstance(error, DsreError):
            raise error  # a fault in code, whose traceback is wanted
    if sweep.failures:
        raise PartlyFailed(record.result)
