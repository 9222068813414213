"""Maps MaxCompute's types to Arrow's, and corrects what PyODPS gets wrong on the way.

Rows travel through the *tunnel*, MaxCompute's service for uploads and downloads. It sends a decimal
as its digits without the point, and both sides know the scale from the column. PyODPS mistakes a
scale of 0 for 18, so its arrays of whole decimals have the right digits under the wrong type.
This module calls such an array *mislabelled*.
"""

import pyarrow as pa
import pyarrow.compute as pc
from odps import types
from odps.tunnel.io.types import odps_type_to_arrow_type

from sqlrec.database.staging import DECIMAL_TEXT, Column
from sqlrec_runtime.errors import Error


def column_of(column: types.Column) -> Column:
    """Returns the Arrow type and the declared type for a column of a result.

    Raises an Error for a type that the tunnel cannot deliver.
    """
    try:
        kind = _true_type(column.type)
    except TypeError:
        raise Error(
            f"The tunnel cannot deliver {column.name}, of the type {column.type}. Cast it to STRING."
        ) from None
    if pa.types.is_timestamp(kind):
        kind = pa.timestamp("us", None if column.type.name == "timestamp_ntz" else "UTC")
    elif pa.types.is_decimal256(kind):
        kind = DECIMAL_TEXT
    return Column(column.name, kind, column.type.name.upper())


def received(array: pa.Array, kind: types.DataType) -> pa.Array:
    """Returns an array that PyODPS has read, under its true type."""
    return array.view(_true_type(kind)) if _is_mislabelled(kind) else array


def for_sending(array: pa.ChunkedArray, kind: types.DataType) -> pa.ChunkedArray | pa.Array:
    """Returns the array under the type that PyODPS expects, so that the digits are sent unchanged."""
    if not _is_mislabelled(kind):
        return array
    return array.cast(_true_type(kind)).combine_chunks().view(odps_type_to_arrow_type(kind))


def join_timestamp_parts(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Joins the seconds and nanoseconds in which timestamps arrive into microsecond timestamps.

    This replaces PyODPS's own conversion, which turns NULL into 1970 and fails after the year 2262.
    """
    arrays = list(batch.columns)
    for index, kind in enumerate(schema.types):
        if pa.types.is_timestamp(kind) and pa.types.is_struct(arrays[index].type):
            seconds, nanoseconds = arrays[index].flatten()
            # Microseconds since 1970
            ticks = pc.add(pc.multiply(seconds, 10**6), pc.divide(nanoseconds, 1000))
            arrays[index] = ticks.cast(pa.timestamp("us"))
    return pa.record_batch(arrays, schema.names)


def _is_mislabelled(kind: types.DataType) -> bool:
    return _true_type(kind) != odps_type_to_arrow_type(kind)


def _true_type(kind: types.DataType) -> pa.DataType:
    if isinstance(kind, types.Decimal) and kind.precision and not kind.scale:
        return pa.decimal128(kind.precision, 0)
    if isinstance(kind, types.Array):
        return pa.list_(_true_type(kind.value_type))
    if isinstance(kind, types.Map):
        return pa.map_(_true_type(kind.key_type), _true_type(kind.value_type))
    if isinstance(kind, types.Struct):
        return pa.struct({name: _true_type(field) for name, field in kind.field_types.items()})
    return odps_type_to_arrow_type(kind)
