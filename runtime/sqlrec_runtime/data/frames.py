"""Converts a user's in-memory data to Arrow: pandas or Polars frames, dicts of columns, lists of rows.

No integer id passes through a float on the way, which would lose digits. pandas and Polars are
never imported here, since a user who has such a frame has imported them already.
"""

import sys
from collections.abc import Callable, Mapping, Sequence, Sized
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.python_values import UNFIT, feature_column, table_column
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.values.names import ColumnNames

if TYPE_CHECKING:
    import pandas as pd

# The Arrow types whose values lose nothing as Python's
_PYTHON_TYPES = {pa.string(), pa.large_string(), pa.int64(), pa.int32(), pa.float64(), pa.bool_()}

Converter = Callable[[Sequence[object]], pa.Array]


def is_frame(value: object) -> bool:
    polars = sys.modules.get("polars")
    is_polars = polars is not None and isinstance(value, polars.DataFrame)
    return _is_pandas(value) or is_polars or isinstance(value, pa.Table | pa.RecordBatch)


def to_arrow(frame: Any) -> pa.Table:
    """Converts a data frame, or a dict of columns, to an Arrow table for SQL to read."""
    if _is_pandas(frame) or isinstance(frame, Mapping):
        columns = _columns_of(frame)
        return pa.table(_converted(columns, list(columns), table_column), names=list(columns))
    if not is_frame(frame):
        raise Error(f"Expected a pandas, Polars or Arrow data frame, not {type(frame).__name__}.")
    return frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame)


def arrays_of(frame: object, needed: Sequence[str]) -> list[pa.Array]:
    """The `needed` columns of a frame, a dict of columns or a list of rows, as Arrow arrays."""
    if isinstance(frame, list) and all(isinstance(row, Mapping) for row in frame):
        names = dict.fromkeys(name for row in frame for name in row) if frame else needed
        bound_names = _bound_names(list(map(str, dict.fromkeys(names))), needed)
        frame = {name: [row.get(name) for row in frame] for name in bound_names}
    if _is_pandas(frame) or isinstance(frame, Mapping):
        columns = _columns_of(frame)
        return _converted(columns, _bound_names(list(columns), needed), feature_column)
    table = to_arrow(frame)
    return [_unchunked(table[name]) for name in _bound_names(table.column_names, needed)]


def few_rows_of(frame: Any, needed: Sequence[str], limit: int) -> list[list[object]] | None:
    """The `needed` columns as Python lists: the fast path for scoring a few rows.

    Returns None if there are more than `limit` rows, or if a name is not spelled exactly. The
    caller then uses `arrays_of`.
    """
    try:
        if isinstance(frame, list):
            if len(frame) > limit:
                return None
            return [[row[name] for row in frame] for name in needed]
        if isinstance(frame, Mapping):
            lists = [frame[name] for name in needed]
            are_equal_lists = all(
                type(each) is list and len(each) == len(lists[0]) for each in lists
            )
            return lists if are_equal_lists and len(lists[0]) <= limit else None
        if not is_frame(frame) or len(frame) > limit:
            return None
        if _is_pandas(frame):
            return _pandas_lists(frame, needed)
        table = frame if isinstance(frame, pa.Table | pa.RecordBatch) else to_arrow(frame)
        return [_plain_list(table.column(name)) for name in needed]
    except (KeyError, TypeError):
        return None


def _pandas_lists(frame: "pd.DataFrame", needed: Sequence[str]) -> list[list[object]]:
    """Reads pandas' arrays directly, since making a Series of each takes longer than scoring."""
    positions = {name: position for position, name in enumerate(frame.columns.tolist())}
    if len(positions) < len(frame.columns) or not hasattr(frame, "_get_column_array"):
        raise KeyError  # `few_rows_of` then returns None.
    lists = []
    exact_dtypes = "?bhilqBHILQd"  # NumPy's codes for booleans, integers and float64
    for name in needed:
        array = frame._get_column_array(positions[name])
        if type(array) is np.ndarray and array.dtype.char in exact_dtypes:
            lists.append(array.tolist())
        elif type(array).__name__ == "ArrowStringArray":
            lists.append(array.__arrow_array__().to_pylist())
        else:
            lists.append(_plain_list(array_of(name, array)))
    return lists


def _plain_list(array: pa.Array) -> list[object]:
    """The values as a list. A type that Python's values cannot express stays an Arrow array."""
    return array.to_pylist() if array.type in _PYTHON_TYPES else _unchunked(array)


def _columns_of(frame: Any) -> dict[str, Callable[[], object]]:
    """A function that fetches each column, by name. Named levels of a pandas index count as columns."""
    labels = frame.columns.tolist() if _is_pandas(frame) else list(frame)
    columns: dict[str, Callable[[], object]] = {
        str(label): partial(frame.__getitem__, label) for label in labels
    }
    if len(columns) < len(labels):
        raise Error("The data frame has two columns with the same name. Rename one.")
    levels = frame.index.names if _is_pandas(frame) else ()
    named = (level for level in levels if level is not None and str(level) not in columns)
    index = {str(level): partial(frame.index.get_level_values, level) for level in named}
    return {**index, **columns}


def _converted(
    columns: Mapping[str, Callable[[], object]], names: list[str], convert: Converter
) -> list[pa.Array]:
    arrays = [_unchunked(array_of(name, columns[name](), convert)) for name in names]
    if len({len(array) for array in arrays}) > 1:
        raise Error("The columns differ in length.")
    return arrays


def _unchunked(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    return array.chunk(0) if isinstance(array, pa.ChunkedArray) and array.num_chunks == 1 else array


def _is_pandas(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame)


def _bound_names(names: list[str], needed: Sequence[str]) -> list[str]:
    return list(ColumnNames(names).bind_all(needed, "The input").values())


def array_of(name: str, values: Any, convert: Converter = feature_column) -> pa.Array:
    """Converts one column to Arrow. A typed column keeps its type, and Python values go to `convert`."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if type(values) is list:
        return _converted_values(name, values, convert)
    array = getattr(values, "array", values)
    if _is_of_ranges(getattr(array, "dtype", None)):
        codes, ranges = values.factorize()
        return pa.array(map(str, ranges), pa.string()).take(pa.array(codes, mask=codes < 0))
    if hasattr(array, "__arrow_array__"):  # pandas's own arrays convert themselves, much faster.
        return array.__arrow_array__()
    if isinstance(array, str | bytes) or not isinstance(array, Sized):
        raise Error(f"The column {name} is a single value. Give a list, with a value for each row.")
    if str(getattr(values, "dtype", "object")) != "object":
        return _converted_values(name, values, partial(pa.array, from_pandas=True))
    return _converted_values(name, values, lambda cells: convert(list(cells)))


def _converted_values(name: str, values: Any, convert: Converter) -> pa.Array:
    try:
        return convert(values)
    except UNFIT:
        raise Error(
            f"The column {name} mixes types, or holds objects that a table cannot. "
            "Convert it first, as with .astype('string')."
        ) from None


def _is_of_ranges(dtype: object) -> bool:
    """Whether a pandas dtype holds periods or intervals, as from pd.cut. Those are read as text."""
    categories = getattr(dtype, "categories", None)
    kind = dtype if categories is None else categories.dtype
    return type(kind).__name__ in ("PeriodDtype", "IntervalDtype")
