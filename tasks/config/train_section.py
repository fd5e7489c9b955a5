"""This is the [train] section of dsre.toml. Its fields come from the models' settings dataclasses."""

import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import partial
from typing import Annotated, Any, Self, get_type_hints

from pydantic import BeforeValidator, Field, PlainValidator, PrivateAttr, WrapValidator, create_model, model_validator

from dsre.tasks.config.schema import Count, Section, hyphenated, known_keys, one_of
from dsre_model.baselines.settings import BASELINE_PRESETS, BaselineSettings
from dsre_model.description import KINDS
from dsre_model.settings import (
    DOCUMENT_PRESETS,
    FUSION_PRESETS,
    PAPER_PRESETS,
    PARTS,
    DocumentSettings,
    FusionSettings,
    NetworkSettings,
    PaperSettings,
    Settings,
    require,
)

ALL_PRESETS: dict[str, Settings] = {**DOCUMENT_PRESETS, **FUSION_PRESETS, **PAPER_PRESETS, **BASELINE_PRESETS}

_CHOICES = (*PARTS, "extraction", "activation", "device")


def listed(value: Any) -> list[Any]:
    """Return a list, given a list, a single value, or text with commas."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return list(value) if isinstance(value, list | tuple) else [value]


def standard_spelling(name: str, value: Any) -> Any:
    """Return a choice such as "PCNN" as the models spell it. Any other value, or "file.py:Class", is unchanged."""
    return hyphenated(value) if name in _CHOICES and ":" not in str(value) else value


class Overrides(Section):
    """These settings override a preset's. Each is one value, or a list of values to try."""

    _order: list[str] = PrivateAttr(default=[])

    @property
    def overrides(self) -> dict[str, Any]:
        """Return the model settings that the table gives, in its own order, which the trainings' labels follow."""
        return {name: getattr(self, name) for name in self._order}

    @model_validator(mode="wrap")
    @classmethod
    def _remember_order(cls, table: Any, validate: Callable[[Any], Self]) -> Self:
        section = validate(table)
        if isinstance(table, dict):
            names = (key.lower().replace("-", "_") for key, value in table.items() if not isinstance(value, dict))
            section._order = [name for name in names if name in _MODEL_SETTINGS]
        return section


def _check_each(name: str, given: Any, validate: Callable[[Any], Any]) -> Any:
    """Check a value or a list of values, and return it as typed, so that a label says na_weight=1 and not 1.0."""
    for value in given if isinstance(given, list) else [given]:
        validate(standard_spelling(name, value))
    return given


def _fields_of(kind: type[Settings]) -> dict[str, Any]:
    """Return an optional pydantic field for each setting of a kind of model."""
    hints = get_type_hints(kind)
    types = {field.name: hints[field.name] for field in fields(kind)}
    if issubclass(kind, NetworkSettings):
        types["word_size"] = Count  # overrides [preprocess]'s
    return {name: (Annotated[hint, WrapValidator(partial(_check_each, name))], None) for name, hint in types.items()}


FIELDS = {kind: _fields_of(kind) for kind in KINDS.values()}
_MODEL_SETTINGS = {name for kind in FIELDS.values() for name in kind}


class ModelTable(Overrides):
    """A [train.NAME] table changes a preset, or defines a variant of one."""

    preset: str


# Each has a name in this module, because pickle finds a class by its name.
_PaperTable = create_model("_PaperTable", __base__=ModelTable, **FIELDS[PaperSettings])
_FusionTable = create_model("_FusionTable", __base__=ModelTable, **FIELDS[FusionSettings])
_BaselineTable = create_model("_BaselineTable", __base__=ModelTable, **FIELDS[BaselineSettings])
_DocumentTable = create_model("_DocumentTable", __base__=ModelTable, **FIELDS[DocumentSettings])
_TABLES = {
    DocumentSettings: _DocumentTable,
    PaperSettings: _PaperTable,
    FusionSettings: _FusionTable,
    BaselineSettings: _BaselineTable,
}
_Common: Any = create_model("_Common", __base__=Overrides, **FIELDS[PaperSettings] | FIELDS[FusionSettings])


def _model_table(table: dict[str, Any]) -> ModelTable:
    return _TABLES[type(ALL_PRESETS[table["preset"]])].model_validate(table)


class TrainSettings(_Common):
    """[train] says which models to train, and holds the settings that they share and each one's own table."""

    models: Annotated[list[str], BeforeValidator(listed)] | None = None
    seeds: Annotated[list[int], BeforeValidator(listed)] | None = None
    cross_validation: Annotated[Count, Field(le=100)] = 1
    tables: dict[str, Annotated[ModelTable, PlainValidator(_model_table)]] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _only_known(cls, values: Any) -> Any:
        """Set the [train.NAME] tables apart, since a variant may have a setting's name, such as "transformer"."""
        if not isinstance(values, dict):
            return values
        plain = {key: value for key, value in values.items() if not isinstance(value, dict)}
        tables = dict(_with_preset(key, value) for key, value in values.items() if isinstance(value, dict))
        return known_keys(plain, [name for name in cls.model_fields if name != "tables"]) | {"tables": tables}

    @model_validator(mode="after")
    def _one_way_to_seed(self) -> Self:
        require(self.seed is None or self.seeds is None, "give `seed` or `seeds`, not both")
        return self


def _with_preset(key: str, table: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the model that a [train.KEY] table is for, and the table with its `preset` filled in."""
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
    return name, {setting: value for setting, value in table.items() if setting.lower() != "preset"} | {
        "preset": preset
    }
