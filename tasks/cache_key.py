"""Describe all that a stage's output depends on, and nothing else: its arguments, its code and its libraries."""

import ast
import gc
import json
import sys
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, is_dataclass
from functools import cache
from hashlib import sha256
from importlib import metadata
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from pydantic import BaseModel

import dsre.storage
import dsre.tasks
import dsre_model
from dsre.storage.workspace import file_digest, folder_digests

_PACKAGES = {package.__name__: Path(package.__path__[0]) for package in (dsre.storage, dsre.tasks, dsre_model)}
_LEFT_OUT = {
    # These only produce values, which a stage gets as arguments. Editing one preset must not retrain the others.
    *("dsre.tasks.config.schema", "dsre_model.settings", "dsre_model.baselines.settings"),
    # These run a stage, or say how it goes, and put nothing into its output.
    *("dsre.tasks.stage", "dsre_model.errors", "dsre_model.progress", "filelock", "platformdirs"),
}
# They count only where a transformer is used, so that installing them retrains nothing.
_OF_TRANSFORMERS = ("huggingface_hub", "tokenizers", "transformers")
_TOKENIZER_FILE = "tokenizer_config.json"  # every transformer's folder has it
_DISTRIBUTIONS = {"dateutil": "python-dateutil"}  # of the libraries whose name differs from their module's

_sources: dict[str, bytes] = {}


def key_of(description: object) -> str:
    return sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:16]


def describe_argument(value: object) -> Any:
    """Return JSON that changes whenever the argument does. A file's name counts, since it picks the reader."""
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


def holds_transformer(described: object) -> bool:
    """Tell from `describe_argument` whether the arguments include a transformer, or a model that has one."""
    return isinstance(described, dict) and any(
        Path(name).name == _TOKENIZER_FILE or holds_transformer(item) for name, item in described.items()
    )


def describe_code(module: str, uses_transformer: bool = False) -> dict[str, dict[str, str]]:
    """Return the digests of the module and of all that it runs of ours, and the versions of the libraries they use."""
    digests, libraries, seen = {}, set(_OF_TRANSFORMERS if uses_transformer else ()), set()
    waiting = [(module, True)]  # each with whether its functions may be called
    while waiting:
        name, is_used = entry = waiting.pop()
        if entry in seen or name in _LEFT_OUT:
            continue
        seen.add(entry)
        package = name.rpartition(".")[0]
        if path := _path(name):
            parsed = _parse(_source(name, path), name if path.stem == "__init__" else package)
            digests[name] = parsed.digest
            digests |= {f"{package}/{file.name}": file_digest(file) for file in _data_files(path, parsed)}
            waiting += [(each, True) for each, is_at_top in parsed.imports if is_used or is_at_top]
            waiting.append((package, False))  # importing a module runs the top of its package's __init__.py
        elif (library := name.partition(".")[0]) not in _LEFT_OUT and library not in _OF_TRANSFORMERS:
            libraries.add(library)
    versions = {name: version for name in sorted(libraries) if (version := _version(name))}
    return {"modules": dict(sorted(digests.items())), "libraries": versions}


@dataclass(frozen=True)
class _Parsed:
    digest: str  # of its code, without comments, docstrings or layout
    imports: list[tuple[str, bool]]  # every name that may be an imported module, and whether it is outside a function
    strings: set[str]


@cache
def _parse(source: bytes, package: str) -> _Parsed:
    tree, imports, strings = _syntax_tree(source), [], set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            strings.add(node.value)
        elif isinstance(node, ast.Import):
            imports += [(alias.name, not node.col_offset) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            imports += [
                (name, not node.col_offset) for name in (origin, *(f"{origin}.{each.name}" for each in node.names))
            ]
        elif isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING":
            node.body = [ast.Pass()]
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node, False):
            node.body = node.body[1:]
    return _Parsed(sha256(ast.unparse(tree).encode()).hexdigest(), imports, strings)


def _syntax_tree(source: bytes) -> ast.Module:
    """Parse with the collector paused. In Python 3.11 it can let another thread parse meanwhile, which crashes."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return ast.parse(source)
    finally:
        if was_enabled:
            gc.enable()


def _data_files(module: Path, parsed: _Parsed) -> Iterator[Path]:
    """Yield the files beside the module that it names, such as a template."""
    return (file for file in _files_beside(module.parent) if file.name in parsed.strings)


@cache
def _files_beside(folder: Path) -> list[Path]:
    return [file for file in folder.iterdir() if file.suffix != ".py" and file.is_file()]


def _source(module: str, path: Path) -> bytes:
    # Once a module is imported, editing its file no longer changes the code that this process runs.
    if module not in _sources or module not in sys.modules:
        _sources[module] = path.read_bytes()
    return _sources[module]


@cache
def _path(module: str) -> Path | None:
    for package, folder in _PACKAGES.items():
        if f"{module}.".startswith(f"{package}."):
            stem = folder.joinpath(*module.removeprefix(package).split("."))
            return next((path for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()), None)
    return None


@cache
def _version(library: str) -> str | None:
    """Return its release without the build, so that torch for the CPU and for CUDA share their outputs."""
    if not library or library in sys.stdlib_module_names or library.startswith("dsre"):
        return None
    try:
        return metadata.version(_DISTRIBUTIONS.get(library, library)).partition("+")[0]
    except metadata.PackageNotFoundError:
        return None
