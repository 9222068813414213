"""Lets a server pause or drop a request's work, between the steps of a long loop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_pacer: ContextVar[Callable[[], None] | None] = ContextVar("pacer", default=None)


def give_way() -> None:
    """Lets the server pause or cancel the current request here.

    Call it between steps, while no lock is held. Outside `paced_by` it does nothing.
    """
    if (pacer := _pacer.get()) is not None:
        pacer()


def is_paced() -> bool:
    """Whether this thread runs within `paced_by`.

    Paced work should take small steps, so that it gives way often and holds little memory.
    """
    return _pacer.get() is not None


@contextmanager
def paced_by(pacer: Callable[[], None] | None) -> Iterator[None]:
    """Within the block, this thread's `give_way` calls `pacer`, which may wait or raise."""
    token = _pacer.set(pacer)
    try:
        yield
    finally:
        _pacer.reset(token)
