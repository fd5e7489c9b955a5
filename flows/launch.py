"""Run a flow in this process: what the commands do, for use from Python too."""

import importlib
import json
import os
from collections.abc import Sequence
from tempfile import NamedTemporaryFile
from typing import Any, TypeVar

from pydantic import ValidationError

from dsre.flows.experiments import choose_experiments
from dsre.flows.options import COMMANDS, AnnotateOptions, ExtractOptions, LastStage, Options, RunOptions
from dsre.flows.plan import check_stage, check_stage_options, config_path, make_plan, training_options
from dsre.flows.request import config_for_model, make_request
from dsre.flows.servers.prefect_server import server_for_a_run
from dsre.storage.privacy import kept_private
from dsre.storage.workspace import Place, Workspace
from dsre.tasks.config.loading import explain
from dsre.tasks.config.trainings import choose_trainings
from dsre_model.errors import DsreError

_AnyOptions = TypeVar("_AnyOptions", bound=Options)
_LONGEST_PARAMETER = 100_000  # characters; Prefect refuses a run with over 512 kB of parameters


def run(config: Place | None = None, *, stage: LastStage = "full", **options: Any) -> dict[str, Any]:
    """Return what `dsre run --json` prints. `options` are those of `RunOptions`. A mistake raises `DsreError`."""
    check_stage(stage)
    asked = _checked(RunOptions, config=config, **options)
    # The flow checks these too, but only after seconds of start-up.
    if path := config_path(asked.config, asked.demo):
        make_plan(stage, path, asked)
    else:
        choose_trainings({}, **training_options(asked))
        choose_experiments(asked.experiments)
        check_stage_options(stage, asked)
    return _call(stage, asked)


def extract(
    config: Place | None = None, corpus: Place | Sequence[Place] | None = None, **options: Any
) -> dict[str, Any]:
    """Return what `dsre extract --json` prints. `options` are those of `ExtractOptions`."""
    asked = _checked(ExtractOptions, config=config, corpus=corpus, **options)
    if path := config_for_model(asked):
        make_request(path, asked)
    with NamedTemporaryFile("w", suffix=".json") as listing:
        if len(text := json.dumps(asked.corpus)) > _LONGEST_PARAMETER:
            print(text, file=listing, flush=True)
            asked = asked.model_copy(update={"corpus": None, "corpus_list": listing.name})
        return _call("extract", asked)


def annotate(config: Place | None = None, **options: Any) -> dict[str, Any]:
    """Return what `dsre annotate --json` prints. `options` are those of `AnnotateOptions`."""
    asked = _checked(AnnotateOptions, config=config, **options)
    config_for_model(asked)
    return _call("annotate", asked)


def _checked(kind: type[_AnyOptions], **values: Any) -> _AnyOptions:
    # In a run that a Prefect worker started, a missing config means a wrong folder, and not a wish for the demo.
    may_demo = "PREFECT__FLOW_RUN_ID" not in os.environ
    try:
        return kind.model_validate({"demo": may_demo} | {name: _plain(value) for name, value in values.items()})
    except ValidationError as error:
        raise DsreError(explain(error)) from error


def _plain(value: Any) -> Any:
    """Turn paths into text, as a flow's parameters are."""
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _call(command: str, options: Options) -> dict[str, Any]:
    workspace = Workspace.open(options.workspace)
    parameters = options.model_dump(include=set(COMMANDS[command].parameters)) | {"workspace": str(workspace.root)}

    def load() -> Any:
        return getattr(importlib.import_module("dsre.flows.entry_points"), command)

    def prepare() -> None:
        load()
        importlib.import_module("mlflow.store.tracking.sqlalchemy_store")  # which MLflow would import on first use

    with kept_private(workspace), server_for_a_run(workspace, meanwhile=prepare):
        import httpx

        try:
            state = load()(**parameters, return_state=True)
        except httpx.HTTPError as error:
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise DsreError(
                f"The Prefect server failed during the run: {cause}\n"
                "Check it and its log, and run again, which keeps what was finished."
            ) from error
        if state.is_cancelled():
            raise KeyboardInterrupt
        return state.result(_sync=True)  # else Prefect gives a coroutine in an event loop, such as a notebook's
