"""Models in MLflow: describing a model's folder as a pyfunc, and fetching one by its URI."""

import json
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from dsre.storage.workspace import Workspace, write_json
from dsre_model.errors import DsreError

if TYPE_CHECKING:
    from mlflow import MlflowClient

    from dsre.storage.tracking import Run

_LOADER = "dsre.tasks.serving.pyfunc"
_EXAMPLE = {"text": "Mira Voss was born in Tarnow.", "head": "Mira Voss", "tail": "Tarnow"}
OPTIONAL_INPUTS = ("head_id", "tail_id", "head_type", "tail_type")
OUTPUTS = {**dict.fromkeys(["head_id", "relation", "tail_id"], "string"), "confidence": "float", "score": "float"}


def is_uri(model: str) -> bool:
    return model.startswith(("models:/", "runs:/"))


def log_model(run: "Run", folder: Path) -> None:
    """The folder as it is, with the few files that make it an MLflow model. Nothing is pickled."""
    from mlflow.models import Model, ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    inputs = [ColSpec("string", name, required=name in _EXAMPLE) for name in (*_EXAMPLE, *OPTIONAL_INPUTS)]
    outputs = Schema([ColSpec(kind, name) for name, kind in OUTPUTS.items()])
    signature = ModelSignature(Schema([*inputs]), outputs, ParamSchema([ParamSpec("min_confidence", "double", 0.0)]))
    example = {"artifact_path": "input_example.json", "type": "dataframe", "pandas_orient": "split"}
    model = Model(artifact_path=folder.name, run_id=run.id, signature=signature, saved_input_example_info=example)
    python = platform.python_version()
    model.add_flavor(
        "python_function", loader_module=_LOADER, python_version=python, env={"virtualenv": "python_env.yaml"}
    )
    run.log_path(folder)
    with TemporaryDirectory() as temporary:
        (files := Path(temporary, folder.name)).mkdir()
        model.save(str(files / "MLmodel"))
        write_json(files / "input_example.json", {"columns": list(_EXAMPLE), "data": [list(_EXAMPLE.values())]})
        write_json(files / "python_env.yaml", {"python": python, "dependencies": ["-r requirements.txt"]})
        (files / "requirements.txt").write_text(_requirement(folder), encoding="utf-8")
        run.log_path(files)
    run.log(tags={"mlflow.log-model.history": json.dumps([model.get_tags_dict()])})  # by which the UI knows it


def _requirement(folder: Path) -> str:
    """From where this dsre was installed. By its name alone, pip might fetch somebody else's package."""
    extra = "[transformer]" if (folder / "transformer").is_dir() else ""
    records = (each.read_text("direct_url.json") for each in metadata.distributions(name="dsre"))
    if not (origin := json.loads(next(filter(None, records), "{}"))):
        return f"dsre{extra}=={metadata.version('dsre')}\n"
    url = "{vcs}+{url}@{commit_id}".format(**origin, **origin["vcs_info"]) if "vcs_info" in origin else origin["url"]
    return f"dsre{extra} @ {url}\n"


@contextmanager
def as_served_error() -> Iterator[None]:
    """Raise every error as MLflow's own, the only kind whose message its model server passes on."""
    from mlflow.exceptions import MlflowException

    try:
        yield
    except DsreError as error:
        raise MlflowException.invalid_parameter_value(str(error)) from error
    except Exception as error:
        raise MlflowException(f"{type(error).__name__}: {error!s:.300}") from error


@contextmanager
def fetched(uri: str, workspace: Workspace, into: Path | None = None) -> Iterator[Path]:
    """A copy of the model, from the user's MLflow or else the workspace's, which lasts as long as the block."""
    from mlflow.artifacts import download_artifacts
    from mlflow.exceptions import MlflowException

    from dsre.storage.tracking import cause_of, open_client

    client = open_client(workspace)
    with TemporaryDirectory(prefix=".model-", dir=into) as temporary:
        try:
            folder = download_artifacts(_source(client, uri), dst_path=temporary, tracking_uri=client.tracking_uri)
        except (MlflowException, OSError) as error:
            raise DsreError(
                f"MLflow has no model at {uri}: {cause_of(error)}\n"
                "Register it in the MLflow UI, and give it as models:/NAME@ALIAS or models:/NAME/VERSION."
            ) from None
        yield Path(folder)


def _source(client: "MlflowClient", uri: str) -> str:
    """MLflow itself would look a name up in its global registry, whichever client asks."""
    if not (match := re.fullmatch(r"models:/([^/@]+)(?:@(.+)|/(\d+|latest))", uri)):
        if uri.startswith("models:/"):
            raise OSError("it has no alias or version")
        return uri
    name, alias, version = match.groups()
    alias, version = ("latest", None) if version == "latest" else (alias, version)
    return client.get_model_version_download_uri(
        name, version or client.get_model_version_by_alias(name, alias).version
    )
