"""Expand [train] to the trainings that it asks for: each variant, with each seed and fold."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from dsre.tasks.config.idle_settings import OF_TRANSFORMER, is_read, no_effect
from dsre.tasks.config.loading import explain
from dsre.tasks.config.schema import folder_or_name, hyphenated, one_of
from dsre.tasks.config.train_section import ALL_PRESETS, FIELDS, TrainSettings, listed, standard_spelling
from dsre_model.errors import DsreError
from dsre_model.parts import own_files, with_files
from dsre_model.settings import DocumentSettings, Settings, require

DEFAULT_MODELS = ("rank-ave", "rank-att", "rank-cost", "pcnn-att", "dsre")
DOCUMENT_MODEL = "dsre-doc"  # a default too, where there is a corpus

_MOST_TRAININGS = 10_000
_validators = {kind: TypeAdapter[Any](kind).validate_python for kind in FIELDS}
_integer = TypeAdapter(int).validate_python


@dataclass(frozen=True)
class Training:
    """A training is one variant of a model, with one seed and one fold."""

    variant: str
    settings: Settings
    word_size: int | None = None  # in place of [preprocess]'s
    fold: tuple[int, int] | None = None  # the part of train that validates, from 1, and how many parts there are

    @property
    def vocabulary(self) -> tuple[int | None, str | None]:
        """Return what decides its vocabulary. Trainings that agree in this share their bags."""
        return (None, self.settings.pretrained) if self.settings.pretrained else (self.word_size, None)


def choose_trainings(
    train: TrainSettings | Mapping[str, Any],
    folder: Path = Path(),
    variants: Mapping[str, Mapping[str, Any]] | None = None,
    has_corpus: bool = False,
    **options: Any,
) -> dict[str, Training]:
    """Return the trainings that [train] asks for, by label.

    Settings come from the preset, then [train], then [train.NAME], then the options that are not None. `variants`
    replaces the config's own models and tables. The files of a user's own parts are found from `folder`.
    """
    try:
        given = {name: value for name, value in options.items() if value is not None}
        return _trainings(TrainSettings.model_validate(train), folder, variants, given, has_corpus)
    except ValidationError as error:
        raise DsreError(f"In the training settings, {explain(error)}") from error
    except ValueError as error:
        raise DsreError(f"In the training settings, {error}.") from error


def _trainings(
    train: TrainSettings,
    folder: Path,
    variants: Mapping[str, Mapping[str, Any]] | None,
    options: dict[str, Any],
    has_corpus: bool,
) -> dict[str, Training]:
    tables = variants or {name: {"preset": table.preset, **table.overrides} for name, table in train.tables.items()}
    is_narrowed = bool(variants) or "models" in options
    # The slowest goes first, so that the others train beside it. It has no folds to cross-validate on.
    defaults = [DOCUMENT_MODEL] * (has_corpus and train.cross_validation == 1) + list(DEFAULT_MODELS)
    names = list(variants) if variants else _model_names(options.pop("models", train.models), tables, defaults)
    common = train.overrides | ({} if train.seeds is None else {"seed": train.seeds})
    require(not {"seed", "seeds"} <= options.keys(), "give `seed` or `seeds`, not both")
    if "seeds" in options:
        options["seed"] = listed(options.pop("seeds"))
    parts = train.cross_validation
    folds = [(number, parts) for number in range(1, parts + 1)] if parts > 1 else [None]

    trainings: dict[str, Training] = {}
    for name in names:
        table = dict(tables.get(name, {}))
        preset = ALL_PRESETS[table.pop("preset", name)]
        chosen = {key: value for key, value in common.items() if _takes(preset, key)} | table | options
        grid = dict(_grid(name, preset, chosen, folds, folder, len(names)))
        for key in table:
            if not any(is_read(key, each.settings) for each in grid.values()):
                raise no_effect(key, [name], is_taken=True)
        trainings |= grid
    _refuse_unused(train, trainings, names, is_narrowed)
    return trainings


def _model_names(asked: Any, tables: Mapping[str, object], defaults: list[str]) -> list[str]:
    """Return the models that were asked for, or else the config's variants, or else the default models."""
    variants = [name for name in tables if name not in ALL_PRESETS]
    names = listed((variants or defaults) if asked is None else asked)
    require(bool(names), f"`models` is empty. Choose from {', '.join(ALL_PRESETS)}")
    return list(dict.fromkeys(one_of(hyphenated(name), [*ALL_PRESETS, *variants], "model") for name in names))


