"""Ending with the process that started us, even if that was killed. With `python -m`, it runs a server so."""

import atexit
import gc
import os
import runpy
import signal
import sys
import threading
import time
from collections.abc import Callable

_GRACE_SECONDS = 5
# New objects between two collections. The libraries bring millions, which the default of 700 goes through too often.
IMPORT_THRESHOLD = 100_000


def when_orphaned(parent: int, act: Callable[[], object]) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.25)
        act()

    threading.Thread(target=watch, daemon=True).start()


def _end_group() -> None:
    """End the server with all its children, which share its process group."""
    os.killpg(os.getpid(), signal.SIGTERM)
    time.sleep(_GRACE_SECONDS)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    _, parent, *sys.argv = sys.argv
    when_orphaned(int(parent), _end_group)
    gc.set_threshold(IMPORT_THRESHOLD)
    atexit.register(gc.freeze)  # or exiting goes through all the objects once more
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
