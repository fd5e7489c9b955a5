"""The error that users see."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

# The second form is for a password with a slash in it, which is told from a port and a path by its start.
_CREDENTIALS = re.compile(r"(?<=://)([^\s/]*|[^\s/:]*:(?!\d+/)\S*?)@")


class DsreError(Exception):
    """A mistake that the user can mend. The message names the cause and the remedy, and needs no traceback."""

    def __str__(self) -> str:
        return without_credentials(super().__str__())


class DownloadError(DsreError):
    """The network or a server failed, so another try may succeed."""


def without_credentials(text: str) -> str:
    """Remove the user and the password from every URL in the text."""
    return _CREDENTIALS.sub("", text)


def require_scheme(url: str, setting: str) -> None:
    """Refuse a URL with a password and no scheme, in which the password could not be found and hidden."""
    if "://" not in url and re.match(r"[^/]*:.*@", url):
        raise DsreError(f"{setting} does not start with a scheme.\nPut http:// or https:// before it.")


def split_credentials(url: str) -> tuple[str, tuple[str, str] | None]:
    """Return the URL without its user and password, and those two. A library cannot print what it is not given."""
    escaped = url.strip().replace(" ", "%20")
    if not (match := _CREDENTIALS.search(escaped)):
        return url, None
    user, _, password = match[1].partition(":")
    return without_credentials(escaped), (unquote(user), unquote(password))


def explain_os_error(error: OSError) -> str:
    """Return the cause, and on a second line the remedy if there is a known one."""
    cause = str(error).rstrip(".")
    # polars gives no errno, so the system's words for it are looked for.
    if any(os.strerror(number) in cause for number in (errno.ENOSPC, errno.EDQUOT)):
        return (
            f"{cause}.\nThe disk is full. Free some space, as `dsre clean` does. The next run keeps what was finished."
        )
    if isinstance(error, PermissionError) or error.errno == errno.EROFS:
        return f"{cause}.\nCheck the permissions of that file and its folder."
    return f"{cause}."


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
