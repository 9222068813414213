"""Labels and row weights as arrays."""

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

_EXACT_FLOATS = 2**24


@dataclass(frozen=True)
class Targets:
    labels: np.ndarray  # A class's index or a value; NaN where there is none
    weights: np.ndarray | None
    groups: np.ndarray | None = None  # A number for each value of validation.group
    items: np.ndarray | None = None  # For retrieval: one for each item
    # For retrieval: the rows that keep their item off the user's list, unless all do
    is_barring: np.ndarray | None = None

    @classmethod
    def joined(cls, parts: list["Targets"]) -> "Targets":
        """The parts end to end. They share no group, and rows without a weight weigh 1."""
        labels = np.concatenate([part.labels for part in parts])
        weights = None
        if any(part.weights is not None for part in parts):
            each = [np.ones(len(p.labels)) if p.weights is None else p.weights for p in parts]
            weights = np.concatenate(each)
        if items := [part.items for part in parts if part.items is not None]:
            users = np.concatenate([part.groups for part in parts if part.groups is not None])
            keys = np.concatenate(items)
            positive = ~np.isnan(labels[:, 0])
            return cls(item_labels(keys, positive), weights, users, keys)
        groups = [p.groups * len(parts) + i for i, p in enumerate(parts) if p.groups is not None]
        return cls(labels, weights, np.concatenate(groups) if groups else None)

    def labelled(self) -> np.ndarray:
        missing = np.isnan(self.labels)
        return np.flatnonzero(~(missing if missing.ndim == 1 else missing.all(axis=1)))

    def take(self, rows: np.ndarray) -> "Targets":
        others = (self.weights, self.groups, self.items, self.is_barring)
        return Targets(
            self.labels[rows], *(None if each is None else each[rows] for each in others)
        )

    def units(self, rows: np.ndarray) -> np.ndarray:
        """What a bootstrap resamples, numbered from 0: these rows' groups, or else each row."""
        if self.groups is None:
            return np.arange(len(rows))
        return np.unique(self.groups[rows], return_inverse=True)[1]

    def of_label(self, index: int) -> "Targets":
        return replace(self, labels=self.labels[:, index])

    def of_part(self, label: Label, index: int) -> "Targets":
        """The targets of `label.parts[index]`, whether `label` is one label or several."""
        return self.of_label(index) if label.task == "several" else self


def item_labels(items: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """For retrieval: each positive row's item, numbered among these rows, and the log of its share."""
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
    """Each row's index into the column's distinct values, which are in order, with NULL last."""
    parts = [plain(batch[column]) for batch in dataset.batches([column])] or [pa.nulls(0)]
    with reading(column, parts[0], "one value in each row"):
        values = pa.concat_arrays(parts)
        distinct = pc.unique(values).sort()
        codes = pc.index_in(values, distinct).to_numpy().astype(np.int64)
        if not is_text(distinct.type):
            return codes, distinct
    # Of several spellings of one id, the first stands for all.
    same = pc.dictionary_encode(written_ids(distinct), null_encoding="encode").indices.to_numpy()
    return same.astype(np.int64)[codes], distinct.take(np.unique(same, return_index=True)[1])


def encode_label(label: Label, array: pa.Array) -> np.ndarray:
    if label.at_least is not None:
        return (floats(array) >= label.at_least).astype(np.float32)
    if label.task == "regression":
        is_vector = label.size > 1
        values = (
            read_matrix(Number(label.column, label.size, ","), array)
            if is_vector
            else floats(array)
        )
        is_known = (
            np.isfinite(values).all(axis=1, keepdims=True) if is_vector else np.isfinite(values)
        )
        return np.where(is_known, values, np.nan)
    encoded = pc.dictionary_encode(plain(array), null_encoding="encode")
    values = encoded.dictionary.to_pylist()
    indexes = _class_indexes(label, values)
    if unknown := [value for value, index in zip(values, indexes, strict=True) if index is None]:
        shown = listing((repr(str(value)) for value in unknown), 3)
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
    if bad := np.count_nonzero(~(np.isfinite(weights) & (weights >= 0))):
        raise Error(
            f"The weight {column} is NULL, negative or infinite in {count_of(int(bad), 'row')}. "
            "Weights must be numbers of 0 or more: use coalesce, or filter those rows out."
        )
    if not weights.any():
        raise Error(f"The weight {column} is 0 in every row, so no row counts.")
