"""Loaded by every Python process that the tests start. It notes addresses, and strikes where a test asks it to."""

import errno
import os
import re
import sys
import time
from pathlib import Path

_WRITING = re.compile(r"(.*)/outputs/(\w+)/\w+\.(partial/manifest\.json|checkpoint\.partial)")


def _watch(event, arguments):
    if event == "open":
        if ".partial" in str(arguments[0]) and (match := _WRITING.fullmatch(str(arguments[0]))):
            _strike(Path(match[1]), match[2], Path(match[0]))
    elif event.startswith("socket.") and "ADDRESS_LOG" in os.environ:
        _note(event, arguments)


def _strike(workspace, stage, path):
    """Once a stage has written all but its manifest, or a training is about to save its second epoch."""
    fault = workspace / f"fault-in-{stage}"
    if fault.exists() and (path.name == "manifest.json" or path.with_suffix("").exists()):
        if fault.read_text() == "full disk":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        (workspace / "paused").write_text(str(os.getpid()))
        time.sleep(200)


def _note(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = arguments[0].decode() if isinstance(arguments[0], bytes) else arguments[0]
    else:
        return
    with Path(os.environ["ADDRESS_LOG"]).open("a") as log:
        log.write(f"{host}\n")


sys.addaudithook(_watch)
