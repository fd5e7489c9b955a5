"""Send our progress lines to the Prefect UI, and keep needless tracebacks out of it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context

from prefect.context import FlowRunContext
from prefect.logging.handlers import APILogHandler

from dsre_model.errors import DsreError
from dsre_model.progress import log


class _FlowRunHandler(APILogHandler):
    """Sends lines to the flow run that made it, from any thread, such as one that passes on a worker's lines."""

    def __init__(self) -> None:
        super().__init__()
        self.context = copy_context()

    def emit(self, record: logging.LogRecord) -> None:
        # Without the run's context Prefect knows no server, and starts one that any web page could reach.
        context = copy_context() if FlowRunContext.get() else self.context.copy()
        context.run(super().emit, record)


@contextmanager
def logs_to_prefect() -> Iterator[None]:
    """Show the lines that are logged in this block on the page of the current flow run."""
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_is_not_a_mistakes_traceback)
    handler = _FlowRunHandler()
    log.setLevel(log.level or logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


def _is_not_a_mistakes_traceback(record: logging.LogRecord) -> bool:
    """Drop a DsreError's traceback, since the failed state carries its message."""
    return not (record.exc_info and isinstance(record.exc_info[1], DsreError))
