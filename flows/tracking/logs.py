"""Send our progress lines to the Prefect UI, and keep needless tracebacks out of it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from prefect.context import FlowRunContext
from prefect.logging.handlers import APILogHandler
from prefect.runtime import flow_run

from dsre_model.errors import DsreError
from dsre_model.progress import log


@contextmanager
def logs_to_prefect() -> Iterator[None]:
    """Show the lines that are logged in this block on the page of the current flow run."""
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_is_not_a_mistakes_traceback)
    handler, run_id = APILogHandler(), flow_run.id

    def claim(record: logging.LogRecord) -> bool:
        if not FlowRunContext.get():  # a worker's line, which a thread of ours passes on
            record.flow_run_id = run_id
        return True

    handler.addFilter(claim)
    log.setLevel(log.level or logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


def _is_not_a_mistakes_traceback(record: logging.LogRecord) -> bool:
    """Drop a DsreError's traceback, since the failed state carries its message."""
    return not (record.exc_info and isinstance(record.exc_info[1], DsreError))
