"""A column whose rows have different shapes, such as a list in one row and its text in the next.

Only a feature knows how its text is split, so the shapes are kept apart until a feature reads them.
The column is a struct with a field for each shape, of which each row fills one.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

Part = tuple[np.ndarray, pa.Array]  # Row numbers in ascending order, and those rows' values

_SHAPE = "sqlrec.shape"


def mixed_column(parts: Sequence[Part], count: int) -> pa.Array:
    """Builds a mixed column of `count` rows from one part for each shape."""
    shapes = np.empty(count, np.int8)
    index_in_part = np.empty(count, np.int64)
    for shape, (rows, _) in enumerate(parts):
        shapes[rows] = shape
        index_in_part[rows] = np.arange(len(rows))
    fields = {_SHAPE: pa.array(shapes)}
    for shape, (_, values) in enumerate(parts):
        fields[str(shape)] = values.take(pa.array(index_in_part, mask=shapes != shape))
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))


def is_mixed(kind: pa.DataType) -> bool:
    """Whether the type is that of a column from `mixed_column`."""
    return pa.types.is_struct(kind) and kind.get_field_index(_SHAPE) == 0


def parts_of_mixed(array: pa.Array) -> Iterator[Part]:
    """Takes a mixed column apart again: yields the row numbers and the values of each shape."""
    shapes, *fields = array.flatten()
    shapes = shapes.fill_null(0).to_numpy()
    for shape, field in enumerate(fields):
        rows = np.flatnonzero(shapes == shape)
        yield rows, field.take(rows)
