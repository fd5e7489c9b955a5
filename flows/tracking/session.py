"""Open a flow's run: its journal, its task graph in Prefect, and its parent run in MLflow."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from prefect.runtime import flow_run

from dsre.flows.data_steps import Steps, opened_steps
from dsre.flows.execution.prefect_tasks import TaskGraph
from dsre.flows.tracking.abandoned import close_abandoned
from dsre.flows.tracking.record import Record
from dsre.storage.mlflow.runs import Tracker, experiment_name
from dsre.tasks.config.schema import Config


def in_prefect(workspace: str, command: str, config: Path | None, force: bool = False) -> AbstractContextManager[Steps]:
    """Open steps whose jobs are tasks of the current flow run."""
    return opened_steps(workspace, command, config, force, TaskGraph().observe)


@contextmanager
def recording(steps: Steps, config: Config, other_inputs: Iterable[Path] = ()) -> Iterator[Record]:
    """Set the steps to use the config, and give the record of a new parent run in MLflow."""
    steps.use(config, other_inputs)
    workspace, journal = steps.workspace, steps.journal
    tracker = Tracker(workspace, experiment_name(is_demo=steps.project.config is None), journal.id)
    close_abandoned(workspace, tracker.client)
    journal.note(flow_run=flow_run.id)
    journal.unclosed.touch()
    name = f"{steps.command}: {config.data.name}, {flow_run.name}"  # Prefect's name tells it from the others
    with tracker.run(name) as parent:
        yield Record(tracker, parent, name, config, steps.command, workspace)
    journal.unclosed.unlink()
