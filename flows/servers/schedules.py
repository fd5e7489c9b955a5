"""The deployments' schedules. They are kept in Prefect, whether the UI or `dsre up --schedule` set them."""

from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import DeploymentSchedule, FlowRun
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from pydantic import TypeAdapter

from dsre.flows.plan import NO_SCHEDULE

_SLUG = "dsre-up"  # of the one schedule that --schedule sets


async def set_schedule(client: PrefectClient, deployment_id: UUID, cron: str) -> None:
    """Set or remove the schedule of --schedule, and leave the others alone."""
    schedules = await client.read_deployment_schedules(deployment_id)
    same = [each for each in schedules if getattr(each.schedule, "cron", None) == cron]
    for each in schedules:
        if each.slug == _SLUG and each not in same:
            await client.delete_deployment_schedule(deployment_id, each.id)
    if cron != NO_SCHEDULE and not same:
        created = DeploymentScheduleCreate(schedule=CronSchedule(cron=cron), slug=_SLUG)
        await client.create_deployment_schedules(deployment_id, [created])


async def adopt_schedule(client: PrefectClient, deployment: DeploymentResponse) -> None:
    """Mark the oldest cron schedule as that of --schedule. Release 0.2.0 made it at each start, with no slug."""
    crons = [each for each in deployment.schedules if hasattr(each.schedule, "cron")]
    if crons and not (oldest := min(crons, key=lambda each: each.created or datetime.now(UTC))).slug:
        await client.update_deployment_schedule(deployment.id, oldest.id, slug=_SLUG)


async def describe_schedules(client: PrefectClient, deployment_id: UUID) -> list[str]:
    """Return a line for each schedule, so that no run comes as a surprise."""
    deployment, lines = await client.read_deployment(deployment_id), []
    for each in deployment.schedules:
        rule = next(
            getattr(each.schedule, kind) for kind in ("cron", "interval", "rrule") if hasattr(each.schedule, kind)
        )
        paused = "" if each.active and not deployment.paused else ", which is paused"
        lines.append(f'dsre/{deployment.name} has the schedule "{rule}"{paused}.')
    return lines


async def make_up_missed_runs(client: PrefectClient, deployment_id: UUID, last_polled: datetime | None) -> list[str]:
    """Queue one run for each schedule that came due while nothing served it, however often that was.

    Prefect plans only a few runs ahead, and would start every one of those that is late.
    """
    deployment, now, lines = await client.read_deployment(deployment_id), datetime.now(UTC), []
    for schedule in deployment.schedules:
        since = max(filter(None, [last_polled, schedule.updated]))
        waiting = {"state": {"type": {"any_": ["SCHEDULED"]}}, "expected_start_time": {"before_": now}}
        late = await _runs_of(client, schedule, waiting)
        # The server notes a poll only every half minute, so a run may have been taken after the last one noted.
        taken = {"state": {"type": {"not_any_": ["SCHEDULED"]}}, "expected_start_time": {"after_": since}}
        since = max([since, *(run.expected_start_time or since for run in await _runs_of(client, schedule, taken))])
        if schedule.active and not deployment.paused and (late or await _came_due(schedule, since, now)):
            await client.create_flow_run_from_deployment(
                deployment_id, parameters=schedule.parameters, tags=["made-up"], idempotency_key=f"{schedule.id} {now}"
            )
            lines.append(f"dsre/{deployment.name} missed a scheduled run, which is made up now.")
        for run in late:
            await client.delete_flow_run(run.id)
    return lines


async def _runs_of(client: PrefectClient, schedule: DeploymentSchedule, conditions: dict[str, Any]) -> list[FlowRun]:
    """Return the schedule's runs that meet the conditions. Prefect's keys for them hold its id, as ours do."""
    wanted = FlowRunFilter.model_validate(conditions | {"deployment_id": {"any_": [schedule.deployment_id]}})
    runs: list[FlowRun] = []
    while page := await client.read_flow_runs(flow_run_filter=wanted, offset=len(runs)):
        runs += page
    return [run for run in runs if str(schedule.id) in (run.idempotency_key or "")]


async def _came_due(schedule: DeploymentSchedule, since: datetime, now: datetime) -> bool:
    from prefect.server.schemas.schedules import SCHEDULE_TYPES  # only the server's classes can list their dates

    rule = TypeAdapter[SCHEDULE_TYPES](SCHEDULE_TYPES).validate_python(schedule.schedule.model_dump())
    return any(date <= now for date in await rule.get_dates(1, since + timedelta(seconds=1)))
