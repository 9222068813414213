"""Lets Ctrl-C stop a call that is stuck in a driver's own code."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

Output = TypeVar("Output")


def interruptible(work: Callable[[], Output], cancel: Callable[[], object]) -> Output:
    """Returns `work()`, and calls `cancel` to stop it if Ctrl-C arrives.

    Python handles signals only on the main thread, and not while that is inside a driver. So `work`
    runs on another thread while the caller's thread waits.
    """
    with ThreadPoolExecutor(max_workers=1) as pool:
        future = pool.submit(work)
        try:
            while not wait([future], timeout=0.1).done:
                pass
        except BaseException:
            while not future.done():  # A cancel that comes before the query does nothing.
                cancel()
                wait([future], timeout=0.5)
            raise
    return future.result()
