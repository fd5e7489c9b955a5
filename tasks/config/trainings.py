"""From [train] to the trainings that it asks for: each variant, with each seed and fold."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from dsre.tasks.config.idle_settings import OF_TRANSFORMER, is_read, no_effect
from dsre.tasks.config.loading import explain
from dsre.tasks.config.schema import Count, hyphenated, known_keys, one_of
from dsre_model.baselines.settings import BASELINE_PRESETS, BaselineSettings
from dsre_model.errors import DsreError
from dsre_model.parts import own_files, with_files
from dsre_model.settings import (
    FUSION_PRESETS,
    PAPER_PRESETS,
    PARTS,
    FusionSettings,
    PaperSettings,
    Settings,
    require,
)

ALL_PRESETS: dict[str, Settings] = {**FUSION_PRESETS, **PAPER_PRESETS, **BASELINE_PRESETS}
DEFAULT_MODELS = ("rank-ave", "rank-att", "rank-cost", "pcnn-att", "dsre")

_KEYS: dict[type, list[str]] = {
    **{kind: [*(field.name for field in fields(kind)), "word_size"] for kind in (PaperSettings, FusionSettings)},
    BaselineSettings: [field.name for field in fields(BaselineSettings)],
}
_NETWORK_KEYS = list(dict.fromkeys(_KEYS[PaperSettings] + _KEYS[FusionSettings]))
_CHOICES = (*PARTS, "extraction", "activation", "device")
_MOST_TRAININGS = 10_000
_validators = {kind: TypeAdapter[Any](kind).validate_python for kind in _KEYS}
_count = TypeAdapter[int](Count).validate_python


@dataclass(frozen=True)
class Training:
    variant: str
    settings: Settings
    word_size: int | None = None  # in place of [preprocess]'s
    fold: tuple[int, int] | None = None  # the part of train that validates, from 1, and how many parts there are

    @property
    def vocabulary(self) -> tuple[int | None, str | None]:
        """Trainings that agree in this share their bags."""
        return (None, self.settings.pretrained) if self.settings.pretrained else (self.word_size, None)


def choose_trainings(
    train: Mapping[str, Any],
    folder: Path = Path(),
    variants: Mapping[str, Mapping[str, Any]] | None = None,
    **options: Any,
) -> dict[str, Training]:
    """By label. Settings come from the preset, then [train], then [train.NAME], then the options that are not None.

    `variants` takes the place of the config's own models and tables. Files of own parts are found from `folder`.
    """
    try:
        given = {name: value for name, value in options.items() if value is not None}
        return _trainings(train, folder, variants, given)
    except ValidationError as error:
        raise DsreError(f"In the training settings, {explain(error)}") from error
    except ValueError as error:
        raise DsreError(f"In the training settings, {error}.") from error


def listed(value: Any) -> list[Any]:
    """From a list, a single value, or text with commas."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return list(value) if isinstance(value, list | tuple) else [value]


def _trainings(
    train: Mapping[str, Any], folder: Path, variants: Mapping[str, Mapping[str, Any]] | None, given: dict[str, Any]
) -> dict[str, Training]:
    plain = {key: value for key, value in train.items() if not isinstance(value, dict)}
    common = known_keys(plain, ["models", "seeds", "cross_validation", *_NETWORK_KEYS])
    own_tables = dict(_table(key, value) for key, value in train.items() if isinstance(value, dict))
    tables = variants or own_tables
    own = [name for name in tables if name not in ALL_PRESETS]
    is_narrowed = bool(variants) or "models" in given
    names = listed(given.pop("models", common.pop("models", own or DEFAULT_MODELS)))
    names = list(variants or dict.fromkeys(one_of(hyphenated(name), [*ALL_PRESETS, *own], "model") for name in names))
    require(bool(names), f"`models` is empty. Choose from {', '.join(ALL_PRESETS)}")
    for source in (common, given):
        require(not {"seed", "seeds"} <= source.keys(), "give `seed` or `seeds`, not both")
        if "seeds" in source:
            source["seed"] = listed(source.pop("seeds"))
    parts = _count(common.pop("cross_validation", 1))
    require(parts <= 100, "cross_validation must be 100 at most")
    folds = [(number, parts) for number in range(1, parts + 1)] if parts > 1 else [None]

    trainings: dict[str, Training] = {}
    for name in names:
        table = dict(tables.get(name, {}))
        preset = ALL_PRESETS[table.pop("preset", name)]
        chosen = {key: value for key, value in common.items() if _takes(preset, key)} | table | given
        made = dict(_grid(name, preset, chosen, folds, folder, len(names)))
        for key in table:
            if not any(is_read(key, each.settings) for each in made.values()):
                raise no_effect(key, [name], is_taken=True)
        trainings |= made
    for key, value in common.items():
        takers = [each.settings for each in trainings.values() if _takes(each.settings, key)]
        if any(is_read(key, each) for each in takers):
            continue
        # A single value may be meant for other models, and is then only noted. These are surely meant for this run.
        is_sweep = isinstance(value, list) and len(value) > 1
        has_no_encoder = key in OF_TRANSFORMER and not any("encoder" in table for table in own_tables.values())
        looks_taken = not is_narrowed and (bool(takers) or key == "learning_rate")
        if is_sweep or has_no_encoder or looks_taken:
            raise no_effect(key, names, bool(takers))
    return trainings


def unused_settings(train: Mapping[str, Any], trainings: Mapping[str, Training]) -> list[str]:
    """Return the settings of [train] that reach none of the trainings."""
    return [
        key
        for typed, value in train.items()
        if not isinstance(value, dict) and (key := hyphenated(typed).replace("-", "_")) in _NETWORK_KEYS
        if not any(_takes(each.settings, key) and is_read(key, each.settings) for each in trainings.values())
    ]


def _takes(settings: Settings, key: str) -> bool:
    """Tell whether a setting of [train] reaches this kind of model."""
    return key in (_KEYS[type(settings)] if settings.parts else ("epochs", "seed"))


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
        word_size = _count(settings.pop("word_size")) if "word_size" in settings else None
        checked = _checked(type(preset), settings, folder)
        yield " ".join([variant, *filter(None, repeat)]), Training(variant, checked, word_size, fold)


def _table(key: str, table: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    name = hyphenated(key)
    preset = next((value for setting, value in table.items() if setting.lower() == "preset"), None)
    if preset is None:
        try:
            preset = one_of(name, ALL_PRESETS, "model")
        except ValueError as error:
            raise ValueError(f'{error}, or make [train.{key}] a variant with preset = "rank-cost"') from None
    else:
        require(name not in ALL_PRESETS, f"{name} is a preset's name. Give the variant another")
        require(bool(re.fullmatch(r"\w[\w.+-]*", name)), f"{key!r} cannot name a variant. Use letters, digits and -")
        preset = one_of(hyphenated(preset), ALL_PRESETS, "preset")
    settings = known_keys(table, ["preset", *_KEYS[type(ALL_PRESETS[preset])]])
    return name, settings | {"preset": preset}


def _checked(kind: type, values: dict[str, Any], folder: Path) -> Settings:
    choices = {key: hyphenated(values[key]) for key in _CHOICES if key in values and ":" not in str(values[key])}
    settings = _validators[kind](values | choices)
    if not settings.parts:
        return settings
    if (local := folder / Path(settings.transformer).expanduser()).is_dir():
        settings = replace(settings, transformer=str(local.absolute()))
    files = {part: folder / path.expanduser() for part, path in own_files(settings).items()}
    for path in files.values():
        require(path.is_file(), f"{path} does not exist. Paths start from the folder of the config")
    return with_files(settings, files)
