"""Reads a dataset's targets, with the special targets of a retrieval model such as TwoTower.

A retrieval model learns only from positive rows. In place of a label, each has its user, its item,
and the item's popularity.

*Targets* are a dataset's labels, row weights and groups (see labels.py). A feature's *group* or
*side* is the role after FOR in its COLUMN clause: user or item.
"""

import numpy as np

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.labels import Targets, item_labels, read_targets
from sqlrec_runtime.data.row_keys import id_keys
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.columns import Category, Feature, Label, columns_of
from sqlrec_runtime.spec.values.id_rule import ID_RULE


class NoPositives(Error):
    """The data has no positive row. Online training catches this, to skip one slice."""

    pass


def targets_of(
    dataset: Dataset,
    label: Label,
    features: list[Feature],
    weight: str | None,
    group: str | None,
    id_rule: int,
) -> Targets:
    """Reads the targets for any task. `weight` and `group` are columns, if there are any.

    For retrieval, the targets' groups are the users, unless `group` names another column.
    """
    targets = read_targets(dataset, label, weight, group)
    if label.task != "retrieval":
        return targets
    positive = targets.labels == 1
    require_positives(dataset, np.flatnonzero(positive))
    tidy_spaces = id_rule == ID_RULE
    user_columns = _identity(features, "user")
    users = targets.groups if group else id_keys(dataset, user_columns, tidy_spaces)
    item_columns = columns_of(each for each in features if each.group == "item")
    items = id_keys(dataset, item_columns, tidy_spaces)
    return Targets(item_labels(items, positive), targets.weights, users, items)


def require_positives(dataset: Dataset, rows: np.ndarray) -> None:
    if not len(rows):
        raise NoPositives(
            f"{dataset.title} has no positive row, and retrieval learns from those alone."
        )


def _identity(features: list[Feature], side: str) -> list[str]:
    """The columns that identify a user or an item: its single ids, or else all its columns.

    Context that changes from row to row is thus left out where possible.
    """
    side_features = [feature for feature in features if feature.group == side]
    ids = []
    for feature in side_features:
        category = getattr(feature, "category", None)
        if isinstance(category, Category) and not category.pooled:
            ids.append(feature)
    return columns_of(ids or side_features)
