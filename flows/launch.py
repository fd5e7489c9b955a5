"""Run a flow in this process: what the commands do, for use from Python too."""

import importlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from tempfile import NamedTemporaryFile
from typing import Any

from dsre.flows.addresses import Ports, free_port, local_url
from dsre.flows.announcement import announced_port
from dsre.flows.experiments import choose_experiments
from dsre.flows.plan import Names, Seeds, Stage, config_path, make_plan
from dsre.flows.prefect_server import own_server, users_server
from dsre.flows.request import config_for_model, make_request
from dsre.storage.privacy import kept_private
from dsre.storage.workspace import DEFAULT_WORKSPACE, Workspace
from dsre.tasks.variants import choose_trainings
from dsre_model.errors import DsreError
from dsre_model.progress import log

Place = str | os.PathLike[str]
_LONGEST_PARAMETER = 100_000  # characters; Prefect refuses a run with over 512 kB of parameters


def run(
    config: Place | None = None,
    *,
    stage: Stage = "full",
    workspace: Place = DEFAULT_WORKSPACE,
    models: Names = None,
    epochs: int | None = None,
    seed: int | None = None,
    force: bool = False,
    seeds: Seeds = None,
    experiments: Names = None,
    predictions: Names = None,
) -> dict[str, Any]:
    """Return what `dsre run --json` prints. A mistake in the inputs raises `DsreError`."""
    path = _plain(config)
    # The flow checks these too, but only after seconds of start-up.
    if found := config_path(path, _may_demo()):
        make_plan(stage, found, models, epochs, seed, seeds, experiments, predictions)
    else:
        choose_trainings({}, models=models, epochs=epochs, seed=seed, seeds=seeds)
        choose_experiments(experiments)
    options = {"models": models, "epochs": epochs, "seed": seed, "seeds": seeds, "force": force}
    return _call(
        "pipeline", workspace, stage=stage, config=path, experiments=experiments, predictions=predictions, **options
    )


def extract(
    config: Place | None = None,
    corpus: Place | Sequence[Place] | None = None,
    *,
    workspace: Place = DEFAULT_WORKSPACE,
    trust_code: bool = False,
    force: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Return what `dsre extract --json` prints. `settings` are [extract]'s, with paths from the current folder."""
    options = _plain({"corpus": corpus, **settings})
    if found := config_for_model(_plain(config), _may_demo(), _plain(workspace), options.get("model"), corpus):
        make_request(found, options, trust_code)
    with NamedTemporaryFile("w", suffix=".json") as listing:
        if len(text := json.dumps(options["corpus"])) > _LONGEST_PARAMETER:
            print(text, file=listing, flush=True)
            options |= {"corpus": None, "corpus_list": listing.name}
        return _call("extraction", workspace, config=_plain(config), trust_code=trust_code, force=force, **options)


def annotate(config: Place | None = None, *, workspace: Place = DEFAULT_WORKSPACE, **options: Any) -> dict[str, Any]:
    """Return what `dsre annotate --json` prints."""
    config_for_model(_plain(config), _may_demo(), _plain(workspace), _plain(options.get("model")), None)
    return _call("annotation", workspace, config=_plain(config), **_plain(options))


def _may_demo() -> bool:
    """Tell whether a missing config means the demo. In a run that a Prefect worker started, it means a wrong folder."""
    return "PREFECT__FLOW_RUN_ID" not in os.environ


def _plain(value: Any) -> Any:
    """With paths as text, as a flow's parameters are."""
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _call(flow: str, workspace: Place, /, **parameters: Any) -> dict[str, Any]:
    """A flow is the function of its module's name."""
    import httpx

    opened, load = Workspace.open(os.fspath(workspace)), partial(importlib.import_module, f"dsre.flows.{flow}")
    parameters |= {"workspace": str(opened.root), "demo": _may_demo()}
    with kept_private(opened), _prefect(opened, load):
        try:
            return getattr(load(), flow)(**parameters, return_state=True).result()
        except httpx.HTTPError as error:
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise DsreError(
                f"The Prefect server failed during the run: {cause}\n"
                "Check it and its log, and run again, which keeps what was finished."
            ) from error


@contextmanager
def _prefect(workspace: Workspace, meanwhile: Callable[[], object]) -> Iterator[None]:
    # The server of a `dsre up` in this folder is not used, or stopping that would break this run.
    if not announced_port() or "PREFECT_API_URL" in os.environ:
        with users_server() as named:
            if named:
                yield
                return

    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import temporary_settings

    log.info("Starting a Prefect server for this run ...")
    port = free_port()
    # This server ends with the run, so links name the one that `dsre up` starts on the same database.
    ui_url = local_url(Ports.of(workspace).prefect)
    with (
        own_server(workspace, port, ui=False, meanwhile=meanwhile),
        temporary_settings({"api.url": f"{local_url(port)}/api", "ui_url": ui_url}),
    ):
        try:
            yield
        finally:
            APILogWorker.drain_all(timeout=10)
            EventsWorker.drain_all(timeout=10)