def unused_settings(train: TrainSettings, trainings: Mapping[str, Training]) -> list[str]:
    """Return the settings of [train] that reach none of the trainings."""
    return [
        key
        for key in train.overrides
        if not any(_takes(each.settings, key) and is_read(key, each.settings) for each in trainings.values())
    ]


def _refuse_unused(
    train: TrainSettings, trainings: Mapping[str, Training], names: list[str], is_narrowed: bool
) -> None:
    """Raise an error for an unused setting of [train] that was surely meant for this run.

    Any other may be meant for the config's other models, and the plan only notes it. `is_narrowed` tells whether this
    run chose its models itself.
    """
    has_encoder = any("encoder" in table.overrides for table in train.tables.values())
    for key in unused_settings(train, trainings):
        value = train.overrides[key]
        is_taken = any(_takes(each.settings, key) for each in trainings.values())
        is_sweep = isinstance(value, list) and len(value) > 1
        lacks_transformer = key in OF_TRANSFORMER and not has_encoder
        looks_taken = not is_narrowed and (is_taken or key == "learning_rate")
        if is_sweep or lacks_transformer or looks_taken:
            raise no_effect(key, names, is_taken)


def _takes(settings: Settings, key: str) -> bool:
    """Tell whether a setting of [train] reaches this kind of model."""
    if isinstance(settings, DocumentSettings):  # the others' epochs and rates are on another scale
        return key in ("seed", "device")
    return key in (FIELDS[type(settings)] if settings.parts else ("epochs", "seed"))


def _grid(
    name: str,
    preset: Settings,
    chosen: dict[str, Any],
    folds: Sequence[tuple[int, int] | None],
    folder: Path,
    models: int,
) -> Iterator[tuple[str, Training]]:
    """Yield a model's training for each fold and each combination of its listed values, under its label."""
    grid = {key: value for key, value in chosen.items() if isinstance(value, list)}
    count = math.prod(map(len, grid.values())) * len(folds) * models
    require(count > 0, "a list of values is empty. Give one at least")
    require(count <= _MOST_TRAININGS, f"the lists of values ask for over {_MOST_TRAININGS:,} trainings")
    for *values, fold in product(*grid.values(), folds):
        point = dict(zip(grid, values, strict=True))
        varied = {key: f"{key}={value}" for key, value in point.items() if len(grid[key]) > 1}
        repeat = [varied.pop("seed", ""), f"fold={fold[0]}" if fold else ""]
        variant, settings = " ".join([name, *varied.values()]), asdict(preset) | chosen | point
        word_size = _integer(settings.pop("word_size")) if "word_size" in settings else None
        checked = _checked(type(preset), settings, folder)
        yield " ".join([variant, *filter(None, repeat)]), Training(variant, checked, word_size, fold)


def _checked(kind: type[Settings], values: dict[str, Any], folder: Path) -> Settings:
    """Build a model's settings, with the paths of its transformer and own parts resolved from `folder`."""
    settings = _validators[kind]({name: standard_spelling(name, value) for name, value in values.items()})
    if "transformer" not in values:
        return settings
    settings = replace(settings, transformer=folder_or_name(settings.transformer, folder))
    files = {part: folder / path.expanduser() for part, path in own_files(settings).items()}
    for path in files.values():
        require(path.is_file(), f"{path} does not exist. Paths start from the folder of the config")
    return with_files(settings, files)
