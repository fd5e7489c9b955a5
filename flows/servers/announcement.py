"""Tell the `prefect` command in another terminal where the server of `dsre up` is.

Prefect reads .env and prefect.toml in the current folder. Our line is known by its comment, and the user's own are
left as they are.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dsre.flows.servers.addresses import HOST, answers, local_url
from dsre_model.errors import DsreError

_ENV_FILE, _TOML_FILE = Path(".env"), Path("prefect.toml")
_COMMENT = "# until `dsre up` stops"
_OUR_LINE = re.compile(rf"^\S+=\"?http://{HOST}:(\d+)/api\"? {_COMMENT}\n".encode(), re.MULTILINE)
_API_TABLE = re.compile(rb"^[ \t]*\[[ \t]*api[ \t]*\].*\n", re.MULTILINE)


@contextmanager
def announced(port: int) -> Iterator[None]:
    """Point the `prefect` command in this folder at our server, for as long as it runs."""
    url = f"{local_url(port)}/api"
    file = _TOML_FILE if _ENV_FILE.is_dir() else _ENV_FILE  # a virtualenv is often called .env
    text = _content(file)
    text += b"\n" if text and not text.endswith(b"\n") else b""
    if file == _ENV_FILE:
        place, setting = len(text), f"PREFECT_API_URL={url}"
    elif table := _API_TABLE.search(text):
        place, setting = table.end(), f'url="{url}"'
    else:
        place, setting = 0, f'api.url="{url}"'
    try:
        _rewrite(file, text[:place] + f"{setting} {_COMMENT}\n".encode() + text[place:])
    except OSError as error:
        raise DsreError(f"{file.resolve()} cannot be written: {error.strerror}.\nUse another folder.") from error
    try:
        yield
    finally:
        _withdraw(file)


def announced_port() -> int | None:
    """Return the port of a `dsre up` that runs in this folder. The line of one that was killed is removed."""
    for file in (_ENV_FILE, _TOML_FILE):
        if line := _OUR_LINE.search(_content(file)):
            if answers(int(line[1]), "/api/health"):
                return int(line[1])
            _withdraw(file)
    return None


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""


def _withdraw(file: Path) -> None:
    if rest := _OUR_LINE.sub(b"", _content(file)):
        _rewrite(file, rest)
    else:
        file.unlink(missing_ok=True)


def _rewrite(file: Path, text: bytes) -> None:
    """Write in place, so that links and the mode stay, and without emptying first, so that a full disk loses none."""
    file.touch()
    with file.open("r+b") as opened:
        opened.write(text)
        opened.truncate()
