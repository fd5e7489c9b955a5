"""Keep what is made from private inputs private: it may be read only by those who may read every input."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dsre.storage.workspace import FOLDERS, Workspace


@contextmanager
def kept_private(workspace: Workspace, inputs: Iterable[Path] = ()) -> Iterator[None]:
    """Close the workspace to those who cannot read the inputs, and likewise every file that is made in the block.

    The mode of outputs/ remembers this, because the workspace goes on holding what earlier runs read.
    """
    outputs = workspace.root / "outputs"
    outputs.mkdir(exist_ok=True)
    status, files = outputs.stat(), {path.resolve() for path in inputs}
    closed = _shut_out(status, stat.S_IROTH, status.st_gid)
    wanted = closed
    # A closed folder above both the input and the workspace hides both already.
    folders = {above for folder in {file.parent for file in files} for above in (folder, *folder.parents)}
    for paths, right in ((files, stat.S_IROTH), (folders - set(outputs.parents), stat.S_IXOTH)):
        for path in paths:
            wanted |= _shut_out(path.stat(), right, status.st_gid)
    before = os.umask(0o077)
    os.umask(before | wanted)
    try:
        if wanted != closed:
            _restrict(workspace, wanted)
        yield
    finally:
        os.umask(before)


def _shut_out(status: os.stat_result, others_right: int, our_group: int) -> int:
    """Return the umask that shuts out whoever lacks this right to the file."""
    if status.st_mode & others_right:
        return 0
    is_shared_with_group = status.st_gid == our_group and status.st_mode & others_right << 3
    return stat.S_IRWXO if is_shared_with_group else stat.S_IRWXO | stat.S_IRWXG


def _restrict(workspace: Workspace, umask: int) -> None:
    """Take the rights away. outputs/ itself comes last, so that the next run finishes what was interrupted.

    The workspace's own folder keeps its mode, since the user may have other things in it.
    """
    for folder in (workspace.root / name for name in FOLDERS):
        for path in (*(each for each in folder.rglob("*") if not each.is_symlink()), folder):
            with suppress(FileNotFoundError):
                path.chmod(path.stat().st_mode & ~umask)
