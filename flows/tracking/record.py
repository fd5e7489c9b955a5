"""Record a flow in its parent run in MLflow, in Prefect's artifacts and in its result, from what its stages wrote."""

import json
import platform
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from hashlib import sha256
from importlib import metadata
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
from prefect.artifacts import create_link_artifact, create_markdown_artifact
from prefect.runtime import flow_run

from dsre.flows.results import comparisons, headline, results_table
from dsre.flows.servers.addresses import mlflow_page, mlflow_url
from dsre.storage.mlflow.runs import DESCRIPTION, Run, Tracker
from dsre.storage.workspace import MANIFEST, Workspace, read_json
from dsre.storage.writers import write_spreadsheet
from dsre.tasks.config.idle_settings import section_in_use, settings_in_use
from dsre.tasks.config.schema import Config
from dsre.tasks.config.trainings import Training
from dsre.tasks.report.tables import markdown_table, markdown_text
from dsre.tasks.review.verdicts import VERDICTS_FILE
from dsre.tasks.stage import Output
from dsre_model.errors import without_credentials
from dsre_model.progress import log

_VERSIONS = ("dsre", "torch", "numba", "spacy", "gensim", "polars", "pyarrow", "prefect", "mlflow")
_NOT_IN_METRIC_NAMES = re.compile(r"[^\w. -]")
_LONGEST_DESCRIPTION = 5000  # characters of results; MLflow's tags hold 8,000


