"""Show each job in Prefect as a task, with an edge from each task whose output it reads."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import TerminationSignal
from prefect.states import Cancelled, Completed, State

from dsre.flows.execution.workers import Stopped
from dsre.storage.datasets import fetch
from dsre.tasks.stage import KeyedJob, Output, Stage
from dsre_model.errors import DownloadError
from dsre_model.progress import duration, log

_RETRY_DOWNLOADS: dict[str, Any] = {
    "retries": 3,
    "retry_delay_seconds": [1, 5, 25],
    "retry_condition_fn": lambda task, run, state: isinstance(state.data, DownloadError),
}


class TaskGraph:
    """Remembers which task gave which output, for one flow run."""

    def __init__(self) -> None:
        self.states: dict[Path, State] = {}

    def observe(self, job: KeyedJob, work: Callable[[], Output]) -> Output:
        """Do the work as a task. Prefect gets neither its arguments nor its output, as it would walk both."""
        outcomes: list[Output | BaseException] = []

        def attempt() -> State:
            try:
                outcomes.append(output := work())
            except (KeyboardInterrupt, TerminationSignal, Stopped) as interruption:  # Prefect would call it a crash
                outcomes.append(interruption)
                return Cancelled(message="The run was stopped.")
            return Completed(name="Cached" if output.cached else "Completed", data=str(output.folder))

        state = _task(job.job.stage)(attempt, job.job.title, wait_for=self._upstream(job), return_state=True)
        if not outcomes:
            state.result()  # raises the work's error
        if isinstance(output := outcomes[-1], BaseException):
            raise output
        self.states.setdefault(job.folder, state)
        log.info("%s: %s", job.job.title, "cached" if output.cached else f"done in {duration(output.seconds)}")
        return output

    def _upstream(self, job: KeyedJob) -> list[State]:
        depth = len(job.folder.parts)
        folders = {Path(*path.parts[:depth]) for path in _paths_in(job.job.arguments)}
        return [self.states[folder] for folder in folders if folder in self.states]


def download_dataset(name: str, base_url: str) -> Path:
    """Fetch a benchmark as a task that is tried again. Prefect is not given the URL, which may hold a password."""
    options = {"name": "download dataset", "cache_policy": NO_CACHE, "persist_result": False, **_RETRY_DOWNLOADS}
    return task(task_run_name=f"download {name}", **options)(lambda: fetch(name, base_url))()


def _paths_in(value: object) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, Mapping):
        for item in value.values():
            yield from _paths_in(item)


@cache
def _task(stage: Stage[...]) -> Task[..., Any]:
    def run(attempt: Callable[[], State], title: str) -> State:
        return attempt()

    return task(
        name=stage.title,
        description=inspect.cleandoc(stage.__doc__ or ""),
        task_run_name="{title}",
        cache_policy=NO_CACHE,
        persist_result=False,
        **(_RETRY_DOWNLOADS if stage.fetches_transformer else {}),
    )(run)
