"""The Prefect flow of each command. A deployment names its flow here, as in dsre.flows.entry_points.full."""

from collections.abc import Callable
from typing import Any

from prefect import Flow, flow
from prefect.states import Cancelled

from dsre.flows.annotation import annotation
from dsre.flows.extraction import extraction
from dsre.flows.options import COMMANDS, declare_parameters
from dsre.flows.pipeline import pipeline
from dsre.flows.tracking.logs import logs_to_prefect


def _flow(name: str, body: Callable[[str, Any], dict[str, Any]]) -> Flow[..., Any]:
    command = COMMANDS[name]

    def run(**values: Any) -> Any:
        try:
            with logs_to_prefect():
                return body(name, command.options(**values))
        except KeyboardInterrupt:  # which Prefect would show as a crash
            return Cancelled(message="The run was stopped. The next one keeps what was finished.")

    fields = {each: command.options.model_fields[each] for each in command.parameters}
    declare_parameters(run, {each: (field.rebuild_annotation(), field.default) for each, field in fields.items()})
    run.__name__ = run.__qualname__ = name
    run.__doc__ = f"{command.description}\n\nArgs:\n" + "".join(
        f"    {each}: {field.description}\n" for each, field in fields.items()
    )
    return flow(name="dsre", description=command.description, persist_result=False)(run)


full = _flow("full", pipeline)
align = _flow("align", pipeline)
ingest = _flow("ingest", pipeline)
preprocess = _flow("preprocess", pipeline)
train = _flow("train", pipeline)
evaluate = _flow("evaluate", pipeline)
reproduce = _flow("reproduce", pipeline)
extract = _flow("extract", extraction)
annotate = _flow("annotate", annotation)
