"""Work out which settings a model never reads, so that none is given in vain."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from dsre.tasks.config.schema import Config
from dsre_model.parts import own_files
from dsre_model.settings import DocumentSettings, Settings

if TYPE_CHECKING:
    from dsre.tasks.config.trainings import Training

OF_TRANSFORMER = ("transformer", "transformer_rate", "bfloat16")  # of the presets, only dsre-doc reads these
# Each setting, with the part that reads it and the built-in choices that do. A user's own part may read any.
_READERS = {
    **dict.fromkeys(OF_TRANSFORMER, ("encoder", ("transformer",))),
    **dict.fromkeys(["filters", "window", "position_size", "word_size"], ("encoder", ("pcnn", "cnn"))),
    **dict.fromkeys(["na_weight", "tie_weight", "hinge"], ("loss", ("ranking",))),
    "activation": ("loss", ("softmax",)),
    "learning_rate": ("learner", ("mintz", "miml")),
    "folds": ("learner", ("miml",)),
}


def is_read(name: str, settings: Settings) -> bool:
    """Tell whether a setting that this kind of model has can change it, given its parts."""
    if name not in _READERS or own_files(settings) or isinstance(settings, DocumentSettings):
        return True
    part, choices = _READERS[name]
    return getattr(settings, part, choices[0]) in choices


def settings_in_use(training: "Training") -> dict[str, object]:
    """Return the settings that apply to a training, as MLflow and the report show them."""
    own = {name: value for name, value in asdict(training.settings).items() if is_read(name, training.settings)}
    extra = {"fold": training.fold and training.fold[0], "preprocess.word_size": training.word_size}
    return own | {name: value for name, value in extra.items() if value}


def section_in_use(config: Config, section: str) -> dict[str, object]:
    """Return the settings of a section that apply to the config's data, each named as SECTION.NAME."""
    data, values = config.data, getattr(config, section)
    idle = {"corpus", "dataset_url"}  # one may be thousands of files, and the other may hold a password
    idle |= {"word_size", "min_count", "word2vec_epochs"} if data.vectors else {"max_vocabulary"}
    idle |= set() if config.align.ner else {"ner_types"}
    idle |= {"types"} - values.model_fields_set  # its default is for Freebase alone
    if section == "ingest" and (data.val or config.ingest.protocol == "paper"):
        idle.add("val_share")
    return {f"{section}.{name}": value for name, value in values if name not in idle and value not in (None, [], {})}


def no_effect(name: str, models: Sequence[str], is_taken: bool) -> ValueError:
    """Explain why a setting changes none of the models. `is_taken` tells whether any of them has it."""
    remedy = "Remove it, or add a model that has it"
    if is_taken:
        part, choices = _READERS[name]
        remedy = f"Remove it, or set {part} = " + " or ".join(f'"{each}"' for each in choices)
    elif name == "learning_rate":
        remedy += ". The rate of dsre and dsre-text is `adamw_rate`"
    return ValueError(f"`{name}` has no effect on {', '.join(models)}.\n{remedy}")
