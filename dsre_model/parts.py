"""Load encoders, selectors and losses from the user's own files, which the settings name as "file.py:Class"."""

import shutil
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from dsre_model.errors import DsreError
from dsre_model.settings import Settings

AnySettings = TypeVar("AnySettings", bound=Settings)


def own_files(settings: Settings) -> dict[str, Path]:
    """Return the file of each part that is not built in."""
    return {kind: Path(reference.rpartition(":")[0]) for kind, reference in settings.parts.items() if ":" in reference}


def with_files(settings: AnySettings, files: Mapping[str, Path]) -> AnySettings:
    """Return settings that take the same classes from these files."""
    moved: dict[str, Any] = {kind: f"{path}:{settings.parts[kind].rpartition(':')[2]}" for kind, path in files.items()}
    return replace(settings, **moved)


def copy_files(settings: AnySettings, folder: Path) -> AnySettings:
    """Copy the user's parts into a folder, and return settings that name the copies relative to it."""
    for kind, path in own_files(settings).items():
        if not (copy := folder / f"{kind}.py").exists() or not copy.samefile(path):
            shutil.copyfile(path, copy)
    return with_files(settings, {kind: Path(f"{kind}.py") for kind in own_files(settings)})


def find_part(reference: str, built_in: Mapping[str, Any]) -> Any:
    """Return the class that a built-in name or a "file.py:Class" refers to."""
    if reference in built_in:
        return built_in[reference]
    path, _, name = reference.rpartition(":")
    # Not through import, whose caches can miss an edit.
    module = sys.modules[path] = ModuleType(path)
    module.__file__ = path
    exec(compile(Path(path).read_bytes(), path, "exec"), vars(module))
    if not hasattr(module, name):
        raise DsreError(f"{path} defines no {name}.\nCorrect the name after the colon.")
    return getattr(module, name)
