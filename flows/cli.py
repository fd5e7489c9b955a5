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
from typing import Annotated, Any

import typer

from dsre.flows import launch, terminal
from dsre.flows.clean import clean
from dsre.flows.experiments import EXPERIMENTS
from dsre.flows.plan import Stage
from dsre.flows.results import PartlyFailed
from dsre.flows.services import services
from dsre.storage.configs import TEMPLATES, write_template
from dsre.storage.workspace import DEFAULT_WORKSPACE, Workspace
from dsre.tasks.config import DEFAULT_CONFIG
from dsre_model.errors import DsreError, explain_os_error, without_credentials
from dsre_model.progress import log

app = typer.Typer(
    help="Distant-supervision relation extraction. A stage's command also runs the stages before it, unless cached.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

WorkspaceOption = Annotated[str, typer.Option(metavar="DIR", help="The folder for outputs and runs.")]
ConfigOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="Without it, ./dsre.toml. With neither, training runs the demo.")
]
ModelsOption = Annotated[str | None, typer.Option(metavar="A,B", help="In place of the config's models.")]
NumberOption = Annotated[int | None, typer.Option(metavar="N", help="For every model.")]
SeedsOption = Annotated[str | None, typer.Option(metavar="N,M", help="Train every model with each of these.")]
ForceOption = Annotated[bool, typer.Option("--force", help="Recompute even if cached.")]
ModelOption = Annotated[
    str | None,
    typer.Option(
        "--model", metavar="MODEL", help="A folder, a trained model's name, or models:/NAME@ALIAS. By default the best."
    ),
]
TrustOption = Annotated[bool, typer.Option("--trust-code", help="Let a model run the Python code in its folder.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]

_COMMANDS: dict[Stage, str] = {
    "full": "Run every stage, and show the results.",
    "align": "Label a corpus with a KB's facts.",
    "ingest": "Read labelled mentions.",
    "preprocess": "Turn mentions into bags and word vectors.",
    "train": "Train the models.",
    "evaluate": "Score the models on held-out facts.",
}


def _add_command(stage: Stage, description: str) -> None:
    @app.command("run" if stage == "full" else stage, help=description)
    def command(
        config: ConfigOption = None,
        workspace: WorkspaceOption = DEFAULT_WORKSPACE,
        models: ModelsOption = None,
        epochs: NumberOption = None,
        seed: NumberOption = None,
        seeds: SeedsOption = None,
        predictions: Annotated[
            list[str] | None,
            typer.Option(metavar="FILE", help="Score another system's output.", hidden=stage != "evaluate"),
        ] = None,
        force: ForceOption = False,
        as_json: JsonOption = False,
    ) -> None:
        options = {"models": models, "epochs": epochs, "seed": seed, "seeds": seeds, "predictions": predictions}
        _run(as_json, config=config, stage=stage, workspace=workspace, force=force, **options)


def _run(as_json: bool, **options: Any) -> None:
    _launch(partial(launch.run, **options), terminal.show_run, as_json)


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


for _stage, _description in _COMMANDS.items():
    _add_command(_stage, _description)


@app.command()
def reproduce(
    experiments: Annotated[list[str] | None, typer.Argument(help=f"All, or of {', '.join(EXPERIMENTS)}.")] = None,
    config: ConfigOption = None,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    epochs: NumberOption = None,
    seed: NumberOption = None,
    seeds: SeedsOption = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Make the papers' tables and figures on your data, by default with three seeds."""
    options = {"experiments": experiments and ",".join(experiments), "epochs": epochs, "seed": seed, "seeds": seeds}
    _run(as_json, config=config, stage="reproduce", workspace=workspace, force=force, **options)


@app.command()
def extract(
    corpus: Annotated[
        list[str] | None, typer.Argument(help="Files, folders or globs. Without it, the config's.")
    ] = None,
    model: ModelOption = None,
    config: ConfigOption = None,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help=".parquet, .csv or .jsonl. {date} stands for today.")
    ] = None,
    min_precision: Annotated[
        float | None, typer.Option(metavar="P", help="Take the threshold from validation.")
    ] = None,
    min_confidence: Annotated[float | None, typer.Option(metavar="P", help="By default 0.5.")] = None,
    new_only: Annotated[
        bool | None,
        typer.Option("--new-only/--all", help="Leave out the KB's facts, and what earlier such runs reported."),
    ] = None,
    rejected: Annotated[list[str] | None, typer.Option(metavar="FILE", help="A table of facts to leave out.")] = None,
    ner: Annotated[
        str | None, typer.Option(metavar="PIPELINE", help="spaCy's, to find names that the KB lacks.")
    ] = None,
    trust_code: TrustOption = False,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Find facts in a corpus, with their evidence."""
    settings: dict[str, Any] = {"model": model, "out": out, "new_only": new_only, "rejected": rejected, "ner": ner}
    settings |= {"min_precision": min_precision, "min_confidence": min_confidence}
    call = partial(launch.extract, config, corpus, workspace=workspace, trust_code=trust_code, force=force, **settings)
    _launch(call, terminal.show_facts, as_json)


@app.command()
def annotate(
    model: ModelOption = None,
    config: ConfigOption = None,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    out: Annotated[str, typer.Option(metavar="FILE")] = "labels.jsonl",
    splits: Annotated[str, typer.Option(metavar="A,B", help="Of train, val and test.")] = "train",
    min_confidence: Annotated[float | None, typer.Option(metavar="P", help="In place of each relation's own.")] = None,
    trust_code: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Export the sentences' labels for OpenNRE, without those that the model finds wrong."""
    options = {"model": model, "out": out, "splits": splits, "min_confidence": min_confidence, "trust_code": trust_code}
    _launch(partial(launch.annotate, config, workspace=workspace, **options), terminal.show_labels, as_json)


@app.command("history")
def list_extractions(
    config: ConfigOption = None,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    take_back: Annotated[
        str | None, typer.Option(metavar="ID", help="Let --new-only report this extraction's facts again.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print them as a JSON list.")] = False,
) -> None:
    """List the project's extractions by date and output, or take one back."""
    from dsre.flows.history import history

    _launch(partial(history, config, workspace=workspace, take_back=take_back), terminal.show_history, as_json)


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
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as one JSON object.")] = False,
) -> None:
    """Read the inputs without training, and say what they hold and what would be dropped."""
    from dsre.flows.check import check

    findings = check(config, workspace=workspace)
    print(json.dumps(findings.report, indent=2) if as_json else terminal.printable(findings.text))
    if findings.obstacle:
        raise DsreError(findings.obstacle)


@app.command()
def up(
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    prefect_port: Annotated[int | None, typer.Option(min=1, max=65535, help="At first 4200, if it is free.")] = None,
    mlflow_port: Annotated[int | None, typer.Option(min=1, max=65535, help="At first 5000, if it is free.")] = None,
    schedule: Annotated[
        str, typer.Option(metavar="CRON", help='When dsre/extract runs from now on, such as "0 6 * * 1", or "off".')
    ] = "",
) -> None:
    """Serve Prefect, the deployments and the MLflow UI until Ctrl-C."""
    log.info("Starting Prefect and MLflow ...")
    with (
        suppress(KeyboardInterrupt),
        services(Workspace.open(workspace), prefect_port, mlflow_port, schedule) as running,
    ):
        print(f"Prefect UI  {running.prefect_url}\nMLflow UI   {running.mlflow_url}\n")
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
    gc.set_threshold(50_000)  # the libraries bring millions of objects, which the default goes through too often
    try:
        app()
    except DsreError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {without_credentials(explain_os_error(error))}")
    finally:
        gc.freeze()  # or exiting goes through them once more, for a second
