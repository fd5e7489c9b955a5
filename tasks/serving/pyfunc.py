"""MLflow loads a logged model through this module."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dsre.storage.mlflow.models import OUTPUTS, as_served_error
from dsre.tasks.serving.extractor import Extractor
from dsre_model.errors import DsreError

MOST_ROWS, MOST_CHARACTERS = 100_000, 20_000_000  # in one request


class ServedModel:
    """This answers the requests to a model that MLflow loads or serves."""

    def __init__(self, folder: Path) -> None:
        self.extractor, self.lock = Extractor(folder), threading.Lock()  # the server calls from many threads

    def predict(self, model_input: Any, params: Mapping[str, float] | None = None) -> Any:
        """Turn pandas rows of `text`, `head` and `tail` into a row for each pair and relation."""
        with as_served_error():
            if len(model_input) > MOST_ROWS or model_input["text"].str.len().sum() > MOST_CHARACTERS:
                raise DsreError(
                    f"A request may have {MOST_ROWS:,} rows and {MOST_CHARACTERS:,} characters of text at most.\n"
                    "Send several, keeping each pair's rows together."
                )
            rows = model_input.astype(object).where(model_input.notna(), None).to_dict("records")
            with self.lock:
                facts = self.extractor.score_rows(rows, 0, (params or {}).get("min_confidence", 0))
            return facts.select(list(OUTPUTS)).to_pandas()


def _load_pyfunc(path: str) -> ServedModel:
    return ServedModel(Path(path))
