"""Save and load the text settings that a model was trained with, which its folder keeps."""

from dataclasses import asdict
from pathlib import Path

from dsre.storage.workspace import read_json, write_json
from dsre.tasks.config.schema import Reading
from dsre_model.errors import model_file

READING = "reading.json"


def save_reading(reading: Reading, model: Path) -> None:
    write_json(model / READING, asdict(reading))


def load_reading(model: Path) -> Reading:
    with model_file(model / READING) as path:
        return Reading(**read_json(path))
