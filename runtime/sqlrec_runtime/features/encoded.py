"""Holds encoded rows, in memory or in memory-mapped files. encoder.py produces them.

A field is a categorical feature, and an index is the number that a field gives to a value. A single
field has one index in each example (row). A pooled field has a list of indexes, called its items.
Indexes count from 0 within each field and not within a model's table, so several models can share
the rows.
"""

import tempfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.labels import Targets

_TRANSPOSED_AT_A_TIME = 2048  # This many examples stay in the processor's cache.


class Indexes(NamedTuple):
    """The indexes of all fields, for some examples."""

    single: np.ndarray  # (examples, fields with one id each)
    lengths: np.ndarray  # (examples, pooled fields): how many items each has
    items: np.ndarray  # The pooled ids, example by example and field by field
    weights: np.ndarray  # Each item's share of its sum, with the combiner applied

    def item_fields(self) -> np.ndarray:
        """Returns for each item the position of its field among the pooled fields."""
        examples, fields = self.lengths.shape
        return np.repeat(np.tile(np.arange(fields), examples), self.lengths.ravel())

    def of_pooled(self, places: list[int]) -> "Indexes":
        """Returns the same examples with only the pooled fields at these ascending positions."""
        if len(places) == self.lengths.shape[1]:
            return self
        is_wanted = np.zeros(self.lengths.shape[1], bool)
        is_wanted[places] = True
        is_kept = is_wanted[self.item_fields()]
        return Indexes(
            self.single, self.lengths[:, places], self.items[is_kept], self.weights[is_kept]
        )


class Batch(NamedTuple):
    """Encoded examples. `numbers` is (examples, width) in float32, with all numeric features."""

    ids: Indexes
    numbers: np.ndarray


@dataclass
class Tally:
    """Counts what encoding met. A field is keyed by its name, and a number by its position."""

    nulls: Counter[str | int] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)
    values: Counter[str] = field(default_factory=Counter)  # NULLs and unseen ones included
    # A sample of the unseen ids of each field in which most ids were unseen, for a warning
    strangers: dict[str, pa.Array] = field(default_factory=dict)

    def add(self, other: "Tally") -> None:
        self.nulls.update(other.nulls)
        self.unseen.update(other.unseen)
        self.values.update(other.values)
        self.strangers = other.strangers | self.strangers


@dataclass(frozen=True)
class Encoded:
    """Any number of examples, from which batches are taken in any order."""

    data: Batch
    starts: np.ndarray  # Where each example's items start

    @classmethod
    def of(cls, data: Batch) -> "Encoded":
        totals = data.ids.lengths.sum(axis=1) if data.ids.items.size else np.zeros(0)
        return cls(data, np.cumsum(totals) - totals)

    def __len__(self) -> int:
        return len(self.data.numbers)

    def take(self, examples: np.ndarray) -> Batch:
        """Returns the examples at these positions."""
        ids = self.data.ids
        items = np.zeros(0, np.int64)
        lengths = ids.lengths.take(examples, axis=0)
        if ids.items.size:
            items = runs(self.starts[examples], lengths.sum(axis=1))
        taken = Indexes(
            ids.single.take(examples, axis=0), lengths, ids.items[items], ids.weights[items]
        )
        return Batch(taken, self.data.numbers.take(examples, axis=0))

    def by_field(self, examples: np.ndarray) -> np.ndarray:
        """Returns the indexes of the single fields, as (fields, examples)."""
        single = self.data.ids.single
        transposed = np.empty((single.shape[1], len(examples)), np.int32)
        for start in range(0, len(examples), _TRANSPOSED_AT_A_TIME):
            piece = slice(start, start + _TRANSPOSED_AT_A_TIME)
            transposed[:, piece] = single.take(examples[piece], axis=0).T
        return transposed


class Examples(NamedTuple):
    """Some rows of an encoded data set, with their labels."""

    data: Encoded
    targets: Targets
    rows: np.ndarray  # Positions in `data` and `targets`
    # The last two serve to measure a retrieval model. In validation examples, `known` holds the
    # training examples.
    known: "Examples | None" = None
    others: np.ndarray | None = None  # The rows whose items can be recommended, if not `rows`

    def with_fewer_negatives(self, rate: float) -> "Examples":
        """Keeps all positive rows, and the share `rate` of the negative ones.

        The rows are in a random order, so evenly spaced negatives are a fair sample.
        """
        is_negative = self.targets.labels[self.rows] == 0
        quota = np.ceil(np.cumsum(is_negative) * rate)
        return self._replace(rows=self.rows[~is_negative | (np.diff(quota, prepend=0) > 0)])


def runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Returns range(start, start + length) for each pair, concatenated."""
    ends = np.cumsum(lengths)
    return np.repeat(starts - (ends - lengths), lengths) + np.arange(ends[-1] if len(ends) else 0)


def spill(batches: Iterable[Batch], folder: Path) -> Encoded:
    """Joins one or more batches in mapped files, which vanish with the process."""
    files: list[_GrowingArray] = []
    for batch in batches:
        arrays = [batch.numbers, *batch.ids]
        files = files or [_GrowingArray(array, folder) for array in arrays]
        for file, array in zip(files, arrays, strict=True):
            file.append(array)
    numbers, *rest = [file.mapped() for file in files]
    return Encoded.of(Batch(Indexes(*rest), numbers))


class _GrowingArray:
    """An array that is appended to in a temporary file, and finally mapped from it."""

    def __init__(self, like: np.ndarray, folder: Path) -> None:
        self._dtype = like.dtype
        self._tail = like.shape[1:]
        self._length = 0
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def append(self, array: np.ndarray) -> None:
        self._file.write(np.ascontiguousarray(array, self._dtype).reshape(-1).data)
        self._length += len(array)

    def mapped(self) -> np.ndarray:
        shape = (self._length, *self._tail)
        with self._file as file:
            file.flush()
            if 0 in shape:
                return np.zeros(shape, self._dtype)
            return np.asarray(np.memmap(file, self._dtype, "r", shape=shape))
