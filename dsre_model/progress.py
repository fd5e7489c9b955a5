"""Log progress lines with the time left. They go to a logger, so that a terminal and the Prefect UI both show them."""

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
    """Set the title that `current_work` returns. It is not an argument of the work, so it cannot affect the result."""
    token = _work.set(title)
    try:
        yield
    finally:
        _work.reset(token)


def current_work() -> str:
    """Return the title of the running work, for its progress lines."""
    return _work.get()


def duration(seconds: float) -> str:
    """Format a time in seconds, minutes or hours, whichever suits it."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class Progress:
    """Counts finished work towards a total, and logs a line every few seconds."""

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
        """Log a line from inside a long piece of work, if nothing has been shown for a while."""
        if time.monotonic() - self.last_shown > 2 * _QUIET_SECONDS:
            self.last_shown = time.monotonic()
            log.info("%s: %s", self.label, text)

    def skip(self, done: float) -> None:
        """Count work that an earlier run did, and leave it out of the estimate of the time left."""
        self.done = self.skipped = done

    def reach(self, done: float) -> None:
        """Advance to this total of finished work."""
        self.advance(done - self.done)

    def show(self, note: str) -> None:
        """Log a line now, with the time left."""
        self.last_shown = time.monotonic()
        left = (self.last_shown - self.started) * (self.total - self.done) / (self.done - self.skipped)
        log.info("%s: %s, %s left", self.label, note, duration(left))
