"""Time every stage through the command, the deployment and Python, with peak memory, beside the baselines.

    python benchmarks/pipeline.py [INPUT ...] [--interfaces command,python] [--times 10] [--no-baselines]

An INPUT is a folder with a dsre.toml, or `demo` or `nyt10-size`, which are generated and are the default.
"""

import argparse
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory, mkdtemp

import psutil
from inputs import GENERATORS, write_multiplied
from interfaces import INTERFACES, new_process
from plain_spacy import plain_spacy

from dsre.flows.data_steps import opened_steps
from dsre.flows.execution.workers import default_workers
from dsre.storage.workspace import DEFAULT_WORKSPACE, read_json
from dsre.tasks.config.loading import load_config
from dsre.tasks.config.schema import RunSettings


def measured(work: Callable[..., object], *arguments: object) -> str:
    """The wall time, and the peak of the resident memory summed over the processes below this one, servers too."""
    started, peak = time.perf_counter(), 0
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(work, *arguments)
        while wait([running], timeout=0.2).not_done:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(child.memory_info().rss for child in psutil.Process().children(recursive=True)))
        running.result()
    return f"{time.perf_counter() - started:.0f} s, {peak / 1e9:.2f} GB"


def one_core() -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])


def alignment_seconds(config: Path, workspace: str) -> float:
    started = time.perf_counter()
    with opened_steps(workspace, "align", config) as stages:
        stages.settings = RunSettings(workers=1)
        stages.mentions(load_config(config))
    return time.perf_counter() - started


def padded_mentions_per_second(bags: Path) -> float:
    from padded import padded_rate
    from training import PAPER_PRESETS, Data

    data = Data.of(bags)
    return padded_rate(data.model(PAPER_PRESETS["pcnn-att"]).learner, data.train)


def compare_with_baselines(config: Path, folder: Path) -> None:
    outputs = folder / DEFAULT_WORKSPACE / "outputs"
    rates = [read_json(path)["metrics"]["train_mentions_per_second"] for path in outputs.glob("train/*/training.json")]
    at_once = min(len(rates), default_workers())
    with new_process() as process:
        padded = process.submit(padded_mentions_per_second, next(outputs.glob("preprocess/*"))).result()
    ours = fmean(rates) * at_once
    print(f"\nTraining {at_once} at once: {ours:,.0f} mentions/s, {ours / padded:.1f} times the padded {padded:,.0f}")
    if load_config(config).data.corpus:
        with new_process(initializer=one_core) as process:
            ours = process.submit(alignment_seconds, config, mkdtemp(dir=folder)).result()
        with new_process(initializer=one_core) as process:
            plain = process.submit(plain_spacy, config).result()["seconds"]
        print(f"Alignment on one core: {ours:.1f} s, {plain / ours:.1f} times as fast as plain spaCy's {plain:.1f} s")


def benchmark(config: Path, options: argparse.Namespace, scratch: str) -> None:
    data = load_config(config).data
    stages = ["align" if data.corpus else "ingest", "preprocess", "train", "evaluate", "full"]
    arguments = {"config": str(config), "models": options.models, "epochs": options.epochs}
    print(f"\n{data.name}: {options.models}, epochs: {options.epochs}\n")
    print(f"| Interface | {' | '.join(stages[:-1])} | cached rerun |\n" + "|---" * 6 + "|", flush=True)
    for name in options.interfaces.split(","):
        folder = Path(mkdtemp(dir=scratch))
        with INTERFACES[name](folder) as run:
            print(f"| {name} | {' | '.join(measured(run, stage, arguments) for stage in stages)} |", flush=True)
    if options.baselines:
        compare_with_baselines(config, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("inputs", nargs="*", default=list(GENERATORS))
    parser.add_argument("--interfaces", default=",".join(INTERFACES))
    parser.add_argument("--models", default="rank-cost,pcnn-att")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--times", type=int, default=1, help="multiply the corpus into so much distinct text")
    parser.add_argument("--baselines", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    for name in options.inputs:
        with TemporaryDirectory() as scratch:
            folder = Path(mkdtemp(dir=scratch) if name in GENERATORS else name).absolute()
            if name in GENERATORS:
                GENERATORS[name](folder)
            if options.times > 1:
                source, folder = folder, Path(mkdtemp(dir=scratch))
                write_multiplied(source / "dsre.toml", options.times, folder)
            benchmark(folder / "dsre.toml", options, scratch)


if __name__ == "__main__":
    main()
