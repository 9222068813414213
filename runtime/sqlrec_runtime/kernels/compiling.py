"""The decorators with which the loops of this package are compiled by Numba.

Each loop declares one set of argument types, so it is compiled once, and no later call waits for
another compilation.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Loop = TypeVar("Loop", bound=Callable[..., Any])

_declared: list[Callable[[], object]] = []  # For each imported loop, the function that compiles it


def inlined(helper: Loop) -> Loop:
    """Marks a helper that only compiled loops call. It is compiled once, and inlined into each."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    return cast(Loop, numba.njit(forceinline=True, **options)(helper))


def compile_all() -> None:
    """Compiles the loops of all modules imported so far, so that timed work does not include that."""
    for machine_code in list(_declared):
        machine_code()


def read(element: types.Type, dimensions: int = 1) -> types.Array:
    """Returns the Numba type of a read-only array, such as one that is mapped from a model's file."""
    return types.Array(element, dimensions, "C", readonly=True)


def compiled(*arguments: types.Type, in_any_order: bool = False) -> Callable[[Loop], Loop]:
    """Returns a decorator that compiles a loop for these argument types when it is first called.

    The machine code is cached on disk. The loop releases the interpreter's lock, so threads can run
    it side by side. With `in_any_order`, the processor may add several numbers at a time, which
    rounds in another way than one by one.
    """
    options = {
        "nogil": True,
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
        "fastmath": {"reassoc", "contract"} if in_any_order else False,
    }

    def wrap(loop: Loop) -> Loop:
        @cache
        def machine_code() -> Loop:
            try:
                return numba.njit([arguments], cache=True, **options)(loop)
            except RuntimeError:  # Neither the install nor the home folder can hold the cache.
                return numba.njit([arguments], **options)(loop)

        _declared.append(machine_code)
        return cast(Loop, wraps(loop)(lambda *values: machine_code()(*values)))

    return wrap


@intrinsic
def prefetch(_: object, matrix: types.Array, row: types.Integer, column: types.Integer) -> Any:
    """Starts to load matrix[row, column] into the processor's cache, without waiting for it."""

    def generate(context: Any, builder: Any, _: object, values: list[Any]) -> None:
        array = context.make_array(matrix)(context, builder, values[0])
        entry = cgutils.get_item_pointer(context, builder, matrix, array, values[1:])
        int32 = ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], signature)
        # The three numbers mean: for reading, to keep in every cache, and data rather than code.
        address = builder.bitcast(entry, cgutils.voidptr_t)
        builder.call(function, [address, int32(0), int32(3), int32(1)])

    return types.void(matrix, types.intp, types.intp), generate
