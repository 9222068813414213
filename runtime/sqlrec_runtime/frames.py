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


def to_arrow(frame: Any) -> pa.Table:
    if _is_pandas(frame) or isinstance(frame, Mapping):
        names = [str(name) for name in frame]
        return pa.table(arrays_of(frame, names), names=names)
    if not is_frame(frame):
        raise Error(f"Expected a pandas, Polars or Arrow data frame, not {type(frame).__name__}.")
    return frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame)


def arrays_of(frame: Any, wanted: Sequence[str]) -> list[pa.Array]:
    """These columns, bound by name and in this order."""
    if not (_is_pandas(frame) or isinstance(frame, Mapping)):
        table = to_arrow(frame)
        return [_whole(table[name]) for name in _chosen(table.column_names, wanted)]
    labels = list(frame)
    columns = {str(name): name for name in labels}
    if len(columns) < len(labels):
        raise Error("The data frame has two columns with the same name. Rename one.")
    arrays = [
        _whole(_column(name, frame[columns[name]])) for name in _chosen(list(columns), wanted)
    ]
    if len({len(array) for array in arrays}) > 1:
        raise Error("The columns differ in length.")
    return arrays


def _whole(array: Any) -> pa.Array:
    return array.chunk(0) if isinstance(array, pa.ChunkedArray) and array.num_chunks == 1 else array


def _is_pandas(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame)


def _chosen(names: list[str], wanted: Sequence[str]) -> list[str]:
    return list(ColumnNames(names).bind_all(wanted, "The data frame").values())


def _column(name: str, values: Any) -> pa.Array:
    try:  # pandas's own arrays convert themselves, several times faster.
        held = getattr(values, "array", None)
        if hasattr(held, "__arrow_array__"):
            return held.__arrow_array__()  # type: ignore[union-attr]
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
