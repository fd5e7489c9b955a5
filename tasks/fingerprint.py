"""What a stage's output depends on: its arguments, with files by content, and its code."""

import ast
import json
import sys
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from functools import cache
from hashlib import sha256
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic import BaseModel

import dsre.storage
import dsre.tasks
import dsre_model
from dsre.storage.workspace import file_digest, folder_digests

_PACKAGES = {package.__name__: Path(package.__path__[0]) for package in (dsre.storage, dsre.tasks, dsre_model)}
# These only produce values, which a stage gets as arguments. Editing one preset must not retrain the others.
_ONLY_VALUES = {"dsre.tasks.settings", "dsre_model.settings", "dsre_model.baselines.settings"}

_sources: dict[str, bytes] = {}


def key_of(description: object) -> str:
    return sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:16]


def describe_argument(value: object) -> Any:
    """JSON that changes whenever the argument does. A file's name counts, since it picks the reader."""
    if isinstance(value, Path):
        return (
            {"sha256": folder_digests(value)} if value.is_dir() else {"name": value.name, "sha256": file_digest(value)}
        )
    if isinstance(value, BaseModel):
        return {name: str(item) for name, item in value}
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if isinstance(value, Mapping):
        return {key: describe_argument(item) for key, item in value.items()}
    return value


def describe_code(module: str) -> dict[str, dict[str, str]]:
    """The digests of the module and of all that it imports of ours, and the versions of the libraries they import."""
    digests, libraries = {}, {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name in digests or name in _ONLY_VALUES:
            continue
        if (source := _source(name)) is not None:
            digests[name] = sha256(source).hexdigest()
            waiting += _imports(source)
        elif version := _library_version(name.partition(".")[0]):
            libraries[name.partition(".")[0]] = version
    return {"modules": dict(sorted(digests.items())), "libraries": dict(sorted(libraries.items()))}


def _source(module: str) -> bytes | None:
    # Once a module is imported, editing its file no longer changes the code that this process runs.
    if (module not in _sources or module not in sys.modules) and (path := _path(module)):
        _sources[module] = path.read_bytes()
    return _sources.get(module)


@cache
def _path(module: str) -> Path | None:
    for package, folder in _PACKAGES.items():
        path = folder.joinpath(*module.removeprefix(package).split(".")).with_suffix(".py")
        if module.startswith(f"{package}.") and path.is_file():
            return path
    return None


@cache
def _imports(source: bytes) -> list[str]:
    """Every name that may be an imported module, inside functions too."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
    return names


@cache
def _library_version(name: str) -> str | None:
    if name in sys.stdlib_module_names or name.startswith("dsre"):
        return None
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
