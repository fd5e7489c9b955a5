"""Which training settings a model never reads, so that none is given in vain."""

from collections.abc import Sequence

from dsre_model.description import Settings
from dsre_model.settings import PARTS

OF_TRANSFORMER = ("transformer", "transformer_rate", "bfloat16")  # no preset reads these
# Each setting, with the part that reads it and the built-in choices that do. A user's own part may read any.
_READERS = {
    **dict.fromkeys(OF_TRANSFORMER, ("encoder", ("transformer",))),
    **dict.fromkeys(["filters", "window", "position_size", "word_size"], ("encoder", ("pcnn", "cnn"))),
    **dict.fromkeys(["na_weight", "tie_weight", "hinge"], ("loss", ("ranking",))),
    "activation": ("loss", ("softmax",)),
}


def is_read(name: str, settings: Settings) -> bool:
    """Tell whether a setting that this kind of model has can change it, given its parts."""
    if name not in _READERS:
        return True
    part, choices = _READERS[name]
    return getattr(settings, part) in choices or any(":" in getattr(settings, each) for each in PARTS)


def no_effect(name: str, models: Sequence[str], is_taken: bool) -> ValueError:
    """Explain why a setting changes none of the models. `is_taken` tells whether any of them has it."""
    remedy = "Remove it, or add a model that has it"
    if is_taken:
        part, choices = _READERS[name]
        remedy = f"Remove it, or set {part} = " + " or ".join(f'"{each}"' for each in choices)
    elif name == "learning_rate":
        remedy += ". The rate of dsre and dsre-text is `adamw_rate`"
    return ValueError(f"`{name}` has no effect on {', '.join(models)}.\n{remedy}")
