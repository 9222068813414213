"""Works ahead on threads. Arrow, NumPy and the models' libraries release the interpreter's lock."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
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
