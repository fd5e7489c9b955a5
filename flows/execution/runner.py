"""Run jobs, or take their outputs from the workspace. Every job goes the same way, wherever it is computed."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol, Self

from dsre.flows.execution.workers import Workers, cores, default_workers
from dsre.storage.journal import Journal
from dsre.storage.workspace import Workspace
from dsre.tasks.config.schema import RunSettings
from dsre.tasks.stage import Job, KeyedJob, Output
from dsre_model.progress import Progress, log

# To the user, these stages are parts of the one that a command names, so --force redoes them too.
_PARTS = {
    "align": (
        "kb",
        "build_gazetteer",
        "sample_names",
        "learn_tagger",
        "split_corpus",
        "find_mentions",
        "merge_entities",
    ),
    "ingest": ("kb",),
    "evaluate": ("score",),
    "extract": ("group_bags", "score_bags", "merge_candidates", "score_documents", "pool_statements"),
}
_MOST_AT_ONCE = 1000  # jobs, each of which has a thread that waits for it

Outcome = Output | Exception
Observer = Callable[[KeyedJob, Callable[[], Output]], Output]  # calls the work, as a Prefect task does


def unobserved(job: KeyedJob, work: Callable[[], Output]) -> Output:
    return work()


class Pool(Protocol):
    """Computes jobs in other processes, up to `slots` at a time."""

    slots: int

    def produce(self, job: KeyedJob, threads: int) -> Output: ...

    def stop(self) -> None: ...


@dataclass(kw_only=True)
class Runner:
    """Runs jobs and caches their outputs. Its workers and connections last until its `with` block ends."""

    workspace: Workspace
    command: str
    force: bool = False
    settings: RunSettings = field(default_factory=RunSettings)
    journal: Journal
    observe: Observer = unobserved
    resources: ExitStack = field(default_factory=ExitStack, init=False)
    _pool: Pool | None = field(default=None, init=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_pool()
        self.resources.close()

    def run(self, job: Job) -> Output:
        """Return the job's output, computed in this process if need be."""
        (keyed,) = self._keyed([job])
        return self.observe(keyed, keyed.produce)

    def run_all(self, jobs: Sequence[Job], one_at_a_time: Callable[[], bool] = lambda: False) -> dict[str, Output]:
        """Return the outputs by label, computed side by side. The first failure ends them all."""
        outputs, progress = {}, Progress(jobs[0].stage.title if jobs else "", len(jobs))
        with closing(self.as_finished(deque(jobs), one_at_a_time)) as outcomes:
            for job, outcome in outcomes:
                if isinstance(outcome, Exception):
                    raise outcome
                outputs[job] = outcome
                progress.advance()
        return {job.label: outputs[job] for job in jobs}

    def as_finished(
        self,
        jobs: deque[Job],
        one_at_a_time: Callable[[], bool] = lambda: False,
        on_start: Callable[[KeyedJob], object] = lambda job: None,
    ) -> Generator[tuple[Job, Outcome], None, None]:
        """Yield each job with its output or its error. Jobs with one key are computed once.

        The caller may add to `jobs` meanwhile, and those go before the ones that still wait.
        """
        waiting: list[KeyedJob] = []
        running: dict[Future[Outcome], KeyedJob] = {}
        settled: dict[Path, Outcome] = {}
        is_parallel = False
        with ThreadPoolExecutor(_MOST_AT_ONCE) as threads:
            try:
                while jobs or waiting or running:
                    if jobs:
                        yield from self._take_in(jobs, waiting, settled)
                        continue
                    busy = {job.folder for job in running.values()}
                    job = next((each for each in waiting if each.folder not in busy), None)
                    if job and job.folder in settled:
                        waiting.remove(job)
                        yield job.job, self._attempt(job, partial(_unwrap, settled[job.folder]))
                        continue
                    count = len(busy | {each.folder for each in waiting})
                    pool = self._pool_for(count, is_parallel, one_at_a_time) if job else None
                    if job and not pool:
                        waiting.remove(job)
                        on_start(job)
                        settled[job.folder] = self._attempt(job, job.produce)
                        yield job.job, settled[job.folder]
                    elif job and pool and len(running) < pool.slots:
                        waiting.remove(job)
                        on_start(job)
                        is_parallel, work = True, partial(pool.produce, job, max(1, cores() // min(count, pool.slots)))
                        running[threads.submit(copy_context().run, self._attempt, job, work)] = job
                    else:
                        for future in wait(running, return_when=FIRST_COMPLETED).done:
                            job = running.pop(future)
                            settled[job.folder] = future.result()
                            yield job.job, settled[job.folder]
            finally:
                if running:  # or their threads would be waited for
                    self._stop_pool()

    def _take_in(
        self, jobs: deque[Job], waiting: list[KeyedJob], settled: dict[Path, Outcome]
    ) -> Generator[tuple[Job, Outcome], None, None]:
        """Yield the jobs that are cached, and put the others at the front of `waiting`."""
        found = {job: job.cached() for job in self._keyed(jobs)}
        jobs.clear()
        waiting[:0] = missing = [job for job, output in found.items() if not output]
        if len(found) > 1 and missing:
            cached = len(found) - len(missing)
            log.info(
                "%s: %d to run, and %d cached", missing[0].job.stage.title, len({job.folder for job in missing}), cached
            )
        for job, output in found.items():
            if output:
                yield job.job, self._attempt(job, partial(_unwrap, settled.get(job.folder, output)))

    def _keyed(self, jobs: Iterable[Job]) -> list[KeyedJob]:
        forced = (self.command, *_PARTS.get(self.command, ()))
        forces_all = self.command in ("full", "reproduce")
        keyed = [job.keyed(self.workspace, self.force and (forces_all or job.stage.name in forced)) for job in jobs]
        self.journal.note(outputs=[f"{job.folder.parent.name}/{job.folder.name}" for job in keyed])
        return keyed

    def _attempt(self, job: KeyedJob, work: Callable[[], Output]) -> Outcome:
        try:
            return self.observe(job, work)
        except Exception as error:
            return error

    def _pool_for(self, jobs: int, is_parallel: bool, one_at_a_time: Callable[[], bool]) -> Pool | None:
        """Return where to compute so many jobs, or None for this process, which needs no time to start."""
        if is_parallel:
            return self._pool
        if self.settings.dask and self.command != "check":
            from dsre.flows.execution.cluster import Cluster

            self._pool = self._pool or Cluster(self.settings.dask, self.workspace)
            return self._pool
        if (count := min(jobs, self.settings.workers or default_workers())) <= 1 or one_at_a_time():
            return None
        if not self._pool or self._pool.slots < count:
            self._stop_pool()
            self._pool = Workers(count)
        return self._pool

    def _stop_pool(self) -> None:
        if self._pool:
            self._pool.stop()
            self._pool = None


def _unwrap(outcome: Outcome) -> Output:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
