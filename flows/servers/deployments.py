"""The process that registers the deployments and starts their runs. `dsre up` runs it with `python -m`."""

import asyncio
import logging
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect.client.orchestration import get_client
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments.runner import RunnerDeployment
from prefect.runner import Runner
from prefect.types.entrypoint import EntrypointType

from dsre.flows import entry_points
from dsre.flows.options import COMMANDS
from dsre.flows.plan import config_path
from dsre.flows.servers.ownership import Claim, claim_deployments, is_tagged
from dsre.flows.servers.schedules import adopt_schedule, describe_schedules, make_up_missed_runs, set_schedule
from dsre.flows.tracking.abandoned import close_abandoned
from dsre.flows.tracking.links import follow_ports
from dsre.storage.workspace import Workspace, replace_json
from dsre_model.errors import DsreError

_WATCH_SECONDS = 5
# A restart sets these, and the form of the parameters. All else may have been edited in the UI, and stays.
_OUR_FIELDS = {"name", "flow_name", "entrypoint", "version", "parameters", "tags", "paused"}


async def serve(workspace: Workspace, ready: Path, schedule: str, is_shared_server: bool) -> None:
    """Serve until stopped. `ready` gets the name of the main deployment, and what to tell the user."""
    # One run at a time, since a training takes every core. Pausing at shutdown would hide a user's own pause.
    runner = Runner(name="dsre", limit=1, query_seconds=1, pause_on_shutdown=False)
    logging.getLogger("prefect.runner").setLevel(logging.WARNING)  # or it notes every second that a run is waiting
    async with get_client() as client:
        claim = await claim_deployments(client, workspace, list(COMMANDS), is_shared_server)
        claim.remember(workspace)
        notes = []
        if claim.suffix:
            notes.append(f"Another project has dsre/full on this server, so this one's names end in {claim.suffix}.")
        for name in COMMANDS:
            earlier = claim.existing.get(name)
            if name == "extract" and earlier and not is_tagged(earlier):
                await adopt_schedule(client, earlier)
            deployment_id = await runner.aadd_deployment(await _deployment(name, workspace, claim, earlier))
            if schedule and name == "extract":
                await set_schedule(client, deployment_id, schedule)
            if earlier:
                notes += await make_up_missed_runs(client, deployment_id, earlier.last_polled)
            notes += await describe_schedules(client, deployment_id)
    threading.Thread(target=_watch, args=(workspace, is_shared_server), daemon=True).start()
    replace_json(ready, {"deployment": f"dsre/full{claim.suffix}", "notes": notes})
    await runner.start()


async def _deployment(
    name: str, workspace: Workspace, claim: Claim, earlier: DeploymentResponse | None
) -> RunnerDeployment:
    flow, root = getattr(entry_points, name), str(workspace.root)
    parameters: dict[str, Any] = {"workspace": root}
    # Release 0.2.0 left no tag. It paused its deployments when it stopped, and set their workspace at each start.
    is_ours = earlier is not None and is_tagged(earlier)
    if earlier:
        parameters |= {key: value for key, value in earlier.parameters.items() if key in COMMANDS[name].parameters}
        named = parameters["workspace"]
        if not is_ours or named == claim.former_root or not Path(named).expanduser().is_dir():
            parameters["workspace"] = root
    deployment: RunnerDeployment = await flow.ato_deployment(
        name + claim.suffix,
        parameters=parameters | {"demo": config_path(None, demo=True) is None},
        tags=[claim.tag, *(tag for tag in (earlier.tags if earlier else ()) if not tag.startswith(Claim.TAG))],
        paused=bool(earlier and is_ours and earlier.paused),
        entrypoint_type=EntrypointType.MODULE_PATH,  # a file path works only inside the checkout
    )
    if earlier:
        # Prefect updates only the fields that are set.
        deployment.model_fields_set.intersection_update(_OUR_FIELDS | (set() if is_ours else {"description"}))
    return deployment


def _watch(workspace: Workspace, is_shared_server: bool) -> None:
    with suppress(DsreError):  # the next start tries again
        follow_ports(workspace, owns_prefect=not is_shared_server)
    while True:
        with suppress(DsreError):  # MLflow may be back by the next time
            close_abandoned(workspace)
        time.sleep(_WATCH_SECONDS)


if __name__ == "__main__":
    asyncio.run(serve(Workspace.open(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], sys.argv[4] == "shared"))
