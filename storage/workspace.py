"""The workspace: stage outputs that appear whole or not at all, each with a manifest."""

import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from dsre_model.errors import DsreError, require_scheme
from dsre_model.schema import FORMAT_VERSION, check_format_version

Place = str | os.PathLike[str]

DEFAULT_WORKSPACE = "dsre-workspace"
DEFAULT_DECISIONS = "dsre-decisions.csv"  # beside the config, since verdicts must outlive the workspace
MANIFEST = "manifest.json"
STAMP = "workspace.json"
FOLDERS = ("mlflow", "prefect", "extractions", "runs", "logs", "outputs")  # those that hold something of the inputs
_CLOCK_SECONDS = 2  # within one tick of a file system's clock, a second change leaves no trace


def users_tracking_uri() -> str | None:
    """Return the MLflow that the user has named, if any, in place of the workspace's."""
    require_scheme(uri := os.environ.get("MLFLOW_TRACKING_URI", ""), "MLFLOW_TRACKING_URI")
    return uri or None


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def replace_json(path: Path, value: object) -> None:
    """Write the file whole or not at all. The caller holds a lock on it."""
    write_json(path.with_suffix(".partial"), value)
    path.with_suffix(".partial").replace(path)


def file_digest(path: Path) -> str:
    """Return the file's SHA-256. It is remembered until the file's ctime changes, which no program can set back."""
    try:
        status = path.stat()
        if time.time() - status.st_ctime < _CLOCK_SECONDS:
            return _digest.__wrapped__(path)
        return _digest(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError as error:
        raise DsreError(f"{path} cannot be read: {error.strerror}.\nCheck that it exists and is readable.") from error


@lru_cache(maxsize=1_000_000)
def _digest(path: Path, *_: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def folder_digests(folder: Path) -> dict[str, str]:
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path != folder / MANIFEST)
    return {path.relative_to(folder).as_posix(): file_digest(path) for path in files}


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def open(cls, folder: Place) -> "Workspace":
        """Open the workspace, after creating it or stamping it with today's format if need be."""
        workspace = cls(Path(folder).expanduser().resolve())
        if odd := re.search(r"\?|%[0-9A-Fa-f]{2}", str(workspace.root)):  # the databases are opened by URL
            raise DsreError(f"A workspace's path cannot hold {odd[0]!r}: {workspace.root}\nGive another --workspace.")
        stamp = workspace.root / STAMP
        try:
            workspace.root.mkdir(parents=True, exist_ok=True)
            with workspace.lock("workspace"):
                found = read_json(stamp).get("format_version") if stamp.exists() else 1
                check_format_version(found, stamp)
                if found != FORMAT_VERSION:  # an older release would not keep the journals and the history as we do
                    replace_json(stamp, {"format_version": FORMAT_VERSION})
        except OSError as error:
            raise DsreError(f"{folder} cannot be the workspace: {error.strerror}.\nChoose another folder.") from error
        return workspace

    @classmethod
    def existing(cls, folder: Place) -> "Workspace":
        """Open it only if it is one already."""
        if not (Path(folder).expanduser() / STAMP).is_file():
            raise DsreError(f"{folder} is not a workspace.\nGive its folder as --workspace.")
        return cls.open(Path(folder))

    def lock(self, name: str) -> FileLock:
        return FileLock(self.root / "locks" / f"{name}.lock")

    def output_folder(self, stage: str, key: str) -> Path:
        return self.root / "outputs" / stage / key


def intact_manifest(folder: Path) -> dict[str, Any] | None:
    """Return an output's manifest, or None if the output is missing or one of its files was changed or deleted."""
    try:
        manifest = read_json(folder / MANIFEST)
        intact = all(file_digest(folder / name) == digest for name, digest in manifest["files"].items())
    except (OSError, ValueError, KeyError, DsreError):
        return None
    return manifest if intact else None


@contextmanager
def publishing(folder: Path) -> Iterator[Path]:
    """Give an empty folder to write in, which becomes `folder` if all goes well. The caller holds its lock."""
    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        if folder.exists():
            (folder / MANIFEST).unlink(missing_ok=True)
            shutil.rmtree(folder)
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
