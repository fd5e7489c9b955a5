"""Run a stage, unless its output is already in the workspace.

A stage is the function `dsre.tasks.NAME.NAME`, which writes into the folder `output`. It is imported only when it has
to run, so a cached rerun loads no torch or spaCy. Prefect's own cache is off, because it cannot see inside files.
"""

import importlib
import inspect
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsre.storage.workspace import MANIFEST, Workspace, folder_digests, intact_manifest, publishing, write_json
from dsre.tasks.fingerprint import describe_argument, describe_code, key_of
from dsre.tasks.garbage import rare_collections
from dsre_model.errors import DsreError, explain_os_error
from dsre_model.progress import working_on
from dsre_model.schema import FORMAT_VERSION

if TYPE_CHECKING:
    from prefect import Task


@dataclass(frozen=True)
class Output:
    stage: str
    folder: Path
    manifest: dict[str, Any]
    cached: bool
    seconds: float
    part: "Output | None" = None  # an earlier stage that counts as a part of this one


@dataclass(frozen=True)
class Job:
    workspace: Workspace
    stage: str
    arguments: Mapping[str, Any]  # they all go into the key
    label: str = ""  # tells the jobs of one stage apart
    force: bool = False
    hints: Mapping[str, Any] = field(default_factory=dict)  # more arguments, which save work and change no result

    @property
    def title(self) -> str:
        return f"{self.stage} {self.label}".strip()

    def recipe(self) -> dict[str, Any]:
        recipe = {"format_version": FORMAT_VERSION, "stage": self.stage, "inputs": describe_argument(self.arguments)}
        recipe |= describe_code(f"dsre.tasks.{self.stage}")
        return recipe | {"key": key_of(recipe)}

    def cached(self, key: str) -> Output | None:
        started, folder = time.perf_counter(), self.workspace.output_folder(self.stage, key)
        manifest = None if self.force else intact_manifest(folder)
        return Output(self.stage, folder, manifest, True, time.perf_counter() - started) if manifest else None

    def produce(self) -> Output:
        started, recipe = time.perf_counter(), self.recipe()
        folder = self.workspace.output_folder(self.stage, recipe["key"])
        try:
            with self.workspace.lock(f"{self.stage}-{recipe['key']}"):
                if found := self.cached(recipe["key"]):
                    return found
                manifest = self._make(folder, recipe, started)
        except OSError as error:
            raise DsreError(f"{self.title} failed: {explain_os_error(error)}") from error
        return Output(self.stage, folder, manifest, False, time.perf_counter() - started)

    def _make(self, folder: Path, recipe: dict[str, Any], started: float) -> dict[str, Any]:
        checkpoint = folder.with_suffix(".checkpoint")  # unlike the partial output, it outlives a failure
        if self.force:
            checkpoint.unlink(missing_ok=True)
        with publishing(folder) as partial, working_on(self.title), rare_collections():
            function = getattr(importlib.import_module(f"dsre.tasks.{self.stage}"), self.stage)
            resumable = {"checkpoint": checkpoint} if "checkpoint" in inspect.signature(function).parameters else {}
            function(**self.arguments, **self.hints, **resumable, output=partial)
            if describe_argument(self.arguments) != recipe["inputs"]:
                checkpoint.unlink(missing_ok=True)
                raise DsreError(f"An input changed while {self.stage} was reading it.\nRun again once it is whole.")
            manifest = recipe | {
                "created": datetime.now(UTC).isoformat(timespec="seconds"),
                "seconds": time.perf_counter() - started,
                "files": folder_digests(partial),
            }
            write_json(partial / MANIFEST, manifest)
        checkpoint.unlink(missing_ok=True)
        return manifest


def as_task(job: Job, work: Callable[[], Output]) -> "Task[[], Any]":
    """Its result is a function that gives the output, and it has no parameters: Prefect would walk through both."""
    from prefect import task  # `dsre check` has no use for Prefect
    from prefect.cache_policies import NO_CACHE
    from prefect.states import Completed, State

    title = job.title.replace("{", "{{").replace("}", "}}")

    @task(name=job.stage, task_run_name=title, cache_policy=NO_CACHE, persist_result=False)
    def attempt() -> State:
        output = work()
        return Completed(name="Cached" if output.cached else "Completed", data=lambda: output)

    return attempt
