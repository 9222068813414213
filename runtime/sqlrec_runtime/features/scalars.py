"""The encoder's fast path for scalars: the columns with one number in each row.

It reads them into one matrix, and scales and bins them all at once. The result is what
`Encoder.parts` gives column by column, but hundreds of columns cost only a few calls of NumPy.
"""

from itertools import accumulate
from typing import cast

import numpy as np
import pyarrow as pa

from sqlrec_runtime.features.binner import Binner
from sqlrec_runtime.features.encoded import Batch, Tally
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.kinds.base import Columns
from sqlrec_runtime.features.kinds.bins import NumberBuckets
from sqlrec_runtime.features.kinds.numbers import Scaler, number_values, scaled
from sqlrec_runtime.spec.columns import Bins, Number

# The arrays that NumPy reads directly, with no parsing
_NUMERIC = {pa.Int16Array, pa.Int32Array, pa.Int64Array, pa.FloatArray, pa.DoubleArray}


class Scalars:
    """Encodes all scalars, by the scales and boundaries as they are when it is created.

    `single` are the encoder's fields (categorical features) with one index in each row. Those that
    bin a number are handled here.
    """

    def __init__(self, numbers: list[Number], scalers: list[Scaler], single: list[Field]) -> None:
        # The features handled here: fields, or the positions of numbers
        self.keys: set[Field | int] = set()
        self.sources: dict[Number, int] = {}  # Each column's row in the matrix that is read
        self._tallied: list[list[str | int]] = []  # For each source, the features that read it

        starts = list(accumulate((scaler.width for scaler in scalers), initial=0))
        chosen = [index for index in range(len(scalers)) if numbers[index].size == 1]
        self._number_sources = [self._add(index, numbers[index]) for index in chosen]
        self._number_places = np.array([starts[index] for index in chosen], int)
        self._centers = np.array([scalers[index].center for index in chosen])
        self._spreads = np.array([scalers[index].spread for index in chosen])
        self._flagged = np.flatnonzero([scalers[index].flags_nulls for index in chosen])
        self._flag_places = self._number_places[self._flagged] + 1

        binned = [
            (place, field)
            for place, field in enumerate(single)
            if isinstance(field.feature.category, Bins)
        ]
        self._binner = None
        if binned:
            self._bin_places = _places([place for place, _ in binned])
            self._bin_sources = _places(
                [self._add(field, cast(Bins, field.feature.category)) for _, field in binned]
            )
            cuts = [cast(NumberBuckets, field.indexer).boundaries for _, field in binned]
            self._binner = Binner(cuts)
        self._names = [source.column for source in self.sources]

    def fill(self, batch: Batch, columns: Columns, tally: Tally) -> None:
        """Reads the scalars, counts their NULLs in `tally`, and writes them into `batch`."""
        if not self.sources:
            return
        matrix = self._read(columns)
        missing = np.isnan(matrix)
        for source in np.flatnonzero(missing.any(axis=1)):
            count = int(np.count_nonzero(missing[source]))
            tally.nulls.update(dict.fromkeys(self._tallied[source], count))
        self.write(batch, matrix)

    def write(self, batch: Batch, matrix: np.ndarray) -> None:
        """Scales and bins `matrix` into `batch`. It is (sources, rows), with NaN for NULL."""
        if self._number_sources:
            numbers = matrix[self._number_sources]
            missing = np.isnan(numbers)
            values = scaled(numbers, self._centers, self._spreads, missing)
            batch.numbers[:, self._number_places] = values.T
            batch.numbers[:, self._flag_places] = missing[self._flagged].T
        if self._binner is not None:
            batch.ids.single[:, self._bin_places] = self._binner.indexes(matrix[self._bin_sources])

    def _add(self, key: Field | int, read: Number | Bins) -> int:
        """Registers a feature, and returns the row of the matrix that holds its column."""
        source = Number(read.column, size=1, delimiter=read.delimiter)
        if source not in self.sources:
            self.sources[source] = len(self.sources)
            self._tallied.append([])
        self.keys.add(key)
        self._tallied[self.sources[source]].append(key if isinstance(key, int) else key.name)
        return self.sources[source]

    def _read(self, columns: Columns) -> np.ndarray:
        """Returns the columns as (sources, rows), with NaN for NULL."""
        arrays = list(map(columns.__getitem__, self._names))
        kinds = set(map(type, arrays))
        if len(kinds) == 1 and kinds <= _NUMERIC:
            joined = pa.concat_arrays(arrays).to_numpy(zero_copy_only=False)
            return joined.reshape(len(arrays), len(arrays[0]))
        matrix = np.empty((len(arrays), len(arrays[0])))
        for row, source, array in zip(matrix, self.sources, arrays, strict=True):
            if type(array) in _NUMERIC:
                row[:] = array.to_numpy(zero_copy_only=False)
            else:
                row[:] = number_values(source, columns)[:, 0]
        return matrix


def _places(indexes: list[int]) -> slice | np.ndarray:
    """Returns the indexes as a slice if they are consecutive, since a slice needs no copy."""
    are_consecutive = indexes == list(range(indexes[0], indexes[0] + len(indexes)))
    return slice(indexes[0], indexes[-1] + 1) if are_consecutive else np.array(indexes, int)
