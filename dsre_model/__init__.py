"""This package holds the bag-level relation extraction models. Importing it does not import torch."""

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dsre_model.model import Model


def load(folder: str | PathLike[str], device: str = "auto", trust_code: bool = False) -> "Model":
    """Load a saved model, ready to score a table of mentions. `trust_code` lets it run the user's parts in it."""
    from dsre_model.model import Model

    return Model.load(folder, device, trust_code)
