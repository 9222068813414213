"""Users' data frames as Arrow, without an id passing through a float."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.names import ColumnNames


def is_frame(value: object) -> bool:
    polars = sys.modules.get("polars")
    is_polars = polars is not None and isinstance(value, polars.DataFrame)
    return _is_pandas(value) or is_polars or isinstance(value, pa.Table | pa.RecordBatch)


def to_arrow(frame: Any, wanted: Sequence[str] | None = None) -> pa.Table:
    """The whole frame, or its `wanted` columns, bound by name and in that order."""
    if _is_pandas(frame) or isinstance(frame, Mapping):
        columns = {str(name): name for name in frame}
        if len(columns) < len(list(frame)):
            raise Error("The data frame has two columns with the same name. Rename one.")
        names = _chosen(list(columns), wanted)
        arrays = [_column(name, frame[columns[name]]) for name in names]
        if len({len(array) for array in arrays}) > 1:
            raise Error("The columns differ in length.")
        return pa.table(arrays, names=names)
    if not is_frame(frame):
        raise Error(f"Expected a pandas, Polars or Arrow data frame, not {type(frame).__name__}.")
    table = frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame)
    return table if wanted is None else table.select(_chosen(table.column_names, wanted))


def _is_pandas(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame)


def _chosen(names: list[str], wanted: Sequence[str] | None) -> list[str]:
    if wanted is None:
        return names
    return list(ColumnNames(names).bind_all(wanted, "The data frame").values())


def _column(name: str, values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        pass
    try:
        return pa.array(values, pa.uint64(), from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        raise Error(
            f"The column {name} mixes types, or holds objects that a table cannot. "
            "Convert it first, as with .astype('string')."
        ) from None
