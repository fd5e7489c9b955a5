"""Outputs that no run needs. Only files that a stage wrote, and that nobody has changed, are ever removed."""

import os
import re
import shutil
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from dsre.storage.journal import journals
from dsre.storage.workspace import DEFAULT_WORKSPACE, MANIFEST, Workspace, intact_manifest
from dsre_model.errors import DsreError

_OURS = re.compile(r"([0-9a-f]{16})(\.partial|\.checkpoint|\.checkpoint\.partial)?")


@dataclass(frozen=True)
class Unneeded:
    path: Path
    size: int


def clean(
    workspace: str | os.PathLike[str] = DEFAULT_WORKSPACE, *, models: bool = False, remove: bool = False
) -> list[Unneeded]:
    """Return the outputs that no run needs. Trained models may be in use elsewhere, and count only with `models`."""
    opened = Workspace.existing(workspace)
    with opened.lock("workspace"):  # so that no run starts
        needed = _needed(opened)
        found = [each for path in sorted(opened.root.glob("outputs/*/*")) if (each := _unneeded(path, needed, models))]
        for output in found if remove else ():
            if output.path.is_dir():
                # Under that name, what an interruption leaves is still known as ours.
                partial = output.path.with_suffix(".partial")
                if partial != output.path:
                    shutil.rmtree(partial, ignore_errors=True)
                shutil.rmtree(output.path.rename(partial))
            else:
                output.path.unlink(missing_ok=True)
    return found


def _needed(workspace: Workspace) -> set[str]:
    """Return the outputs of the last finished run of each command and config, and of any unfinished ones since."""
    used: dict[tuple[str, str], set[str]] = defaultdict(set)
    for journal in journals(workspace):
        if journal.is_running():
            raise DsreError(f"A run is using {workspace.root}.\nClean it when that has ended.")
        noted = journal.read()
        kind = (str(noted.get("command")), str(noted.get("config")))
        outputs = {output for outputs in noted.get("outputs", []) for output in outputs}
        used[kind] = outputs if "finished" in noted else used[kind] | outputs
    return set().union(*used.values())


def _unneeded(path: Path, needed: set[str], models: bool) -> Unneeded | None:
    if not (match := _OURS.fullmatch(path.name)) or path.is_symlink() or path.parent.is_symlink():
        return None
    key, leftover = match.groups()
    if f"{path.parent.name}/{key}" in needed and not path.name.endswith(".partial"):
        return None
    files = [file for file in path.rglob("*") if not file.is_dir() or file.is_symlink()] if path.is_dir() else [path]
    if not leftover:
        manifest = intact_manifest(path) if models or path.parent.name != "train" else None
        if not manifest or {file.relative_to(path).as_posix() for file in files} != {MANIFEST, *manifest["files"]}:
            return None
    return Unneeded(path, sum(file.lstat().st_size for file in files))
