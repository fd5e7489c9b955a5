"""Estimate how long an extraction with `dsre-doc` will take, before it starts."""

from collections.abc import Iterable
from pathlib import Path

from dsre.storage.workspace import read_json
from dsre.tasks.config.schema import LEARN, Reading
from dsre.tasks.data.boundaries import text_size
from dsre_model.description import TRANSFORMER
from dsre_model.progress import duration

# Bytes of text a second on one core with bfloat16. They are rough, and lower than the rates in docs/speed.md.
_ENCODER_RATE, _TAGGER_RATE, _PIPELINE_RATE = 25_000, 35_000, 55_000
_MEASURED_SIZE = 6 * 384**2  # the default encoder's layers times its width squared, which its cost follows
_LONG = 2 * 3600  # seconds


def time_note(files: Iterable[Path], model: Path, reading: Reading, cores: int) -> str:
    """Say how long reading these files will take on so many cores, and name a faster model if that is hours."""
    config, size = read_json(model / TRANSFORMER / "config.json"), sum(map(text_size, files))
    layers = config.get("num_hidden_layers", config.get("n_layers", 6))
    width = config.get("hidden_size", config.get("dim", 384))
    rates = [
        _ENCODER_RATE * _MEASURED_SIZE / (layers * width**2),
        *(_TAGGER_RATE if name == LEARN else _PIPELINE_RATE for name in reading.ner),
    ]
    seconds = size * sum(1 / rate for rate in rates) / cores
    note = (
        f"Reading {size / 1e6:,.1f} MB of text takes about {duration(seconds)} on {cores} cores, less what is cached."
    )
    return note + (" `--model dsre` is far faster, and finds only facts within a sentence." if seconds > _LONG else "")
