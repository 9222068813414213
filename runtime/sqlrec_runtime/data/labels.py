"""Reads a dataset's labels, row weights and groups into NumPy arrays: its targets.

A *retrieval* model, such as TwoTower, learns from positive pairs of a user and an item alone.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.ids import written_ids
from sqlrec_runtime.data.values import floats, is_text, plain, read_matrix, reading
from sqlrec_runtime.errors import Error, count_of, listing
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.columns import Label, Number, spelled
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.values.label_values import class_key

_EXACT_FLOATS = 2**24  # float32 holds every integer below this exactly.


@dataclass(frozen=True)
class Targets:
    """What a model is trained and measured against. Each array has an entry for each row."""

    # A class's index or a value, or NaN where there is no label. The shape is (rows, n) for a
    # vector, for several labels, and for retrieval (see `item_labels`).
    labels: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray | None = None  # A number for each value of validation.group
    items: np.ndarray | None = None  # For retrieval: a key for each row's item
    # For retrieval: true for a row whose item may no longer be recommended to that row's user.
    # None means true for all rows.
    is_barring: np.ndarray | None = None

    @classmethod
    def joined(cls, parts: list["Targets"]) -> "Targets":
        """Concatenates the targets of several datasets. A row without a weight gets 1.

        Groups of different datasets stay distinct, except for retrieval, whose groups are users.
        """
        labels = np.concatenate([part.labels for part in parts])
        weights = None
        if any(part.weights is not None for part in parts):
            part_weights = [
                np.ones(len(part.labels)) if part.weights is None else part.weights
                for part in parts
            ]
            weights = np.concatenate(part_weights)
        items = [part.items for part in parts if part.items is not None]
        if items:
            users = np.concatenate([part.groups for part in parts if part.groups is not None])
            keys = np.concatenate(items)
            positive = ~np.isnan(labels[:, 0])
            return cls(item_labels(keys, positive), weights, users, keys)
        groups = [
            part.groups * len(parts) + index
            for index, part in enumerate(parts)
            if part.groups is not None
        ]
        return cls(labels, weights, np.concatenate(groups) if groups else None)

    def labelled(self) -> np.ndarray:
        """The numbers of the rows that have at least one label."""
        missing = np.isnan(self.labels)
        return np.flatnonzero(~(missing if missing.ndim == 1 else missing.all(axis=1)))

    def take(self, rows: np.ndarray) -> "Targets":
        optional = (self.weights, self.groups, self.items, self.is_barring)
        taken = [None if array is None else array[rows] for array in optional]
        return Targets(self.labels[rows], *taken)

    def units(self, rows: np.ndarray) -> np.ndarray:
        """Each row's unit for a bootstrap, numbered from 0: its group, or else the row itself."""
        if self.groups is None:
            return np.arange(len(rows))
        return np.unique(self.groups[rows], return_inverse=True)[1]

    def of_label(self, index: int) -> "Targets":
        return replace(self, labels=self.labels[:, index])

    def of_part(self, label: Label, index: int) -> "Targets":
        """The targets of `label.parts[index]`, whether `label` is one label or several."""
        return self.of_label(index) if label.task == "several" else self


