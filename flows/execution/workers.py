"""Worker processes on this machine. They stay for the next stage, since their imports take seconds."""

import importlib
import logging
import os
import shutil
import signal
import sys
import threading
from logging.handlers import QueueHandler
from queue import Empty, LifoQueue
from typing import Any

import loky
import psutil
from loky.backend import get_context
from loky.process_executor import TerminatedWorkerError

from dsre.flows.servers.watchdog import when_orphaned
from dsre.tasks.stage import KeyedJob, Output
from dsre_model.errors import DsreError
from dsre_model.progress import log

_BYTES_PER_WORKER = 2_000_000_000


class Stopped(Exception):
    """The run ended while this job was being computed."""


def cores() -> int:
    return loky.cpu_count()


def default_workers() -> int:
    return max(1, min(cores(), psutil.virtual_memory().available // _BYTES_PER_WORKER))


def has_gpu() -> bool:
    """Tell whether torch finds a GPU. It takes seconds to import, so it is asked only where there is a driver."""
    return bool(shutil.which("nvidia-smi")) and importlib.import_module("torch").cuda.is_available()


class Workers:
    """Computes jobs in loky's processes. The standard library's would run the user's script again in each."""

    def __init__(self, count: int) -> None:
        self.slots = count
        self.records = get_context().Queue()
        self.pools = [self._pool() for _ in range(count)]  # of one each, since a death fails all of a pool's jobs
        self.idle: LifoQueue[int] = LifoQueue()
        for number in range(count):
            self.idle.put(number)
        self.stopped = threading.Event()
        threading.Thread(target=self._relay, daemon=True).start()

    def _pool(self) -> Any:
        return loky.ProcessPoolExecutor(
            1,
            initializer=_start,
            initargs=(self.records, log.getEffectiveLevel(), os.getpid()),
            env={"PYTHONSAFEPATH": "1", "POLARS_MAX_THREADS": str(max(1, cores() // self.slots))},
        )

    def produce(self, job: KeyedJob, threads: int) -> Output:
        number = self.idle.get()
        try:
            return self.pools[number].submit(_produce, job, threads).result()
        except Exception as error:
            if self.stopped.is_set():
                raise Stopped from None
            if not isinstance(error, TerminatedWorkerError):
                raise
            self.pools[number] = self._pool()
            raise DsreError(
                f"A worker died during {job.job.title}, perhaps for lack of memory.\n"
                "Run again, which keeps what was finished, or lower `workers` under [run]."
            ) from error
        finally:
            self.idle.put(number)

    def stop(self) -> None:
        self.stopped.set()
        for pool in self.pools:
            pool.shutdown(kill_workers=True)

    def _relay(self) -> None:
        while not self.stopped.is_set():
            try:
                log.handle(self.records.get(timeout=0.2))
            except Empty:
                continue


def _start(records: Any, level: int, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops us
    os.dup2(2, 1)  # stdout is for --json
    log.addHandler(QueueHandler(records))
    log.setLevel(level or logging.INFO)
    log.propagate = False
    when_orphaned(parent, lambda: os._exit(1))


def _produce(job: KeyedJob, threads: int) -> Output:
    os.environ["OMP_NUM_THREADS"] = str(threads)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)
    return job.produce()
