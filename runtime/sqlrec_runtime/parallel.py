"""Works ahead on threads. Arrow, NumPy and the models' libraries release the interpreter's lock."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Output = TypeVar("Output")

THREADS = min(os.cpu_count() or 1, 4)


def in_order(
    function: Callable[[Item], Output], items: Iterable[Item], threads: int = THREADS
) -> Generator[Output, None, None]:
    """Like map, with only a few results waiting at a time."""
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
    """As `in_order`, for work that multiplies matrices: each thread does its own, without help."""
    if len(items) < 2:
        yield from map(function, items)
        return
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        yield from in_order(function, items)
