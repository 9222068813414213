"""Lets Ctrl-C stop a call that is stuck in a driver's own code."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

Output = TypeVar("Output")


def interruptible(work: Callable[[], Output], cancel: Callable[[], object]) -> Output:
    """Runs `work` on a thread while this one waits, where Python can handle a signal."""
    with ThreadPoolExecutor(1) as pool:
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
