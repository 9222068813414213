"""Converts Python values to an Arrow array, without changing any value to suit the others.

Arrow by itself would choose one type from the first values, and then refuse the rest or cut them to
fit. A *cell* is one row's value in a column. Its *shape* is list, map, text, single or missing.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence, Sized
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain
from numbers import Number
from typing import Any, TypeVar
from uuid import UUID

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.ids import spelled_ids
from sqlrec_runtime.data.mixed import mixed_column
from sqlrec_runtime.data.values import plain, valid_text

# What the functions of this module raise for values that no column can hold
UNFIT = (pa.ArrowException, OverflowError, TypeError, ValueError)

Key = TypeVar("Key", bound=Hashable)

_NONE = type(None)
_SINGLE = (str, bytes, Number, np.bool_, date, time, UUID)  # The types of one scalar value
_SEQUENCES = (list, tuple, np.ndarray)
_PANDAS_NULLS = ("NAType", "NaTType")  # By name, so that pandas need not be imported


def feature_column(cells: Sequence[object]) -> pa.Array:
    """Builds a column for a model to read. A dict becomes a map.

    If the rows differ in shape, the result is a mixed column (see mixed.py).
    """
    kinds = set(map(type, cells))
    if kinds in ({int}, {str}):  # As the ids of a request nearly always are
        with suppress(*UNFIT):
            if str in kinds:
                return pa.array(cells, pa.string())
            # Arrow's own conversion takes several times as long to start.
            integers = pa.py_buffer(np.array(cells, np.int64))
            return pa.Array.from_buffers(pa.int64(), len(cells), [None, integers])
    if not any(issubclass(kind, (*_SEQUENCES, Mapping)) for kind in kinds):
        return single_values(cells)
    if kinds <= {list, _NONE} and _hold_one_plain_type(cells):
        with suppress(*UNFIT):
            return pa.array(cells, from_pandas=True)
    rows_of = _rows_by(_shape, cells)
    missing = rows_of.pop("missing", [])
    if len(rows_of) == 1:
        (shape,) = rows_of
        return _BUILDERS[shape](cells)
    # A missing value reads the same in every shape.
    first = next(iter(rows_of))
    rows_of[first] = sorted(rows_of[first] + missing)
    parts = [
        (np.array(rows), _BUILDERS[shape]([cells[row] for row in rows]))
        for shape, rows in rows_of.items()
    ]
    return mixed_column(parts, len(cells))


def table_column(cells: Sequence[object]) -> pa.Array:
    """Builds a column for SQL to read. A dict becomes a struct, and all rows must have one shape."""
    first_filled = next((cell for cell in cells if isinstance(cell, list) and cell), None)
    if _is_entries(first_filled):
        with suppress(*UNFIT):
            return _maps(cells)
    return single_values(cells)


def single_values(values: Sequence[object]) -> pa.Array:
    """Builds a column of scalars.

    Values that no one type can hold exactly become text, which every feature reads as it would read
    the values themselves.
    """
    kinds = set(map(type, values)) - {_NONE}
    if np.datetime64 in kinds or len(kinds) > 1:
        values = list(map(_as_builtin, values))
        kinds = set(map(type, values)) - {_NONE}
    if not all(issubclass(kind, _SINGLE) for kind in kinds):
        return pa.array(values, from_pandas=True)
    with suppress(*UNFIT):
        if len(kinds) < 2:
            return _of_one_type(values)
        if all(issubclass(kind, date) for kind in kinds):
            return pa.array(map(_as_datetime, values), pa.timestamp("us", _zone_of(values)))
        if float in kinds and all(issubclass(kind, Number) for kind in kinds):
            return _exact_floats(values)
    return _texts(values)


def _hold_one_plain_type(lists: Sequence[Any]) -> bool:
    """Whether all items are int, or all float, or all str. Arrow converts such lists correctly."""
    kinds = set(map(type, chain.from_iterable(filter(None, lists)))) - {_NONE}
    return kinds in ({int}, {float}, {str})


def _is_missing(value: object) -> bool:
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return value is None or type(value).__name__ in _PANDAS_NULLS


def _as_builtin(value: object) -> object:
    """Converts a NumPy scalar to Python's own type, and any missing value to None."""
    if _is_missing(value):
        return None
    if isinstance(value, np.datetime64):
        return value.astype("datetime64[us]").item()
    if isinstance(value, np.float32):  # As an id it is 0.1, and not 0.10000000149.
        return float(str(value))
    return value.item() if isinstance(value, np.generic) else value


def _of_one_type(values: Sequence[object]) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except OverflowError:
        return pa.array(values, pa.uint64())


