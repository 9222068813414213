"""What a retrieval model has for labels: who the user is, which item it is, and how popular."""

import numpy as np

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.labels import Targets, read_targets
from sqlrec_runtime.data.row_keys import row_keys
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.columns import Category, Feature, Label, columns_of

_EXACT_FLOATS = 2**24


def targets_of(
    dataset: Dataset, label: Label, features: list[Feature], weight: str | None, group: str | None
) -> Targets:
    targets = read_targets(dataset, label, weight, group)
    if label.task != "retrieval":
        return targets
    positive = targets.labels == 1
    if not positive.any():
        raise Error(f"{dataset.title} has no positive row, and TwoTower learns from those alone.")
    users = targets.groups if group else row_keys(dataset, _identity(features, "user"))
    items = row_keys(dataset, columns_of(each for each in features if each.group == "item"))
    _, codes, counts = np.unique(items[positive], return_inverse=True, return_counts=True)
    labels = np.full((dataset.rows, 2), np.nan, np.float32)
    labels[positive] = np.column_stack(
        [codes % _EXACT_FLOATS, np.log(counts / counts.sum())[codes]]
    )
    return Targets(labels, targets.weights, users, items)


def _identity(features: list[Feature], side: str) -> list[str]:
    """A side's single ids, without the context that changes from row to row."""
    own = [each for each in features if each.group == side]
    ids = [
        each
        for each in own
        if isinstance(category := getattr(each, "category", None), Category) and not category.pooled
    ]
    return columns_of(ids or own)
