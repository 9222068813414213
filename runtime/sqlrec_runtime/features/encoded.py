"""Rows as table row numbers and floats, in memory or in mapped files."""

import tempfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np


class TableIds(NamedTuple):
    """One table's row numbers for a run of examples."""

    single: np.ndarray  # (examples, fields with one id each)
    lengths: np.ndarray  # (examples, pooled fields): how many items each has
    items: np.ndarray  # The pooled ids, example by example and field by field
    weights: np.ndarray  # Each item's share of its sum, with the combiner applied


class Batch(NamedTuple):
    tables: list[TableIds]
    numbers: np.ndarray


@dataclass
class Tally:
    """What encoding met, by feature: fields by name and numbers by their index."""

    nulls: Counter[str | int] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Encoded:
    """Any number of examples, from which batches are taken in any order."""

    data: Batch
    starts: list[np.ndarray]  # For each table, where each example's items start

    @classmethod
    def of(cls, data: Batch) -> "Encoded":
        totals = [ids.lengths.sum(axis=1) if ids.items.size else np.zeros(0) for ids in data.tables]
        return cls(data, [np.cumsum(total) - total for total in totals])

    def __len__(self) -> int:
        return len(self.data.numbers)

    def take(self, examples: np.ndarray) -> Batch:
        tables = []
        for ids, starts in zip(self.data.tables, self.starts, strict=True):
            lengths = ids.lengths.take(examples, axis=0)
            items = np.zeros(0, np.int64)
            if ids.items.size:
                items = runs(starts[examples], lengths.sum(axis=1))
            single = ids.single.take(examples, axis=0)
            tables.append(TableIds(single, lengths, ids.items[items], ids.weights[items]))
        return Batch(tables, self.data.numbers.take(examples, axis=0))


def runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """range(start, start + length) for each pair, joined."""
    ends = np.cumsum(lengths)
    return np.repeat(starts - (ends - lengths), lengths) + np.arange(ends[-1] if len(ends) else 0)


def spill(batches: Iterable[Batch], folder: Path) -> Encoded:
    """Joins one or more batches in mapped files, which vanish with the process."""
    files: list[_GrowingArray] = []
    for batch in batches:
        arrays = [batch.numbers, *(array for ids in batch.tables for array in ids)]
        files = files or [_GrowingArray(array, folder) for array in arrays]
        for file, array in zip(files, arrays, strict=True):
            file.append(array)
    numbers, *rest = [file.mapped() for file in files]
    step = len(TableIds._fields)
    tables = [TableIds(*rest[start : start + step]) for start in range(0, len(rest), step)]
    return Encoded.of(Batch(tables, numbers))


class _GrowingArray:
    def __init__(self, like: np.ndarray, folder: Path) -> None:
        self._dtype, self._tail, self._length = like.dtype, like.shape[1:], 0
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