def _as_datetime(value: object) -> object:
    if isinstance(value, date) and not isinstance(value, datetime):
        return datetime.combine(value, time())
    return value


def _zone_of(values: Sequence[object]) -> str | None:
    return "UTC" if any(getattr(value, "tzinfo", None) for value in values) else None


def _exact_floats(values: Sequence[object]) -> pa.Array:
    """Converts numbers to float64. Raises a ValueError if an integer or a Decimal would lose digits."""
    numbers = np.array(values, np.float64)
    # From 2**53 on, a float64 no longer holds every integer.
    is_long = np.abs(numbers) >= 2**53
    has_long_id = any(
        not isinstance(values[row], float) for row in np.flatnonzero(is_long).tolist()
    )
    decimals = (value for value in values if isinstance(value, Decimal))
    if has_long_id or any(Decimal(str(float(each))) != each for each in decimals):
        raise ValueError("A float cannot hold every digit of this id.")
    return pa.array(numbers, from_pandas=True)


def _texts(values: Sequence[Any]) -> pa.Array:
    """Writes values of mixed types as text, each as its type is spelled when it is an id."""
    texts = np.full(len(values), None, object)
    for kind, rows in _rows_by(type, values).items():
        alike = [values[row] for row in rows]
        if issubclass(kind, str):
            texts[rows] = list(map(valid_text, alike))
        elif kind is int:  # It may be too long for Arrow.
            texts[rows] = list(map(str, alike))
        elif kind is Decimal:  # Together, they may have too many digits for Arrow.
            texts[rows] = [spelled_ids(pa.array([each]))[0].as_py() for each in alike]
        else:
            texts[rows] = spelled_ids(plain(pa.array(alike, from_pandas=True))).to_pylist()
    return pa.array(texts, pa.string())


def _rows_by(key: Callable[[object], Key], values: Sequence[object]) -> dict[Key, list[int]]:
    """Groups the row numbers by `key` of each row's value."""
    rows_of = defaultdict(list)
    for row, value in enumerate(values):
        rows_of[key(value)].append(row)
    return rows_of


def _shape(cell: object) -> str:
    if isinstance(cell, Mapping) or _is_entries(cell):
        return "map"
    if isinstance(cell, _SEQUENCES):
        return "list"
    if _is_missing(cell):
        return "missing"
    return "text" if isinstance(cell, str) else "single"


def _is_entries(cell: object) -> bool:
    """Whether the cell is a list of (key, value) tuples, which is how Arrow gives a map to Python."""
    first = cell[0] if isinstance(cell, list) and cell else None
    return isinstance(first, tuple) and len(first) == 2


def _lists(cells: Sequence[Any]) -> pa.Array:
    lists = [None if _is_missing(cell) else cell for cell in cells]
    filled = [each for each in lists if each is not None]
    dtypes = {getattr(each, "dtype", np.dtype(object)) for each in filled}
    are_typed = len(dtypes) == 1 and dtypes.pop().kind != "O"
    if are_typed and not any(map(np.ma.isMaskedArray, filled)):
        return pa.array(lists, from_pandas=True)
    # DuckDB's frames mask the NULLs of a list, and only tolist turns those into None.
    items = chain.from_iterable(
        each.tolist() if np.ma.isMaskedArray(each) else each for each in filled
    )
    return pa.ListArray.from_arrays(_offsets(lists), single_values(list(items)))


def _maps(cells: Sequence[Any]) -> pa.Array:
    maps = [None if _is_missing(cell) else cell for cell in cells]
    keys = []
    weights = []
    for cell in filter(None, maps):
        entries = cell.items() if isinstance(cell, Mapping) else cell
        for key, weight in entries:
            keys.append(key)
            weights.append(weight)
    key_array = single_values(keys) if keys else pa.array([], pa.string())
    if key_array.null_count:
        raise ValueError("A map's keys are never NULL.")
    weight_array = single_values(weights)
    if pa.types.is_null(weight_array.type):
        weight_array = weight_array.cast(pa.float64())
    return pa.MapArray.from_arrays(_offsets(maps), key_array, weight_array)


def _offsets(containers: Sequence[Sized | None]) -> pa.Array:
    """Where each row's items start. It is NULL for a row that is missing."""
    lengths = [0 if each is None else len(each) for each in containers]
    is_missing = [each is None for each in containers]
    return pa.array(np.cumsum([0, *lengths]), pa.int32(), mask=np.array([*is_missing, False]))


_BUILDERS = {"text": single_values, "single": single_values, "list": _lists, "map": _maps}
