"""Models in MLflow: describing a model's folder as a pyfunc, and fetching one by its URI."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from dsre.storage.workspace import Workspace
from dsre_model.errors import DsreError

if TYPE_CHECKING:
    from mlflow import MlflowClient

    from dsre.storage.mlflow.runs import Run

_LOADER = "dsre.tasks.serving.pyfunc"
_EXAMPLE = {"text": "Mira Voss was born in Tarnow.", "head": "Mira Voss", "tail": "Tarnow"}
OPTIONAL_INPUTS = ("head_id", "tail_id", "head_type", "tail_type")
OUTPUTS = {**dict.fromkeys(["head_id", "relation", "tail_id"], "string"), "confidence": "float", "score": "float"}


def is_uri(model: str) -> bool:
    return model.startswith(("models:/", "runs:/"))


@dataclass(frozen=True)
class StoredModel:
    """Refers to a logged model in MLflow."""

    client: "MlflowClient"
    id: str
    tags: dict[str, str]

    @property
    def uri(self) -> str:
        return f"models:/{self.id}"

    def set_tag(self, name: str, value: str) -> None:
        from dsre.storage.mlflow.runs import explained

        with explained():
            self.client.set_logged_model_tags(self.id, {name: value})


def store_model(run: "Run", folder: Path, digest: str, params: Mapping[str, object]) -> StoredModel:
    """Make the model an output of the run. It is uploaded only if the experiment has none of this digest."""
    from mlflow.entities import LoggedModelOutput

    from dsre.storage.mlflow.runs import explained

    client, wanted = run.client, f"tags.digest = '{digest}' AND status = 'READY'"
    with explained():
        model = next(iter(client.search_logged_models([run.experiment_id], wanted, max_results=1)), None)
        if not model:
            # Under this name, MLflow finds it as runs:/RUN_ID/model too.
            texts = {name: str(value) for name, value in params.items()}
            model = client.create_logged_model(run.experiment_id, "model", run.id, {"digest": digest}, texts)
            with TemporaryDirectory() as temporary:
                _describe_as_pyfunc(folder, Path(temporary), run.id, model.model_id)
                for files in (folder, temporary):
                    client.log_model_artifacts(model.model_id, str(files))
            client.finalize_logged_model(model.model_id, "READY")
        client.log_outputs(run.id, [LoggedModelOutput(model.model_id, 0)])
    return StoredModel(client, model.model_id, dict(model.tags))


def _describe_as_pyfunc(folder: Path, into: Path, run_id: str, model_id: str) -> None:
    """Write the files that make the folder an MLflow model when they lie beside its own. Nothing is pickled."""
    import pandas as pd
    from mlflow.models import Model, ModelSignature
    from mlflow.pyfunc import save_model
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    inputs = [ColSpec("string", name, required=name in _EXAMPLE) for name in (*_EXAMPLE, *OPTIONAL_INPUTS)]
    outputs = Schema([ColSpec(kind, name) for name, kind in OUTPUTS.items()])
    save_model(
        str(into),
        loader_module=_LOADER,
        mlflow_model=Model(run_id=run_id, model_id=model_id),
        signature=ModelSignature(Schema([*inputs]), outputs, ParamSchema([ParamSpec("min_confidence", "double", 0.0)])),
        input_example=pd.DataFrame([_EXAMPLE]),
        pip_requirements=[_requirement()],
    )


def _requirement() -> str:
    """Return pip's line for dsre from where it was installed. By name alone, it might fetch a stranger's package."""
    records = (each.read_text("direct_url.json") for each in metadata.distributions(name="dsre"))
    if not (origin := json.loads(next(filter(None, records), "{}"))):
        return f"dsre=={metadata.version('dsre')}"
    url = "{vcs}+{url}@{commit_id}".format(**origin, **origin["vcs_info"]) if "vcs_info" in origin else origin["url"]
    return f"dsre @ {url}"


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
    """Give a copy of the model, from the user's MLflow or else the workspace's, which lasts as long as the block."""
    from mlflow.artifacts import download_artifacts
    from mlflow.exceptions import MlflowException

    from dsre.storage.mlflow.runs import cause_of, open_client

    client = open_client(workspace)
    with TemporaryDirectory(prefix=".model-", dir=into) as temporary:
        try:
            folder = download_artifacts(_source(client, uri), dst_path=temporary, tracking_uri=client.tracking_uri)
        except (MlflowException, OSError) as error:
            raise DsreError(
                f"MLflow has no model at {uri}: {cause_of(error)}\n"
                "Give it as models:/m-ID, or once it is registered as models:/NAME@ALIAS or models:/NAME/VERSION."
            ) from None
        yield Path(folder)


def _source(client: "MlflowClient", uri: str) -> str:
    """Return where the files are. MLflow itself would ask its global server, whichever client is given."""
    if logged := re.fullmatch(r"models:/(m-[0-9a-f]+)", uri):
        return client.get_logged_model(logged[1]).artifact_location
    if (of_run := re.fullmatch(r"runs:/(\w+)/model/?", uri)) and (
        stored := client.get_run(of_run[1]).data.tags.get("model_uri")
    ):
        return _source(client, stored)  # a cached run refers to an earlier one's model
    if not (match := re.fullmatch(r"models:/([^/@]+)(?:@(.+)|/(\d+|latest))", uri)):
        if uri.startswith("models:/"):
            raise OSError("it has no alias or version")
        return uri
    name, alias, version = match.groups()
    alias, version = ("latest", None) if version == "latest" else (alias, version)
    return client.get_model_version_download_uri(
        name, version or client.get_model_version_by_alias(name, alias).version
    )
