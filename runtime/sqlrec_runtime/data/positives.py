"""What a retrieval model has for labels: who the user is, which item it is, and how popular."""

import numpy as np

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.labels import Targets, item_labels, read_targets
from sqlrec_runtime.data.row_keys import row_keys
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.columns import Category, Feature, Label, columns_of
from sqlrec_runtime.spec.values.id_rule import ID_RULE


class NoPositives(Error):
    pass


def targets_of(
    dataset: Dataset,
    label: Label,
    features: list[Feature],
    weight: str | None,
    group: str | None,
    id_rule: int,
) -> Targets:
    targets = read_targets(dataset, label, weight, group)
    if label.task != "retrieval":
        return targets
    positive = targets.labels == 1
    require_positives(dataset, np.flatnonzero(positive))
    users = (
        targets.groups
        if group
        else row_keys(dataset, _identity(features, "user"), as_ids=id_rule == ID_RULE)
    )
    item_columns = columns_of(each for each in features if each.group == "item")
    items = row_keys(dataset, item_columns, as_ids=id_rule == ID_RULE)
    return Targets(item_labels(items, positive), targets.weights, users, items)


def require_positives(dataset: Dataset, rows: np.ndarray) -> None:
    if not len(rows):
        raise NoPositives(
            f"{dataset.title} has no positive row, and retrieval learns from those alone."
        )


def _identity(features: list[Feature], side: str) -> list[str]:
    """A side's single ids, without the context that changes from row to row."""
    own = [each for each in features if each.group == side]
    ids = [
        each
        for each in own
        if isinstance(category := getattr(each, "category", None), Category) and not category.pooled
    ]
    return columns_of(ids or own)
