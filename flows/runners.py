"""Where stages run: in this process, side by side in local workers, or on Dask."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from queue import SimpleQueue
from typing import Any, Self

from dsre.flows.workers import Workers, cores, default_workers
from dsre.storage.journal import Journal
from dsre.storage.projects import Project
from dsre.storage.workspace import Workspace
from dsre.tasks.settings import RunSettings
from dsre.tasks.stage import Job, Output, as_task
from dsre_model.progress import Progress, duration, log

# To the user, these stages are parts of the one that a command names.
_PARTS = {
    "align": ("kb", "lexicon", "cut", "shard"),
    "ingest": ("kb",),
    "evaluate": ("score",),
    "extract": ("pool", "judge", "gather"),
}

Started = Generator[tuple[Job, Callable[[], Output]], None, None]  # each job, with what gives its output or raises


@dataclass
class Runner:
    """Workers and connections last until its `with` block ends."""

    workspace: Workspace
    last: str  # the command
    force: bool = False
    in_prefect: bool = True
    settings: RunSettings = field(default_factory=RunSettings)
    journal: Journal | None = None
    project: Project | None = None
    _open: ExitStack = field(default_factory=ExitStack, init=False)
    _workers: Workers | None = field(default=None, init=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_workers()
        self._open.close()

    def run(self, stage: str, label: str = "", hints: Mapping[str, Any] | None = None, /, **arguments: Any) -> Output:
        """In this process."""
        job = replace(self._job(stage, label, arguments), hints=hints or {})
        output = self._here(job, job.produce)
        self._note(stage, [output.folder.name])
        return output

    def run_all(
        self, stage: str, jobs: Mapping[str, Mapping[str, Any]], one_at_a_time: Callable[[], bool] = lambda: False
    ) -> dict[str, Output]:
        """One stage with several sets of arguments, each under its label."""
        outputs = dict(self.as_finished(stage, jobs, one_at_a_time))
        return {label: outputs[label] for label in jobs}

    def as_finished(
        self,
        stage: str,
        jobs: Mapping[str, Mapping[str, Any]],
        one_at_a_time: Callable[[], bool] = lambda: False,
        failures: dict[str, Exception] | None = None,
    ) -> Iterator[tuple[str, Output]]:
        """Equal jobs run once. With `failures`, a job that fails is put there, and the others go on."""
        equals: dict[str, list[Job]] = {}
        for label, arguments in jobs.items():
            job = self._job(stage, label, arguments)
            equals.setdefault(job.recipe()["key"], []).append(job)
        self._note(stage, equals)
        found = {key: same[0].cached(key) for key, same in equals.items()}
        missing = {same[0].label: same for key, same in equals.items() if not found[key]}
        if len(jobs) > 1 and missing:
            log.info("%s: %d to run, and %d cached", stage, len(missing), len(equals) - len(missing))
        for key, output in found.items():
            if output:
                yield from ((job.label, self._known(job, output)) for job in equals[key])
        progress = Progress(stage, len(missing))
        with closing(self._started([same[0] for same in missing.values()], one_at_a_time)) as started:
            for job, result in started:
                try:
                    output = result()
                except Exception as error:
                    if failures is None:
                        raise
                    failures |= {twin.label: error for twin in missing[job.label]}
                    continue
                progress.advance()
                yield job.label, output
                yield from ((twin.label, self._known(twin, output)) for twin in missing[job.label][1:])

    def _note(self, stage: str, keys: Iterable[str]) -> None:
        if self.journal:
            self.journal.note(outputs=[f"{stage}/{key}" for key in keys])

    def _job(self, stage: str, label: str, arguments: Mapping[str, Any]) -> Job:
        is_asked_for = self.last in (stage, "full", "reproduce") or stage in _PARTS.get(self.last, ())
        return Job(self.workspace, stage, arguments, label, self.force and is_asked_for)

    def _known(self, job: Job, output: Output) -> Output:
        return self._here(job, lambda: output)

    def _here(self, job: Job, work: Callable[[], Output]) -> Output:
        return _announced(job, as_task(job, work)(return_state=True)) if self.in_prefect else work()

    def _started(self, jobs: Sequence[Job], one_at_a_time: Callable[[], bool]) -> Started:
        count = min(len(jobs), self.settings.workers or default_workers())
        if jobs and self.settings.dask and self.in_prefect:
            from dsre.flows.cluster import produce_on_worker

            yield from _submitted(self._dask, jobs, produce_on_worker)
        elif count <= 1 or one_at_a_time():
            yield from ((job, partial(self._here, job, job.produce)) for job in jobs)
        else:
            with self._local(count) as (threads, produce):
                yield from (_submitted if self.in_prefect else _without_prefect)(threads, jobs, produce)

    @cached_property
    def _dask(self) -> Any:
        from dsre.flows.cluster import dask_runner

        return self._open.enter_context(dask_runner(str(self.settings.dask), self.workspace))

    @contextmanager
    def _local(self, count: int) -> Iterator[tuple[Any, Callable[[Job], Output]]]:
        """A thread for each worker, which waits for its job."""
        if self._workers is None or self._workers.count < count:
            self._stop_workers()
            self._workers = Workers(count)
        if self.in_prefect:
            from prefect.task_runners import ThreadPoolTaskRunner as Threads
        else:
            from concurrent.futures import ThreadPoolExecutor as Threads  # type: ignore[assignment]
        threads: Any
        with Threads(count) as threads:
            try:
                yield threads, partial(self._workers.produce, threads=max(1, cores() // count))
            except BaseException:
                self._stop_workers()  # or the threads would be waited for
                raise

    def _stop_workers(self) -> None:
        if self._workers:
            self._workers.stop()
            self._workers = None


def _submitted(runner: Any, jobs: Sequence[Job], produce: Callable[[Job], Output]) -> Started:
    finished: SimpleQueue[tuple[Job, Any]] = SimpleQueue()
    futures = [runner.submit(as_task(job, partial(produce, job)), {}) for job in jobs]
    for job, future in zip(jobs, futures, strict=True):
        future.add_done_callback(lambda future, job=job: finished.put((job, future)))
    for _ in jobs:
        job, future = finished.get()
        yield job, partial(_announced, job, future)


def _without_prefect(threads: Any, jobs: Sequence[Job], produce: Callable[[Job], Output]) -> Started:
    yield from [(job, threads.submit(produce, job).result) for job in jobs]


def _announced(job: Job, state: Any) -> Output:
    output = state.result()()
    log.info("%s: %s", job.title, "cached" if output.cached else f"done in {duration(output.seconds)}")
    return output