class Record:
    """Logs the parent run. Each model's run repeats its settings and data, so that runs of any flows compare."""

    def __init__(
        self, tracker: Tracker, parent: Run, name: str, config: Config, command: str, workspace: Workspace
    ) -> None:
        self.tracker, self.parent, self.config = tracker, parent, config
        self.server, self.route = mlflow_url(workspace), f"experiments/{parent.experiment_id}/runs/{parent.id}"
        self.identity = {"name": name, "id": parent.id, "date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"}
        self.result: dict[str, Any] = {
            "data": config.data.name,
            "protocol": config.ingest.protocol,
            "run_id": parent.id,
            "mlflow_url": self.server + mlflow_page(self.route),
            "stages": {},
            "models": {},
            "notes": [],
        }
        self.params = section_in_use(config, "data")
        self.datasets: dict[str, tuple[str, Path]] = {}
        prefect_url = without_credentials(flow_run.ui_url or "")
        self.tags = {
            "stage": command,
            "prefect.flow_run_id": flow_run.id,
            "prefect.flow_run_url": prefect_url,
            DESCRIPTION: f"[This run in Prefect]({prefect_url})",
            "version.python": platform.python_version(),
            **{f"version.{name}": metadata.version(name) for name in _VERSIONS},
        }
        create_link_artifact(self.result["mlflow_url"], link_text="This run in MLflow", key="mlflow-run")
        log.info("MLflow run: %s", self.result["mlflow_url"])
        parent.log(self.params, tags=self.tags)

    def mentions(self, output: Output) -> None:
        self._stage(output, output.folder / "mentions.parquet")
        if output.part:
            self._inputs(output.part)
        splits = read_json(output.folder / "report.json")["splits"]
        self.parent.log(metrics={f"{split}_{name}": n for split in splits for name, n in splits[split].items()})
        for name in ("report.txt", "report.json"):
            self.parent.log_path(output.folder / name, output.stage)

    def bags(self, output: Output) -> None:
        self._stage(output, output.folder / "bags")

    def verdicts(self, output: Output) -> Path | None:
        """Log how many verdicts there are, and return their file unless there are none."""
        report = read_json(output.folder / "report.json")
        self.result["verdicts"] = counts = report["counts"]
        self.parent.log(metrics={f"verdicts_{name}": count for name, count in counts.items()})
        log.info("Learning from %(accepted)d accepted and %(rejected)d rejected facts.", counts)
        self.notes(report["notes"])
        return output.folder / VERDICTS_FILE if any(counts.values()) else None

    def notes(self, notes: Iterable[str]) -> None:
        """Log what the user should know, and keep it for the end of the run."""
        for note in notes:
            log.warning("%s", note)
            self.result["notes"].append(note)

    def intervals(self, output: Output) -> None:
        self.result["intervals"] = read_json(output.folder / "intervals.json")
        self.parent.log_path(output.folder / "intervals.json")

    def picture(self, name: str, output: Output) -> None:
        self._files(name, output, f"{name}.png")

    def tables(self, output: Output) -> None:
        self._files("tables", output, "index.md", output.stage)

    def report(self, output: Output) -> None:
        self._files("report", output, "report.html")
        create_link_artifact(self.server + self._report_page, link_text="This run's report", key="report")

    def shown_settings(self, trainings: Iterable[Training]) -> dict[str, dict[str, str]]:
        """Return the settings for the report: the data's, and each variant's with its seeds joined."""
        by_variant: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
        for training in trainings:
            for name, value in settings_in_use(training).items():
                by_variant[training.variant][name][str(value)] = None
        # A file goes by its name alone, so that the report can be sent on, and is the same after a move.
        data = {name: value.name if isinstance(value, Path) else str(value) for name, value in self.params.items()}
        joined = {name: {key: ", ".join(values) for key, values in own.items()} for name, own in by_variant.items()}
        return {"The data": data} | joined

    def summary(self) -> None:
        """Give the parent run its models' results, as metrics and as a table, and show the table in Prefect."""
        models, aucs = self.result["models"].values(), defaultdict(list)
        for model in models:
            for name, shown in (("auc", "test_auc"), ("best_val_auc", "val_auc")):
                if model.get(name) is not None:
                    aucs[f"{shown}.{_NOT_IN_METRIC_NAMES.sub('_', model['variant'])[:200]}"].append(model[name])
        ids = {"runs": [model["run_id"] for model in models], "experiments": [self.parent.experiment_id]}
        # Within MLflow a link names no server, so it holds on any port.
        links = {"Compare its models": mlflow_page("compare-runs", **{name: json.dumps(ids[name]) for name in ids})}
        links = (links if len(models) <= 40 else {}) | (
            {"Its report": self._report_page} if "report" in self.result else {}
        )
        failures = (f"{label} failed: {cause}" for label, cause in self.result.get("failed", {}).items())
        table = f"{markdown_text(headline(self.result))}\n\n{markdown_table(results_table(self.result))}"
        top = " · ".join([self.tags[DESCRIPTION], *(f"[{text}]({url.lstrip('/')})" for text, url in links.items())])
        description = f"{top}\n\n{table}" if len(table) < _LONGEST_DESCRIPTION else top
        self.parent.log(metrics={name: fmean(values) for name, values in aucs.items()}, tags={DESCRIPTION: description})
        lines = map(markdown_text, [*comparisons(self.result), *failures, *self.result["notes"]])
        create_markdown_artifact("\n\n".join([table, *lines]), key="results")

    def delivery(self, params: Mapping[str, object], counts: Mapping[str, float], path: Path) -> None:
        """Log a file that the user asked for as an artifact of the run."""
        self.result |= {"output": str(path), **counts}
        self.parent.log(params, counts)
        self.parent.log_path(path)

    def gold(self, metrics: Mapping[str, float], missed: pl.DataFrame) -> None:
        """Log how an extraction did on the user's true facts, and the table of those that it missed."""
        self.parent.log(metrics={f"gold_{name}": value for name, value in metrics.items()})
        with TemporaryDirectory() as folder:
            write_spreadsheet(missed, path := Path(folder) / "missed.csv")
            self.parent.log_path(path)

    def facts(self, lines: Iterable[str], review_url: str) -> None:
        """Show what an extraction wrote and left out, and where to review it, in Prefect and MLflow."""
        text = "\n\n".join(map(markdown_text, lines))
        create_markdown_artifact(text, key="facts")
        create_link_artifact(review_url, link_text="Review these facts", key="review")
        top = f"{self.tags[DESCRIPTION]} · [Review these facts]({review_url})"
        self.parent.log(tags={DESCRIPTION: f"{top}\n\n{text[:_LONGEST_DESCRIPTION]}"})

    @property
    def _report_page(self) -> str:
        return mlflow_page(f"{self.route}/artifacts/report.html")

    def _files(self, name: str, output: Output, main_file: str, folder: str | None = None) -> None:
        self.result[name] = str(output.folder / main_file)
        for file in output.manifest["files"]:
            self.parent.log_path(output.folder / file, folder)
        self.parent.log(tags=log_manifest(self.parent, output))

    def _stage(self, output: Output, path: Path) -> None:
        self.result["stages"][output.stage] = {"cached": output.cached, "seconds": output.seconds, "output": str(path)}
        self._inputs(output)

    def _inputs(self, output: Output) -> None:
        params, datasets = section_in_use(self.config, output.stage), self._datasets(output)
        self.params |= params
        self.datasets |= datasets
        self.parent.log(params, {f"{output.stage}_seconds": output.seconds}, log_manifest(self.parent, output))
        self.parent.log_datasets(datasets)

    def _datasets(self, output: Output) -> dict[str, tuple[str, Path]]:
        """Return the digest and place of each of the user's inputs that the stage read."""
        inputs, datasets = output.manifest["inputs"], {}
        for name, value in self.config.data:
            if isinstance(value, Path) and "name" in (inputs.get(name) or {}):
                datasets[name] = (inputs[name]["sha256"], value)
            elif name == "corpus" and name in inputs:
                together = sha256("".join(file["sha256"] for file in inputs[name].values()).encode())
                datasets[name] = (together.hexdigest(), next(iter(value.values())).parent)
        return datasets


def log_manifest(run: Run, output: Output) -> dict[str, object]:
    """Log the output's manifest, and return the tags that name it, for the caller's next batch."""
    run.log_path(output.folder / MANIFEST, output.stage)
    return {f"{output.stage}.cached": output.cached, f"{output.stage}.key": output.manifest["key"]}
