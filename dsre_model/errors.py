"""The error that users see."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class DsreError(Exception):
    """A mistake that the user can mend. The message names the cause and the remedy, and needs no traceback."""


@contextmanager
def model_file(path: Path) -> Iterator[Path]:
    """Around reading it, since each library has errors of its own."""
    if not path.is_file():
        raise DsreError(f"{path.parent} has no {path.name}.\nGive the whole model folder that training wrote.")
    try:
        yield path
    except (DsreError, MemoryError):
        raise
    except Exception as error:
        raise DsreError(f"{path} is damaged: {error!r:.200}\nCopy the model's folder again.") from error
