"""The process that registers the deployments and starts their runs. `dsre up` runs it with `python -m`."""

import asyncio
import logging
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect.runner import Runner
from prefect.types.entrypoint import EntrypointType

from dsre.flows.abandoned import close_abandoned
from dsre.flows.annotation import annotation
from dsre.flows.extraction import extraction
from dsre.flows.pipeline import pipeline
from dsre.flows.plan import STAGES
from dsre.storage.workspace import Workspace
from dsre_model.errors import DsreError

_WATCH_SECONDS = 5


async def serve(workspace: str, ready: Path, schedule: str) -> None:
    runner = Runner(name="dsre", limit=1, query_seconds=1)  # one run at a time, since a training takes every core
    logging.getLogger("prefect.runner").setLevel(logging.WARNING)  # or it notes every second that a run is waiting
    flows: dict[str, tuple[Any, dict[str, str]]] = {stage: (pipeline, {"stage": stage}) for stage in STAGES}
    flows |= {"extract": (extraction, {}), "annotate": (annotation, {})}
    for name, (flow, parameters) in flows.items():
        deployment = await flow.ato_deployment(
            name,
            cron=schedule if schedule and name == "extract" else None,
            parameters=parameters | {"workspace": workspace},
            entrypoint_type=EntrypointType.MODULE_PATH,  # a file path works only inside the checkout
        )
        await runner.aadd_deployment(deployment)
    threading.Thread(target=_watch, args=(Workspace.open(workspace),), daemon=True).start()
    ready.touch()
    await runner.start()


def _watch(workspace: Workspace) -> None:
    while True:
        with suppress(DsreError):  # MLflow may be back by the next time
            close_abandoned(workspace)
        time.sleep(_WATCH_SECONDS)


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1], Path(sys.argv[2]), sys.argv[3]))
