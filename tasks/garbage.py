"""Run Python's cycle collector rarely. By default it takes a third of the time to read a KB, and finds nothing."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEW_OBJECTS = 200_000  # between two collections; the default is 700


@contextmanager
def rare_collections() -> Iterator[None]:
    """Raise the collector's threshold for the duration of the block."""
    before = gc.get_threshold()
    gc.set_threshold(_NEW_OBJECTS, *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)
