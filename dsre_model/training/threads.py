"""Use the CPU's cores in a way that gives the same result with any number of them.

torch's own threads change the order of its sums, and spin when another job wants their core. So torch gets one thread,
and the heavy work is cut into pieces that don't depend on the cores, for plain threads to take.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import torch

Piece = TypeVar("Piece")
Result = TypeVar("Result")

_own = threading.local()


@contextmanager
def deterministic_threads() -> Iterator[None]:
    """Limit torch to one thread inside the block, and give the threads that it had to `parallel_map`."""
    threads = torch.get_num_threads()
    if threads == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        with ThreadPoolExecutor(threads - 1, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            _own.helpers = (pool, threads - 1)
            yield
    finally:
        _own.helpers = None
        torch.set_num_threads(threads)


def parallel_map(work: Callable[[Piece], Result], pieces: Sequence[Piece]) -> list[Result]:
    """Return `work` of each piece, in order, computed in parallel when inside `deterministic_threads`.

    The calling thread takes pieces too, so a helper thread that gets no core delays nothing.
    """
    helpers = getattr(_own, "helpers", None)
    if not helpers or len(pieces) == 1:
        return list(map(work, pieces))
    pool, count = helpers
    results: list[Any] = [None] * len(pieces)
    waiting = enumerate(pieces)

    def take() -> None:
        for number, piece in waiting:
            results[number] = work(piece)

    _own.helpers = None  # they are busy
    try:
        started = [pool.submit(take) for _ in range(min(count, len(pieces) - 1))]
        take()
        for future in started:
            if not future.cancel():
                future.result()
    finally:
        _own.helpers = helpers
    return results
