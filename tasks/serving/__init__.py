"""Run a trained model on raw text, with no server. Importing the package imports nothing slow."""

from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dsre.tasks.serving.extractor import Extractor


def load(
    model: str | PathLike[str],
    *,
    workspace: str | PathLike[str] | None = None,
    device: str = "auto",
    trust_code: bool = False,
    ner: str | PathLike[str] | None = None,
) -> "Extractor":
    """Load a model from its folder, or from a URI such as models:/NAME@ALIAS.

    A URI is looked up in the MLflow of MLFLOW_TRACKING_URI, or else in the workspace's. `ner` is a spaCy pipeline in
    place of the one that the model was trained with.
    """
    from dsre.storage.mlflow.models import fetched, is_uri
    from dsre.storage.workspace import DEFAULT_WORKSPACE, STAMP, Workspace, users_tracking_uri
    from dsre.tasks.serving.extractor import Extractor
    from dsre_model.errors import DsreError

    if not is_uri(fspath(model)):
        return Extractor(Path(model).expanduser(), device, trust_code, ner)
    root = Path(workspace or DEFAULT_WORKSPACE).expanduser().resolve()
    if not users_tracking_uri() and not (root / STAMP).is_file():
        raise DsreError(f"{root} is not a workspace.\nGive the one that has {model}, or set MLFLOW_TRACKING_URI.")
    with fetched(fspath(model), Workspace(root)) as folder:
        return Extractor(folder, device, trust_code, ner)
