"""The flow. It runs up to one stage, taking what it can from the workspace, and logs everything to MLflow."""

from dataclasses import replace
from statistics import fmean
from typing import Any

from prefect import flow

from dsre.flows.logs import logs_to_prefect
from dsre.flows.plan import Names, Plan, Seeds, Stage, config_path, make_plan, with_dataset
from dsre.flows.record import Record, recording
from dsre.flows.results import PartlyFailed
from dsre.flows.stages import Stages, check_splits, opened_stages
from dsre.flows.sweep import Sweep, files
from dsre.storage.workspace import DEFAULT_WORKSPACE, read_json
from dsre_model.errors import DsreError
from dsre_model.progress import log
from dsre_model.settings import ModelSettings


@flow(name="dsre", persist_result=False)
def pipeline(
    stage: Stage = "full",
    config: str | None = None,
    workspace: str = DEFAULT_WORKSPACE,
    models: Names = None,
    epochs: int | None = None,
    seed: int | None = None,
    force: bool = False,
    seeds: Seeds = None,
    experiments: Names = None,
    predictions: Names = None,
    demo: bool = False,
) -> dict[str, Any]:
    """Train and evaluate relation extractors by distant supervision.

    Args:
        stage: Where to stop. Earlier stages run only if their outputs are missing or out of date.
        config: The path of a dsre.toml. Without it, ./dsre.toml.
        workspace: The folder for outputs and MLflow runs.
        models: Names, as a list or separated by commas.
        epochs: For every model, in place of the config's.
        seed: For every model, in place of the config's.
        force: Recompute this stage even if it is cached. With `full` or `reproduce`, every stage.
        seeds: Train every model with each of these, as a list or separated by commas.
        experiments: For `reproduce`, the papers' tables and figures to make. Without it, all.
        predictions: For `evaluate`, a file of another system's scores, or a list of them.
        demo: Where there is no config, run the synthetic demo.
    """
    path = config_path(config, demo)
    with logs_to_prefect(), opened_stages(workspace, stage, path, force) as stages:
        plan = make_plan(stage, stages.config_or_demo(path), models, epochs, seed, seeds, experiments, predictions)
        if plan.experiments or len(plan.trainings) > len(plan.variants):
            log.info("This needs %d trainings of %d variants.", len(plan.trainings), len(plan.variants))
        plan = replace(plan, config=with_dataset(plan.config))
        stages.use(plan.config)
        with recording(stages, plan.config, is_demo=path is None) as record:
            _run(plan, stages, record)
        return record.result


def _run(plan: Plan, stages: Stages, record: Record) -> None:
    mentions = stages.mentions(plan.config)
    record.mentions(mentions)
    if stages.last == mentions.stage:
        return
    record.notes([*check_splits(mentions, stages.last), *plan.notes])

    bags = stages.bags(plan.config, mentions)
    record.bags(bags)
    if stages.last == "preprocess":
        return

    sweep = Sweep(plan, stages, record, mentions, bags)
    sweep.run()
    if sweep.evaluated:
        _report(sweep)
    if record.result["models"]:
        record.summary()
    for error in sweep.failures.values():
        if not isinstance(error, DsreError):
            raise error  # a fault in code, whose traceback is wanted
    if sweep.failures:
        raise PartlyFailed(record.result)


def _report(sweep: Sweep) -> None:
    plan, stages, record, data = sweep.plan, sweep.stages, sweep.record, sweep.plan.config.data
    intervals = stages.run("intervals", predictions=files(sweep.evaluated, "predictions.parquet"), **sweep.test_split)
    record.intervals(intervals)
    curves = files(sweep.evaluated, "curve.json")
    with_kb = sorted({each.variant for each in plan.trainings.values() if each.reads_kb})
    if plan.experiments and not sweep.failures:
        vectors = read_json(sweep.bags.folder / "report.json")
        source = data.vectors.name if data.vectors else "word2vec on the training text"
        tables = stages.run(
            "reproduce",
            experiments=plan.experiments,
            curves=curves,
            metrics=files(sweep.evaluated, "metrics.json"),
            histories=files(sweep.trained, "training.json"),
            intervals=intervals.folder / "intervals.json",
            report=sweep.mentions.folder / "report.json",
            data_name=data.name,
            vectors=f"{source}, of size {vectors['size']}",
        )
        record.tables(tables)
    else:
        titled = {f"{name}, reading the KB" if name in with_kb else name: runs for name, runs in curves.items()}
        record.picture("curves", stages.run("compare", curves=titled, data_name=data.name))
    aucs = {
        name: [record.result["models"][label].get("best_val_auc") for label in runs] for name, runs in curves.items()
    }
    page = stages.run(
        "page",
        evaluated=sweep.evaluated,
        val_aucs={name: fmean(values) for name, values in aucs.items() if None not in values},
        with_kb=with_kb,
        intervals=intervals.folder,
        report=sweep.mentions.folder / "report.json",
        title=data.name,
        failed=record.result.get("failed", {}),
        notes=record.result["notes"],
    )
    record.picture("report", page, "html")

    networks = {
        label: each
        for label, each in plan.trainings.items()
        if isinstance(each.settings, ModelSettings) and label not in sweep.failures
    }
    if networks:
        label = next((label for label, each in networks.items() if each.variant == "rank-cost"), next(iter(networks)))
        model, bags = sweep.trained[networks[label].variant][label], sweep.bags.folder / "bags" / "train.parquet"
        record.picture(
            "ties", stages.run("ties", model=model / "model", train_bags=bags, title=f"{data.name}: {label}")
        )
