"""What MLflow loads for a logged model."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dsre.storage.registry import OUTPUTS
from dsre.tasks.serving.extractor import Extractor


class ServedModel:
    def __init__(self, folder: Path) -> None:
        self.extractor, self.turn = Extractor(folder), threading.Lock()  # the server calls from many threads

    def predict(self, model_input: Any, params: Mapping[str, float] | None = None) -> Any:
        """From pandas rows of `text`, `head` and `tail` to a row for each pair and relation."""
        rows = model_input.astype(object).where(model_input.notna(), None).to_dict("records")
        with self.turn:
            return (
                self.extractor.score_rows(rows, 0, (params or {}).get("min_confidence", 0))
                .select(list(OUTPUTS))
                .to_pandas()
            )


def _load_pyfunc(path: str) -> ServedModel:
    return ServedModel(Path(path))
