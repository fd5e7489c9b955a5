"""The steps after evaluation: the intervals, the pictures, the papers' tables and the report."""

from pathlib import Path
from statistics import fmean

from dsre.flows.sweep import Folders, Sweep
from dsre.storage.workspace import read_json
from dsre.tasks.evaluation.intervals import bootstrap_intervals
from dsre.tasks.report.compare import plot_curves
from dsre.tasks.report.page import render_report
from dsre.tasks.report.reproduce import reproduce
from dsre.tasks.report.ties import plot_ties
from dsre.tasks.training.train import HISTORY
from dsre_model.settings import PaperSettings


def make_reports(sweep: Sweep) -> None:
    """Make and record all that compares the sweep's evaluated models."""
    intervals = sweep.steps.run(
        bootstrap_intervals.job(
            predictions=_files(sweep.evaluated, "predictions.parquet"),
            test_bags=sweep.bags.folder / "bags" / "test.parquet",
            test_facts=sweep.mentions.folder / "test_facts.parquet",
        )
    )
    sweep.record.intervals(intervals)
    with_kb = sorted({each.variant for each in sweep.plan.trainings.values() if each.settings.reads_kb})
    if sweep.plan.experiments and not sweep.failures:
        _papers_tables(sweep, intervals.folder)
    else:
        curves = _files(sweep.evaluated, "curve.json")
        titled = {f"{name}, reading the KB" if name in with_kb else name: runs for name, runs in curves.items()}
        sweep.record.picture(
            "curves", sweep.steps.run(plot_curves.job(curves=titled, data_name=sweep.plan.config.data.name))
        )
    _page(sweep, intervals.folder, with_kb)
    _class_ties(sweep)


def _papers_tables(sweep: Sweep, intervals: Path) -> None:
    data, size = sweep.plan.config.data, read_json(sweep.bags.folder / "report.json")["size"]
    job = reproduce.job(
        experiments=sweep.plan.experiments,
        curves=_files(sweep.evaluated, "curve.json"),
        metrics=_files(sweep.evaluated, "metrics.json"),
        histories=_files(sweep.trained, HISTORY),
        intervals=intervals / "intervals.json",
        report=sweep.mentions.folder / "report.json",
        data_name=data.name,
        vectors=f"{data.vectors.name if data.vectors else 'word2vec on the training text'}, of size {size}",
    )
    sweep.record.tables(sweep.steps.run(job))


def _page(sweep: Sweep, intervals: Path, with_kb: list[str]) -> None:
    record, result = sweep.record, sweep.record.result
    aucs = {
        name: [result["models"][label].get("best_val_auc") for label in runs] for name, runs in sweep.evaluated.items()
    }
    job = render_report.job(
        evaluated=sweep.evaluated,
        val_aucs={name: fmean(values) for name, values in aucs.items() if None not in values},
        with_kb=with_kb,
        intervals=intervals,
        report=sweep.mentions.folder / "report.json",
        title=sweep.plan.config.data.name,
        failed=result.get("failed", {}),
        notes=result["notes"],
        settings=record.shown_settings(sweep.plan.trainings.values()),
        made_by=record.identity,
    )
    record.report(sweep.steps.run(job))


def _class_ties(sweep: Sweep) -> None:
    """Draw them for rank-cost, whose loss is about them, or else for the first of the papers' networks."""
    networks = {
        label: each.variant
        for label, each in sweep.plan.trainings.items()
        if each.settings.kind == PaperSettings.kind and label not in sweep.failures
    }
    if networks:
        label = next((label for label, variant in networks.items() if variant == "rank-cost"), next(iter(networks)))
        job = plot_ties.job(
            model=sweep.trained[networks[label]][label] / "model",
            train_bags=sweep.bags.folder / "bags" / "train.parquet",
            title=f"{sweep.plan.config.data.name}: {label}",
        )
        sweep.record.picture("ties", sweep.steps.run(job))


def _files(folders: Folders, name: str) -> Folders:
    return {variant: {label: folder / name for label, folder in runs.items()} for variant, runs in folders.items()}
