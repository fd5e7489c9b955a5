"""What a flow leaves behind, all from files that its stages wrote: MLflow runs, Prefect artifacts and its result."""

import json
import platform
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from hashlib import sha256
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from prefect.artifacts import create_link_artifact, create_markdown_artifact
from prefect.runtime import flow_run

from dsre.flows.abandoned import close_abandoned
from dsre.flows.addresses import mlflow_url
from dsre.flows.results import comparisons, headline, results_table
from dsre.flows.runners import Runner
from dsre.storage.registry import log_model
from dsre.storage.tracking import Run, Tracker
from dsre.storage.workspace import MANIFEST, Workspace, read_json
from dsre.tasks.report.tables import markdown_table, markdown_text
from dsre.tasks.settings import Config
from dsre.tasks.stage import Output
from dsre.tasks.variants import Training
from dsre_model.errors import without_credentials
from dsre_model.progress import log

_NOTE = "mlflow.note.content"  # the description on a run's page
_UNLOGGED = ("corpus", "dataset_url")  # one may be thousands of files, and the other may hold a password
_VERSIONS = ("dsre", "torch", "numba", "spacy", "gensim", "polars", "pyarrow", "prefect", "mlflow")


@contextmanager
def recording(stages: Runner, config: Config, is_demo: bool) -> Iterator["Record"]:
    workspace, journal, stage = stages.workspace, stages.journal, stages.last
    assert journal, "a flow keeps one"
    tracker = Tracker(workspace, "dsre (synthetic demo)" if is_demo else "dsre", journal.id)
    close_abandoned(workspace, tracker.client)
    journal.note(data=config.data.name, flow_run=flow_run.id)
    journal.unclosed.touch()
    with tracker.run(f"{stage}: {config.data.name}") as parent:
        url = _page(workspace, f"experiments/{parent.experiment_id}/runs/{parent.id}")
        create_link_artifact(url, link_text="This run in MLflow", key="mlflow-run")
        log.info("MLflow run: %s", url)
        yield Record(tracker, parent, config, stage, url, workspace)
    journal.unclosed.unlink()


def _page(workspace: Workspace, route: str, **query: str) -> str:
    return (
        f"{mlflow_url(workspace)}/#/{route}?{urlencode(query | {'workflowType': 'machine_learning'}, quote_via=quote)}"
    )


