"""Save and load the text settings that a model was trained with, which its folder keeps."""

from dataclasses import asdict, replace
from pathlib import Path

from dsre.storage.workspace import read_json, write_json
from dsre.tasks.config.schema import LEARN, Reading, spacy_folder
from dsre_model.errors import DsreError, model_file

READING = "reading.json"
TAGGER = "tagger"  # the subfolder for a learnt tagger


def save_reading(reading: Reading, model: Path) -> None:
    write_json(model / READING, asdict(reading))


def load_reading(model: Path) -> Reading:
    with model_file(model / READING) as path:
        return Reading(**read_json(path))


def pipeline_folder(reading: Reading) -> Path | None:
    """Return the folder of the spaCy pipeline that the text is read with, if there is one."""
    try:
        return spacy_folder(reading.pipeline) if reading.pipeline else None
    except ValueError as error:
        raise DsreError(f"ner: {error}") from error


def with_pipeline(trained: Reading, pipeline: str) -> Reading:
    """Return a model's settings with this pipeline in place of its own. One that had none is refused."""
    if pipeline in trained.ner:
        return trained
    if pipeline == LEARN or not trained.pipeline:
        raise DsreError(
            f"This model was not trained with {'a learnt tagger' if pipeline == LEARN else 'a spaCy pipeline'}, "
            "so its confidences in the new names would be far too high.\n"
            f'Set ner = "{pipeline}" under [align], and train again with `dsre run`. Extraction then uses it unasked.'
        )
    return replace(trained, ner=[pipeline if name == trained.pipeline else name for name in trained.ner])
