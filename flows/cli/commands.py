"""The `dsre` command."""

import gc
import json
import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from dsre.flows import launch
from dsre.flows.cli import terminal
from dsre.flows.cli.clean import clean
from dsre.flows.options import COMMANDS, Flag, LastStage, ModelOptions, Options, declare_parameters
from dsre.flows.request import config_for_model
from dsre.flows.results import PartlyFailed
from dsre.flows.servers.addresses import Ports, free_port, local_url
from dsre.flows.servers.up import services
from dsre.flows.servers.watchdog import IMPORT_THRESHOLD
from dsre.storage.configs import TEMPLATES, write_template
from dsre.storage.workspace import DEFAULT_WORKSPACE, Workspace
from dsre.tasks.config.loading import DEFAULT_CONFIG
from dsre_model.errors import DsreError, explain_os_error, without_credentials
from dsre_model.progress import log

app = typer.Typer(
    help="Distant-supervision relation extraction. A stage's command also runs the stages before it, unless cached.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

WorkspaceOption = Annotated[str, typer.Option(metavar="DIR", help=Options.model_fields["workspace"].description)]
ConfigOption = Annotated[str | None, typer.Option(metavar="FILE", help=Options.model_fields["config"].description)]
ReviewPort = Annotated[int | None, typer.Option(min=1, max=65535, help="At first 4300, if it is free.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def _add_flow(name: str, call: Callable[..., Any], show: Callable[[Any], None]) -> None:
    """Add the command that runs a flow, with an option for each of its parameters."""

    def command(as_json: bool, **options: Any) -> None:
        _launch(partial(call, **options), show, as_json)

    flow, parameters = COMMANDS[name], {}
    for option, field in flow.options.model_fields.items():
        flag = next((each for each in field.metadata if isinstance(each, Flag)), None)
        if flag and flag.is_argument and option in flow.parameters:
            parameters[option] = Annotated[flag.type | None, typer.Argument(help=field.description)], field.default
        elif flag and not flag.is_argument:
            # Every stage's command takes the options of training, so that a script can pass the same to each.
            names, is_hidden = filter(None, [flag.names]), option in flow.unused
            typed = typer.Option(*names, metavar=flag.metavar, help=field.description, hidden=is_hidden)
            parameters[option] = Annotated[flag.type | None, typed], field.default
    declare_parameters(command, parameters | {"as_json": (JsonOption, False)})
    app.command("run" if name == "full" else name, help=flow.description)(command)


def _launch(call: Callable[[], Any], show: Callable[[Any], None], as_json: bool) -> None:
    # Prefect's own lines repeat ours. They still reach its UI.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    show = (lambda result: print(json.dumps(result, indent=2))) if as_json else show
    try:
        with redirect_stdout(sys.stderr):
            result = call()
    except PartlyFailed as error:
        show(error.result)
        raise
    show(result)


for _stage in get_args(LastStage):
    _add_flow(_stage, partial(launch.run, stage=_stage), terminal.show_run)
_add_flow("extract", launch.extract, terminal.show_facts)
_add_flow("annotate", launch.annotate, terminal.show_labels)


@app.command("history")
def list_extractions(
    config: ConfigOption = None,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    take_back: Annotated[
        str | None, typer.Option(metavar="ID", help="Let --new-only report this extraction's facts again.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the project's extractions by date and output, or take one back."""
    from dsre.flows.history import history

    _launch(partial(history, config, workspace=workspace, take_back=take_back), terminal.show_history, as_json)


@app.command()
def review(
    config: ConfigOption = None,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    extraction: Annotated[str, typer.Option(metavar="ID", help="From `dsre history`. By default the latest.")] = "",
    port: ReviewPort = None,
) -> None:
    """Serve a page on which to accept or reject extracted facts, until Ctrl-C. The next run learns from that."""
    from dsre.flows.servers.review import Reviews, serve

    path = config_for_model(ModelOptions(config=config, workspace=workspace, demo=True))
    reviews = Reviews(opened := Workspace.existing(workspace), path)
    chosen = reviews.open(extraction.strip().lower())
    chosen.decisions.read()  # a file that cannot be read is best reported here
    port = free_port(port, Ports.of(opened).review)
    print(f"Review {len(chosen.facts):,} facts at {local_url(port)}/?extraction={chosen.id}")
    print(
        terminal.printable(f"Each verdict is saved at once in {chosen.decisions.own}. Ctrl-C stops the page."),
        flush=True,
    )
    with suppress(KeyboardInterrupt):
        serve(reviews, port)


@app.command("clean")
def clean_workspace(
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    models: Annotated[bool, typer.Option("--models", help="Also the models of earlier runs.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Remove them.")] = False,
) -> None:
    """List the outputs that no config's latest runs need, and with --yes remove them."""
    terminal.show_cleaning(clean(workspace, models=models, remove=yes), yes)


@app.command()
def init(
    template: Annotated[str, typer.Argument(help=f"One of {', '.join(TEMPLATES)}.")] = TEMPLATES[0],
    config: Annotated[str, typer.Option(metavar="FILE", help="Where to write it.")] = DEFAULT_CONFIG,
) -> None:
    """Write a commented config."""
    write_template(template, Path(config).expanduser())
    print(f"Wrote {config}. Give it the paths of your files, then run `dsre check` and `dsre run`.")


@app.command("check")
def check_inputs(
    config: Annotated[str, typer.Option(metavar="FILE")] = DEFAULT_CONFIG,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Read the inputs without training, and say what they hold and what would be dropped."""
    from dsre.flows.cli.check import check

    findings = check(config, workspace=workspace)
    print(json.dumps(findings.report, indent=2) if as_json else terminal.printable(findings.text))
    if findings.obstacle:
        raise DsreError(findings.obstacle)


@app.command()
def up(
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    prefect_port: Annotated[int | None, typer.Option(min=1, max=65535, help="At first 4200, if it is free.")] = None,
    mlflow_port: Annotated[int | None, typer.Option(min=1, max=65535, help="At first 5000, if it is free.")] = None,
    review_port: ReviewPort = None,
    schedule: Annotated[
        str, typer.Option(metavar="CRON", help='When dsre/extract runs from now on, such as "0 6 * * 1", or "off".')
    ] = "",
) -> None:
    """Serve Prefect, the deployments, the MLflow UI and the review page until Ctrl-C."""
    log.info("Starting Prefect and MLflow ...")
    with (
        suppress(KeyboardInterrupt),
        services(Workspace.open(workspace), prefect_port, mlflow_port, review_port, schedule) as running,
    ):
        print(
            f"Prefect UI  {running.prefect_url}\nMLflow UI   {running.mlflow_url}\nReview      {running.review_url}\n"
        )
        print(f"In another terminal, in this folder:\n\n    prefect deployment run {running.deployment} --watch\n")
        for note in running.notes:
            print(terminal.printable(note))
        print("Ctrl-C stops everything.", flush=True)
        for text in running.watch():
            print(text, end="", file=sys.stderr, flush=True)


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    log.addHandler(logging.StreamHandler(sys.stderr))
    log.setLevel(logging.INFO)
    log.propagate = False
    # Being told to end, or losing the terminal, cleans up as Ctrl-C does.
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and (name != "SIGHUP" or signal.getsignal(signal.SIGHUP) != signal.SIG_IGN):
            signal.signal(getattr(signal, name), signal.default_int_handler)
    gc.set_threshold(IMPORT_THRESHOLD)
    try:
        app()
    except DsreError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {without_credentials(explain_os_error(error))}")
    finally:
        gc.freeze()  # or exiting goes through them once more, for a second