class Record:
    """The parent run. Each model's run repeats its settings and data, so that runs of different flows compare."""

    def __init__(
        self, tracker: Tracker, parent: Run, config: Config, stage: str, url: str, workspace: Workspace
    ) -> None:
        self.tracker, self.parent, self.config, self.workspace = tracker, parent, config, workspace
        self.result: dict[str, Any] = {
            "data": config.data.name,
            "protocol": config.ingest.protocol,
            "run_id": parent.id,
            "mlflow_url": url,
            "stages": {},
            "models": {},
            "notes": [],
        }
        self.params = {f"data.{name}": value for name, value in config.data if value and name not in _UNLOGGED}
        self.children: dict[str, Run] = {}
        self.datasets: dict[str, tuple[str, Path]] = {}
        prefect_url = without_credentials(flow_run.ui_url or "")
        self.tags = {
            "stage": stage,
            "prefect.flow_run_id": flow_run.id,
            "prefect.flow_run_url": prefect_url,
            _NOTE: f"[This run in Prefect]({prefect_url})",
            "version.python": platform.python_version(),
            **{f"version.{name}": metadata.version(name) for name in _VERSIONS},
        }
        parent.log(self.params, tags=self.tags)

    def mentions(self, output: Output) -> None:
        self._stage(output, output.folder / "mentions.parquet")
        if output.part:
            self._inputs(output.part)
        splits = read_json(output.folder / "report.json")["splits"]
        self.parent.log(metrics={f"{split}_{name}": n for split in splits for name, n in splits[split].items()})
        for name in ("report.txt", "report.json"):
            self.parent.log_path(output.folder / name, output.stage)

    def notes(self, notes: Iterable[str]) -> None:
        """Log what the user should know, and keep it for the end of the run."""
        for note in notes:
            log.warning("%s", note)
            self.result["notes"].append(note)

    def bags(self, output: Output) -> None:
        self._stage(output, output.folder / "bags")

    def _stage(self, output: Output, path: Path) -> None:
        self.result["stages"][output.stage] = {"cached": output.cached, "seconds": output.seconds, "output": str(path)}
        self._inputs(output)

    def _inputs(self, output: Output) -> None:
        params = {f"{output.stage}.{name}": value for name, value in getattr(self.config, output.stage)}
        datasets = self._datasets(output)
        self.params |= params
        self.datasets |= datasets
        self.parent.log(params, {f"{output.stage}_seconds": output.seconds})
        self.parent.log_datasets(datasets)
        _log_manifest(self.parent, output)

    def _datasets(self, output: Output) -> dict[str, tuple[str, Path]]:
        """The digest and place of each of the user's inputs that the stage read."""
        inputs, datasets = output.manifest["inputs"], {}
        for name, value in self.config.data:
            if isinstance(value, Path) and "name" in (inputs.get(name) or {}):
                datasets[name] = (inputs[name]["sha256"], value)
            elif name == "corpus" and name in inputs:
                together = sha256("".join(file["sha256"] for file in inputs[name].values()).encode())
                datasets[name] = (together.hexdigest(), next(iter(value.values())).parent)
        return datasets

    def expect(self, labels: Iterable[str]) -> None:
        """The result lists the models in this order, whichever finishes first."""
        self.result["models"] = {label: {} for label in labels}

    @contextmanager
    def _child(self, label: str, variant: str, params: dict[str, Any]) -> Iterator[Run]:
        with self.tracker.run(label, self.parent) as run:
            run.log(self.params | {"model": variant} | params, tags=self.tags)
            run.log_datasets(self.datasets)
            self.children[label] = run
            self.result["models"][label] = {"run_id": run.id, "variant": variant}
            yield run

    def training(self, label: str, asked: Training, output: Output) -> None:
        params = asdict(asked.settings) | {"fold": asked.fold and asked.fold[0]}
        params |= {"preprocess.word_size": asked.word_size} if asked.word_size else {}
        training = read_json(output.folder / "training.json")
        with self._child(label, asked.variant, params) as run:
            self.result["models"][label].update(
                training["metrics"], cached=output.cached, model=str(output.folder / "model")
            )
            run.log(metrics=training["metrics"], tags={"trained_on": training["device"]})
            for name in ("loss", "val_auc", "val_max_f1"):
                run.log_series(name, [epoch[name] for epoch in training["epochs"]])
            log_model(run, output.folder / "model")
            _log_manifest(run, output)

    def evaluation(self, label: str, output: Output) -> None:
        run, metrics = self.children[label], read_json(output.folder / "metrics.json")
        self.result["models"][label].update(metrics, predictions=str(output.folder / "predictions.parquet"))
        log.info("%s: test AUC %.3f", label, metrics["auc"])
        run.log(metrics=metrics)
        run.log_table(read_json(output.folder / "per_relation.json"), "per_relation.json")
        run.log_path(output.folder / "predictions.parquet")
        _log_manifest(run, output)

    def other_system(self, name: str, output: Output) -> None:
        with self._child(name, name, {}) as run:
            self.result["models"][name]["cached"] = output.cached
            self.evaluation(name, output)
            run.log_path(output.folder / "report.json", output.stage)

    def intervals(self, output: Output) -> None:
        self.result["intervals"] = read_json(output.folder / "intervals.json")
        self.parent.log_path(output.folder / "intervals.json")

    def failure(self, label: str, variant: str, error: Exception) -> None:
        """The model leaves the table, and its run shows why."""
        self.result["models"].pop(label, None)
        self.result.setdefault("failed", {})[label] = without_credentials(str(error))
        if label in self.children:
            return self.children[label].fail(error)
        with self.tracker.run(label, self.parent) as run:
            run.log(self.params | {"model": variant}, tags=self.tags)
        run.fail(error)

    def summary(self) -> None:
        ids = {"runs": [model["run_id"] for model in self.result["models"].values()]}
        ids["experiments"] = [self.parent.experiment_id]
        comparison = _page(self.workspace, "compare-runs", **{name: json.dumps(ids[name]) for name in ids})
        self.parent.log(tags={_NOTE: f"{self.tags[_NOTE]} · [Compare its models]({comparison})"})
        failures = (f"{label} failed: {cause}" for label, cause in self.result.get("failed", {}).items())
        table = f"{markdown_text(headline(self.result))}\n\n{markdown_table(results_table(self.result))}"
        lines = map(markdown_text, [*comparisons(self.result), *failures, *self.result["notes"]])
        create_markdown_artifact("\n\n".join([table, *lines]), key="results")

    def facts(self, lines: Iterable[str]) -> None:
        """Show on the run's page in Prefect what an extraction wrote and left out."""
        create_markdown_artifact("\n\n".join(map(markdown_text, lines)), key="facts")

    def delivery(self, params: Mapping[str, object], counts: Mapping[str, float], path: Path) -> None:
        """Log a file that the user asked for as an artifact of the run."""
        self.result |= {"output": str(path), **counts}
        self.parent.log(params, counts)
        self.parent.log_path(path)

    def picture(self, name: str, output: Output, suffix: str = "png") -> None:
        self.result[name] = str(output.folder / f"{name}.{suffix}")
        for file in output.manifest["files"]:
            self.parent.log_path(output.folder / file)
        _log_manifest(self.parent, output)

    def tables(self, output: Output) -> None:
        self.result["tables"] = str(output.folder / "index.md")
        for file in output.manifest["files"]:
            self.parent.log_path(output.folder / file, output.stage)
        _log_manifest(self.parent, output)


def _log_manifest(run: Run, output: Output) -> None:
    run.log(tags={f"{output.stage}.cached": output.cached, f"{output.stage}.key": output.manifest["key"]})
    run.log_path(output.folder / MANIFEST, output.stage)
