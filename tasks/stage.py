"""A stage is a function that writes into a folder. A job is one call of it, whose output the workspace keeps.

The cache is our own, keyed by content, because Prefect's cannot see inside files.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec

from dsre.storage.workspace import MANIFEST, Workspace, folder_digests, intact_manifest, publishing, write_json
from dsre.tasks.cache_key import describe_argument, describe_code, holds_transformer, key_of
from dsre.tasks.garbage import rare_collections
from dsre_model.errors import DsreError, explain_os_error
from dsre_model.progress import working_on
from dsre_model.schema import FORMAT_VERSION

Arguments = ParamSpec("Arguments")


class Stage(Generic[Arguments]):
    """Wraps a stage's function. Call it with a folder to write in, or make a `job` for a runner to cache."""

    def __init__(
        self,
        function: Callable[Concatenate[Path, Arguments], None],
        name: str | None,
        hints: tuple[str, ...],
        fetches_transformer: bool,
    ) -> None:
        self.function, self.hints, self.fetches_transformer = function, hints, fetches_transformer
        self.name, self.title = name or function.__name__, function.__name__.replace("_", " ")
        self.__module__, self.__doc__ = function.__module__, function.__doc__

    def __call__(self, output: Path, *args: Arguments.args, **arguments: Arguments.kwargs) -> None:
        self.function(output, *args, **arguments)

    def job(self, *_: Arguments.args, **arguments: Arguments.kwargs) -> "Job":
        return Job(self, arguments)

    def __reduce__(self) -> str:
        """Send it to a worker by name, as a function would be."""
        return self.function.__name__


def stage(
    name: str | None = None, *, hints: tuple[str, ...] = (), fetches_transformer: bool = False
) -> Callable[[Callable[Concatenate[Path, Arguments], None]], Stage[Arguments]]:
    """Make a stage of a function that takes its output folder, and then only keywords.

    `name` is the folder under outputs/, by default the function's name. Every argument goes into the cache key, except
    the `hints`, which must not change the result. The function's module must import nothing slow, such as torch, at
    its top: a cached run imports it too.
    """
    return lambda function: Stage(function, name, hints, fetches_transformer)


def checkpoint_of(output: Path) -> Path:
    """Return a file for a stage to save its progress in. Unlike its output folder, that outlives a failure."""
    return output.with_suffix(".checkpoint")


@dataclass(frozen=True)
class Output:
    stage: str
    folder: Path
    manifest: dict[str, Any]
    cached: bool
    seconds: float
    part: "Output | None" = None  # an earlier stage that counts as a part of this one


@dataclass(frozen=True, eq=False)
class Job:
    stage: Stage[...]
    arguments: Mapping[str, Any]
    label: str = ""  # tells the jobs of one stage apart

    def labelled(self, label: str) -> "Job":
        return replace(self, label=label)

    @property
    def title(self) -> str:
        return f"{self.stage.title} {self.label}".strip()

    def inputs(self) -> dict[str, Any]:
        return describe_argument(
            {name: value for name, value in self.arguments.items() if name not in self.stage.hints}
        )

    def keyed(self, workspace: Workspace, force: bool = False) -> "KeyedJob":
        """Work out its key. The flow's process does so for every job, so that workers can't disagree with it."""
        inputs = self.inputs()
        recipe = {"format_version": FORMAT_VERSION, "stage": self.stage.name, "inputs": inputs}
        recipe |= describe_code(self.stage.__module__, self.stage.fetches_transformer or holds_transformer(inputs))
        return KeyedJob(self, workspace, recipe | {"key": key_of(recipe)}, force)


@dataclass(frozen=True, eq=False)
class KeyedJob:
    """Holds a job with its place in the workspace, ready to be sent to any process."""

    job: Job
    workspace: Workspace
    recipe: dict[str, Any]
    force: bool

    @property
    def folder(self) -> Path:
        return self.workspace.output_folder(self.job.stage.name, self.recipe["key"])

    def cached(self) -> Output | None:
        started = time.perf_counter()
        manifest = None if self.force else intact_manifest(self.folder)
        return (
            Output(self.job.stage.name, self.folder, manifest, True, time.perf_counter() - started)
            if manifest
            else None
        )

    def produce(self) -> Output:
        """Return its output, after computing it unless another run has."""
        started = time.perf_counter()
        try:
            with self.workspace.lock(f"{self.job.stage.name}-{self.recipe['key']}"):
                if found := self.cached():
                    return found
                manifest = self._compute(started)
        except OSError as error:
            raise DsreError(f"{self.job.title} failed: {explain_os_error(error)}") from error
        return Output(self.job.stage.name, self.folder, manifest, False, time.perf_counter() - started)

    def _compute(self, started: float) -> dict[str, Any]:
        job, checkpoint = self.job, checkpoint_of(self.folder)
        if describe_code(job.stage.__module__)["modules"] != self.recipe["modules"]:
            raise DsreError(
                f"The worker for {job.title} has other code of dsre's than the run.\n"
                "Install one version everywhere, restart the workers, and run again."
            )
        if self.force:
            checkpoint.unlink(missing_ok=True)
        with publishing(self.folder) as partial, working_on(job.title), rare_collections():
            job.stage(partial, **job.arguments)
            if job.inputs() != self.recipe["inputs"]:
                checkpoint.unlink(missing_ok=True)
                raise DsreError(f"An input changed while {job.title} was reading it.\nRun again once it is whole.")
            manifest = self.recipe | {
                "created": datetime.now(UTC).isoformat(timespec="seconds"),
                "seconds": time.perf_counter() - started,
                "files": folder_digests(partial),
            }
            write_json(partial / MANIFEST, manifest)
        checkpoint.unlink(missing_ok=True)
        return manifest