def item_labels(items: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """The labels of retrieval, with shape (rows, 2). Rows that are not `positive` get NaN.

    The columns are the item's number among the positive rows, and the logarithm of its share of
    those rows. The numbers wrap around at _EXACT_FLOATS, so that a float32 holds them.
    """
    _, codes, counts = np.unique(items[positive], return_inverse=True, return_counts=True)
    labels = np.full((len(items), 2), np.nan, np.float32)
    labels[positive] = np.column_stack(
        [codes % _EXACT_FLOATS, np.log(counts / counts.sum())[codes]]
    )
    return labels


def read_labels(dataset: Dataset, label: Label) -> np.ndarray:
    """Each row's label, as in `Targets`. Without a label column, every row is positive."""
    if not label.columns:
        return np.ones(dataset.rows)
    labels = [np.zeros((0, label.size) if label.size > 1 else 0, np.float32)]
    for columns in dataset.batches(label.columns):
        encoded = []
        for part in label.parts:
            with reading(part.column, columns[part.column], "labels"):
                encoded.append(encode_label(part, columns[part.column]))
        labels.append(np.column_stack(encoded) if label.task == "several" else encoded[0])
    return np.concatenate(labels)


def read_targets(
    dataset: Dataset, label: Label, weight: str | None, group: str | None = None
) -> Targets:
    """Reads and checks the labels, and the columns `weight` and `group` if they are given."""
    targets = Targets(
        read_labels(dataset, label),
        _read_weights(dataset, weight) if weight else None,
        read_codes(dataset, group)[0] if group else None,
    )
    labelled = targets.labelled()
    if not len(labelled):
        cause = f"has no label in {label.column}" if dataset.rows else "returned no rows"
        raise Error(f"{dataset.title} {cause}. Check its filters and joins.")
    if skipped := dataset.rows - len(labelled):
        emit(Notice(f"Skipped {count_of(skipped, 'row')} with no label in {label.column}."))
    if targets.weights is not None:
        _check_weights(str(weight), targets.weights[labelled])
    return targets


def read_codes(dataset: Dataset, column: str) -> tuple[np.ndarray, pa.Array]:
    """Returns each row's index into the column's distinct values, and those values, sorted.

    NULL comes last.
    """
    parts = [plain(batch[column]) for batch in dataset.batches([column])] or [pa.nulls(0)]
    with reading(column, parts[0], "one value in each row"):
        values = pa.concat_arrays(parts)
        distinct = pc.unique(values).sort()
        codes = pc.index_in(values, distinct).to_numpy().astype(np.int64)
        if not is_text(distinct.type):
            return codes, distinct
    # Of several spellings of one id, the first stands for all.
    id_numbers = pc.dictionary_encode(
        written_ids(distinct), null_encoding="encode"
    ).indices.to_numpy()
    return id_numbers.astype(np.int64)[codes], distinct.take(
        np.unique(id_numbers, return_index=True)[1]
    )


def encode_label(label: Label, array: pa.Array) -> np.ndarray:
    """Converts one label's column to floats: class indexes or values, with NaN where missing.

    A rating with a threshold (`at_least`) instead becomes 1 if it is liked, and 0 if it is not or
    is missing.
    """
    if label.at_least is not None:
        return (floats(array) >= label.at_least).astype(np.float32)
    if label.task == "regression":
        if label.size > 1:
            values = read_matrix(Number(label.column, label.size, ","), array)
            is_known = np.isfinite(values).all(axis=1, keepdims=True)
        else:
            values = floats(array)
            is_known = np.isfinite(values)
        return np.where(is_known, values, np.nan)
    encoded = pc.dictionary_encode(plain(array), null_encoding="encode")
    values = encoded.dictionary.to_pylist()
    indexes = _class_indexes(label, values)
    unknown = [value for value, index in zip(values, indexes, strict=True) if index is None]
    if unknown:
        shown = listing((repr(str(value)) for value in unknown), limit=3)
        raise Error(
            f"The label {label.column} holds {shown}, and the model's "
            f"classes are {listing(map(spelled, label.classes))}. Filter out or map the other values."
        )
    return np.array(indexes, np.float32)[encoded.indices.to_numpy()]


def _class_indexes(label: Label, values: list[object]) -> list[float | None]:
    """The index of each value's class: NaN for a missing value, and None for an unknown one."""
    by_value: dict[object, int] = {value: index for index, value in enumerate(label.classes)}
    by_key = {class_key(value): index for value, index in by_value.items()}

    def index_of(value: object) -> float | None:
        if value is None or (isinstance(value, float) and not math.isfinite(value)):
            return math.nan
        return by_value.get(value, by_key.get(class_key(value)))

    return [index_of(value) for value in values]


def _read_weights(dataset: Dataset, column: str) -> np.ndarray:
    weights = [np.zeros(0, np.float32)]
    for columns in dataset.batches([column]):
        with reading(column, columns[column], "numbers"):
            weights.append(floats(columns[column]))
    return np.concatenate(weights)


def _check_weights(column: str, weights: np.ndarray) -> None:
    if bad_count := np.count_nonzero(~(np.isfinite(weights) & (weights >= 0))):
        raise Error(
            f"The weight {column} is NULL, negative or infinite in {count_of(int(bad_count), 'row')}. "
            "Weights must be numbers of 0 or more: use coalesce, or filter those rows out."
        )
    if not weights.any():
        raise Error(f"The weight {column} is 0 in every row, so no row counts.")
