"""Maps a function over items on a few threads, and yields the results in order.

Threads are enough, because Arrow, NumPy and the models' libraries release the interpreter's lock.
"""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Output = TypeVar("Output")

CORES = os.cpu_count() or 1
# The count of threads that Arrow, BLAS and XGBoost go by. Spark sets it for each of its tasks.
_ASKED = os.environ.get("OMP_NUM_THREADS", "")
_MAX_THREADS = 4
# How many threads `in_order` uses by default: as asked, or else one for each core. Either way, it
# is at most _MAX_THREADS.
THREADS = min(int(_ASKED) if _ASKED.isdecimal() and int(_ASKED) else CORES, _MAX_THREADS)


def in_order(
    function: Callable[[Item], Output], items: Iterable[Item], threads: int | None = None
) -> Generator[Output, None, None]:
    """Like `map` on threads. It works only a few items ahead, which bounds the memory in use."""
    if threads is None and THREADS == 1:
        yield from map(function, items)
        return
    threads = threads or THREADS
    pool = ThreadPoolExecutor(threads)
    waiting: deque[Future[Output]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def on_all_cores(
    function: Callable[[Item], Output], items: Sequence[Item]
) -> Generator[Output, None, None]:
    """Like `in_order`, for work that multiplies matrices: BLAS is kept from starting more threads."""
    if len(items) < 2:
        yield from map(function, items)
        return
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        yield from in_order(function, items)
