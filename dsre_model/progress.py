"""Progress lines with the time left. They go to a logger, so that a terminal and the Prefect UI both show them."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger("dsre")

_QUIET_SECONDS = 5.0
_work = ContextVar("work", default="")


@contextmanager
def working_on(title: str) -> Iterator[None]:
    """A name for progress lines. It is no argument of the work, whose result it must not affect."""
    token = _work.set(title)
    try:
        yield
    finally:
        _work.reset(token)


def current_work() -> str:
    return _work.get()


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class Progress:
    def __init__(self, label: str, total: float) -> None:
        self.label = label
        self.total = total
        self.done = self.skipped = 0.0
        self.started = self.last_shown = time.monotonic()

    def advance(self, amount: float = 1) -> None:
        """Count finished work, and show it if nothing has been shown for a while."""
        self.done += amount
        if time.monotonic() - self.last_shown > _QUIET_SECONDS:
            self.show(f"{self.done / self.total:.0%}")

    def note(self, text: str) -> None:
        """A sign of life inside a long piece of work."""
        if time.monotonic() - self.last_shown > 2 * _QUIET_SECONDS:
            self.last_shown = time.monotonic()
            log.info("%s: %s", self.label, text)

    def skip(self, done: float) -> None:
        """Work that an earlier run did, which says nothing of the pace."""
        self.done = self.skipped = done

    def reach(self, done: float) -> None:
        self.advance(done - self.done)

    def show(self, note: str) -> None:
        self.last_shown = time.monotonic()
        left = (self.last_shown - self.started) * (self.total - self.done) / (self.done - self.skipped)
        log.info("%s: %s, %s left", self.label, note, duration(left))
