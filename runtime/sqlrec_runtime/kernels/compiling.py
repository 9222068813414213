"""Compiles a loop for one set of types, so that no later call waits for another compilation."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba import types

Loop = TypeVar("Loop", bound=Callable[..., Any])


def read(element: types.Type, dimensions: int = 1) -> types.Array:
    """The type of an array that a loop only reads. It may be mapped from a model's file."""
    return types.Array(element, dimensions, "C", readonly=True)


def compiled(*arguments: types.Type) -> Callable[[Loop], Loop]:
    """The loop releases the interpreter's lock, so threads can run it side by side."""

    def compile_loop(loop: Loop) -> Loop:
        try:
            return numba.njit([arguments], nogil=True, cache=True)(loop)
        except RuntimeError:  # Neither the install nor the home folder can hold Numba's cache.
            return numba.njit([arguments], nogil=True)(loop)

    return compile_loop
