"""Load dsre.toml, with errors that name the setting and the remedy."""

import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from dsre.storage.datasets import files_in
from dsre.storage.workspace import DEFAULT_DECISIONS
from dsre.tasks.config.schema import Config, DecisionSettings
from dsre.tasks.config.train_section import TrainSettings
from dsre_model.errors import DsreError

Config.model_rebuild(_types_namespace={"TrainSettings": TrainSettings})

DEFAULT_CONFIG = "dsre.toml"
_OF_TRAINING = ("corpus", "train", "val", "test", "dataset", "relations", "vectors")


def load_config(path: Path, corpus: Sequence[str] | None = None) -> Config:
    """Read and check a config.

    Extraction passes `corpus`. Those files, or [extract]'s if it is empty, then replace the training text under [data].
    """
    with _explained(path):
        table = _table(path)
        if corpus is not None:
            table = _with_corpus(table, corpus)
        return Config.model_validate(table, context=path.absolute().parent)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        culprit = Path(error.filename or path)  # it may be an input that the config names
        remedy = f"Give the path of a {DEFAULT_CONFIG}" if culprit == path else "Check it and its folder"
        raise DsreError(f"{culprit} cannot be read: {error.strerror}.\n{remedy}.") from error
    except UnicodeError as error:
        raise DsreError(f"{path} is not UTF-8 text.\nSave it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        remedy = 'Write settings as name = "value", with plain spaces and quotes, and with / in paths.'
        raise DsreError(f"{path} is not valid TOML: {error}.\n{remedy}") from error
    except RecursionError as error:
        raise DsreError(f"{path} is nested too deeply.\nGive the path of a {DEFAULT_CONFIG}.") from error
    except ValidationError as error:
        raise DsreError(f"{path}: {explain(error)}") from error


def load_without_inputs(path: Path) -> DecisionSettings:
    """Read what [data] says of the verdicts alone, so that a review needs none of the other files."""
    with _explained(path):
        data = _lowered(_lowered(_table(path)).get("data"))
        kept = {name: data[name] for name in ("decisions", "encoding") if name in data}
        return DecisionSettings.model_validate(kept, context=path.absolute().parent)


def named_inputs(path: Path) -> list[Path]:
    """Return the files, folders and globs that a valid config names, whether or not they exist."""
    sections = _lowered(_table(path))
    data, extract = _lowered(sections.get("data")), _lowered(sections.get("extract"))
    values = [
        *(data.get(name) for name in (*_OF_TRAINING, "kb", "entities", "decisions") if name != "dataset"),
        *(extract.get(name) for name in ("corpus", "rejected", "gold")),
    ]
    entries = [entry for value in values for entry in (value if isinstance(value, list) else [value])]
    inputs = [path.absolute().parent / Path(entry.strip()).expanduser() for entry in entries if isinstance(entry, str)]
    if (dataset := path.absolute().parent / Path(str(data.get("dataset")).strip()).expanduser()).is_dir():
        with suppress(DsreError):  # a run that needs its files says what is wrong
            inputs += files_in(dataset).values()
    return [*inputs, path.absolute().parent / DEFAULT_DECISIONS]


def _table(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text(encoding="utf-8-sig"))


def _lowered(section: object) -> dict[str, Any]:
    return {key.lower(): value for key, value in section.items()} if isinstance(section, dict) else {}


def _with_corpus(table: dict[str, Any], corpus: Sequence[str]) -> dict[str, Any]:
    """Return the config's table with the corpus to extract from in place of the training data."""
    sections = _lowered(table)
    if not (chosen := list(corpus) or _lowered(sections.get("extract")).get("corpus")):
        return table
    data = {key: value for key, value in _lowered(sections.get("data")).items() if key not in _OF_TRAINING}
    return sections | {"data": data | {"corpus": chosen}, "ingest": {}}


def explain(error: ValidationError) -> str:
    """Describe the first three problems that pydantic found, each on a line that names its setting."""
    lines = []
    for problem in error.errors()[:3]:
        setting = ".".join(str(part) for part in problem["loc"] if part != "tables")  # as [train.NAME] is typed
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "missing":
            message = "this section is missing. Add it"
        elif problem["type"] != "value_error":
            message += f", not {problem['input']!r}"
        lines.append(f"{setting}: {message}." if setting else f"{message}.")
    return "\n".join(lines)
