"""Give each model a child run in MLflow, which starts when its training does and gains a point with each epoch."""

import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from dsre.flows.servers.addresses import mlflow_page
from dsre.flows.tracking.record import Record, log_manifest
from dsre.storage.mlflow.models import StoredModel, store_model
from dsre.storage.mlflow.runs import DESCRIPTION, Run, TrackingError
from dsre.storage.workspace import read_json
from dsre.tasks.cache_key import key_of
from dsre.tasks.config.idle_settings import settings_in_use
from dsre.tasks.config.trainings import Training
from dsre.tasks.stage import Output
from dsre.tasks.training.train import HISTORY
from dsre_model.errors import without_credentials
from dsre_model.progress import log

_SERIES = ("loss", "val_auc", "val_max_f1")
_POLL_SECONDS = 1


class ModelRuns:
    """Logs a sweep's models. If MLflow fails, they train on, and its error is raised when the `with` block ends."""

    def __init__(self, record: Record, trainings: Mapping[str, Training]) -> None:
        self.record, self.trainings = record, trainings
        # The result lists the models in this order, whichever finishes first.
        self.results: dict[str, dict[str, Any]] = {label: {} for label in trainings}
        record.result["models"] = self.results
        self.open: dict[str, Run] = {}
        self.models: dict[str, StoredModel] = {}
        self.followed: dict[str, Path] = {}  # the history that each running training writes, wherever it runs
        self.epochs_logged: Counter[str] = Counter()
        self.lost: TrackingError | None = None
        self.turn, self.ended = threading.Lock(), threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._poll, daemon=True).start()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with self.turn:
            self.ended.set()
        if cause := error or self.lost:
            for run in self.open.values():
                with suppress(TrackingError):  # the next flow closes it
                    run.fail(cause)
        if self.lost and not error:
            raise self.lost

    def follow(self, label: str, output: Path) -> None:
        """Start the run of a training that is about to write this output."""
        with self._logging():
            self._run(label)
            self.followed[label] = output.with_suffix(".partial") / HISTORY

    def trained(self, label: str, output: Output, evaluated: Output, is_last: bool) -> None:
        """Log the rest of the training and its model. `is_last` tells that no evaluation follows.

        If the model is a refit, `evaluated` has the one that it started from, which never saw a test fact.
        """
        history, folder = read_json(output.folder / HISTORY), output.folder / "model"
        self.results[label].update(history["metrics"], cached=output.cached, model=str(folder))
        if evaluated is not output:
            self.results[label]["evaluated_model"] = str(evaluated.folder / "model")
        with self._logging():
            self.followed.pop(label, None)
            run = self._run(label)
            self._log_epochs(label, history["epochs"])
            digest = key_of({name: each for name, each in output.manifest["files"].items() if name != HISTORY})
            self.models[label] = model = store_model(run, folder, digest, self._params(label))
            self.results[label]["model_uri"] = model.uri
            tags = {"trained_on": history["device"], "model_uri": model.uri} | log_manifest(run, output)
            tags |= {"evaluated.key": evaluated.folder.name}
            run.log(metrics=history["metrics"], tags=tags, model_id=model.id)
            if is_last:
                self.open.pop(label).end()

    def evaluated(self, label: str, output: Output) -> None:
        metrics, predictions = read_json(output.folder / "metrics.json"), output.folder / "predictions.parquet"
        self.results[label].update(metrics, predictions=str(predictions))
        log.info("%s: test AUC %.3f", label, metrics["auc"])
        with self._logging():
            run, model = self._run(label), self.models.get(label)
            holder = self._store_predictions(run, model, predictions, output.manifest["files"][predictions.name])
            tags = log_manifest(run, output) | {"predictions.run_id": holder}
            if holder != run.id:
                page = mlflow_page(f"experiments/{run.experiment_id}/runs/{holder}/artifacts").lstrip("/")
                tags[DESCRIPTION] = f"{self.record.tags[DESCRIPTION]} · [Its predictions, in an earlier run]({page})"
            run.log(metrics=metrics, tags=tags, model_id=model.id if model else None)
            run.log_table(read_json(output.folder / "per_relation.json"), "per_relation.json")
            if not model:
                run.log_path(output.folder / "report.json", output.stage)
            self.open.pop(label).end()

    def other_system(self, name: str, output: Output) -> None:
        self.results[name] = {"cached": output.cached}
        self.evaluated(name, output)

    def failed(self, label: str, error: Exception) -> None:
        """Take the model out of the results, and let its run show why."""
        with self._logging():
            self.followed.pop(label, None)
            self._run(label).fail(error)
            del self.open[label]
        del self.results[label]
        self.record.result.setdefault("failed", {})[label] = without_credentials(str(error))

    @contextmanager
    def _logging(self) -> Iterator[None]:
        with self.turn:
            try:
                yield
            except TrackingError as error:
                if not self.lost:
                    log.warning("MLflow has failed. The trainings go on without it.")
                self.lost = error

    def _run(self, label: str) -> Run:
        """Return the model's run, after starting it if need be."""
        if self.lost:  # asking a server that is down takes seconds each time
            raise self.lost
        if label not in self.open:
            params, record = self._params(label), self.record
            self.open[label] = run = record.tracker.start(label, record.parent, record.tags)
            self.results[label] |= {"run_id": run.id, "variant": params["model"]}
            run.log(params)
            run.log_datasets(record.datasets)
        return self.open[label]

    def _params(self, label: str) -> dict[str, Any]:
        if not (training := self.trainings.get(label)):
            return self.record.params | {"model": label}
        shared = self.record.params
        if training.settings.pretrained:  # which brings its own vocabulary
            shared = {
                name: value for name, value in shared.items() if not name.startswith(("preprocess.", "data.vectors"))
            }
        return shared | {"model": training.variant} | settings_in_use(training)

    def _store_predictions(self, run: Run, model: StoredModel | None, file: Path, digest: str) -> str:
        """Return the id of the run that holds these predictions, which is this one unless an earlier one does."""
        tag = f"predictions.{digest[:16]}"
        if model and (earlier := model.tags.get(tag)) and run.has_sibling(earlier):
            return earlier
        run.log_path(file)
        if model:
            model.set_tag(tag, run.id)
        return run.id

    def _poll(self) -> None:
        while not self.ended.wait(_POLL_SECONDS):
            with self._logging():
                for label, history in {} if self.ended.is_set() else self.followed.items():
                    with suppress(FileNotFoundError):  # before its first epoch, or after its last
                        self._log_epochs(label, read_json(history)["epochs"])

    def _log_epochs(self, label: str, epochs: list[dict[str, Any]]) -> None:
        if new := epochs[(done := self.epochs_logged[label]) :]:
            self._run(label).log_series([{name: epoch[name] for name in _SERIES} for epoch in new], done + 1)
            self.epochs_logged[label] = len(epochs)
