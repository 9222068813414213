"""The columns with one number in each row, scaled and binned all at once.

It gives what `Encoder.parts` gives column by column, at a cost that hardly follows their count.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from sqlrec_runtime.features.binner import Binner
from sqlrec_runtime.features.buckets import NumberBuckets
from sqlrec_runtime.features.categories import Columns
from sqlrec_runtime.features.encoded import Batch, Tally
from sqlrec_runtime.features.fields import Field, Layout
from sqlrec_runtime.features.numbers import Scaler, number_values, scaled
from sqlrec_runtime.spec.columns import Bins, Number

_NUMERIC = {pa.Int16Array, pa.Int32Array, pa.Int64Array, pa.FloatArray, pa.DoubleArray}


class _Binned(NamedTuple):
    """One table's binned fields."""

    sources: slice | np.ndarray
    places: slice | np.ndarray
    binner: Binner


class Scalars:
    """It holds the scales, boundaries and table rows as they are when it is made."""

    def __init__(
        self, numbers: list[Number], scalers: list[Scaler], layouts: Sequence[Layout]
    ) -> None:
        self.keys: set[Field | int] = set()
        self._sources: dict[Number, int] = {}  # Each one's row in the matrix that is read
        self._tallied: list[list[str | int]] = []  # For each source, the features that read it

        starts = list(accumulate((each.width for each in scalers), initial=0))
        chosen = [index for index in range(len(scalers)) if numbers[index].size == 1]
        self._number_sources = [self._add(index, numbers[index]) for index in chosen]
        self._number_places = np.array([starts[index] for index in chosen], int)
        self._centers = np.array([scalers[index].center for index in chosen])
        self._spreads = np.array([scalers[index].spread for index in chosen])
        self._flagged = np.flatnonzero([scalers[index].flags_nulls for index in chosen])
        self._bins = [self._bins_of(layout) for layout in layouts]

    def fill(self, batch: Batch, columns: Columns, tally: Tally) -> None:
        """Writes these features into their places in `batch`."""
        if not self._sources:
            return
        matrix = self._read(columns)
        missing = np.isnan(matrix)
        for source in np.flatnonzero(missing.any(axis=1)):
            count = int(np.count_nonzero(missing[source]))
            tally.nulls.update(dict.fromkeys(self._tallied[source], count))
        if sources := self._number_sources:
            values = scaled(matrix[sources], self._centers, self._spreads, missing[sources])
            batch.numbers[:, self._number_places] = values.T
            flags = missing[sources][self._flagged]
            batch.numbers[:, self._number_places[self._flagged] + 1] = flags.T
        for ids, bins in zip(batch.tables, self._bins, strict=True):
            if bins is not None:
                ids.single[:, bins.places] = bins.binner.labels(matrix[bins.sources]).T

    def _add(self, key: Field | int, read: Number | Bins) -> int:
        source = Number(read.column, 1, read.delimiter)
        if source not in self._sources:
            self._sources[source] = len(self._sources)
            self._tallied.append([])
        self.keys.add(key)
        self._tallied[self._sources[source]].append(key if isinstance(key, int) else key.name)
        return self._sources[source]

    def _bins_of(self, layout: Layout) -> _Binned | None:
        sources, places, boundaries, rows = [], [], [], []
        for place, each in enumerate(layout.single):
            if isinstance(each.feature.category, Bins):
                sources.append(self._add(each, each.feature.category))
                places.append(place)
                boundaries.append(cast(NumberBuckets, each.source.indexer).boundaries)
                rows.append(each.source.rows)
        if not places:
            return None
        return _Binned(_places(sources), _places(places), Binner(boundaries, rows))

    def _read(self, columns: Columns) -> np.ndarray:
        """(sources, rows), with NaN for NULL."""
        arrays = [columns[source.column] for source in self._sources]
        kinds = set(map(type, arrays))
        if len(kinds) == 1 and kinds <= _NUMERIC:
            joined = pa.concat_arrays(arrays).to_numpy(zero_copy_only=False)
            return joined.reshape(len(arrays), len(arrays[0]))
        matrix = np.empty((len(arrays), len(arrays[0])))
        for row, source, array in zip(matrix, self._sources, arrays, strict=True):
            is_plain = type(array) in _NUMERIC
            row[:] = (
                array.to_numpy(zero_copy_only=False)
                if is_plain
                else number_values(source, columns)[:, 0]
            )
        return matrix


def _places(indexes: list[int]) -> slice | np.ndarray:
    """A slice if they run on, since that indexes without a copy."""
    runs_on = indexes == list(range(indexes[0], indexes[0] + len(indexes)))
    return slice(indexes[0], indexes[-1] + 1) if runs_on else np.array(indexes, int)
