"""Works out how much each event counts, from its row's weight, its label and its kind.

An event is a user's interaction with an item. Its kind, such as 'view' or 'purchase', has a role:
it is the goal, evidence for the goal, a dislike, or an undo. An event of weight 0 was seen but not
liked. `events.py` builds its logs with these functions.
"""

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.labels import encode_label
from sqlrec_runtime.data.values import floats, plain, reading
from sqlrec_runtime.errors import Error
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.kinds import (
    EVIDENCE,
    GOAL,
    UNDO,
    EventArrays,
    roles_of,
    weights_of,
)
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.lists.event_columns import EventColumns
from sqlrec_runtime.spec.values.names import ColumnNames


def row_weights(
    rows: pa.Table, columns: EventColumns, label: Label, roles: np.ndarray
) -> np.ndarray:
    """Returns each row's weight, which is 1 by default, and 0 if its label says "not liked".

    Raises an Error if a weight is missing, negative or infinite.
    """
    names = ColumnNames(rows.column_names)
    weights = np.ones(len(rows), np.float32)
    weight_column = names.find(columns.weight) if columns.weight else None
    if weight_column:
        with reading(weight_column, rows[weight_column], "numbers"):
            weights = floats(rows[weight_column]).astype(np.float32)
        weights[roles == UNDO] = 1  # An undo may hold a negative quantity, which nothing reads.
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise Error(
                f"The weight {weight_column} must be a number of 0 or more in every row. Use "
                "coalesce or a filter in the query."
            )
    label_column = names.find(label.column) if label.column else None
    if label_column:
        labels = rows[label_column]
        with reading(label_column, labels, "labels"):
            is_liked = encode_label(label, plain(labels)) == 1
        # A view has no rating, and is evidence all the same.
        is_unrated = (roles == EVIDENCE) & labels.is_null().to_numpy(zero_copy_only=False)
        weights = weights * (is_liked | is_unrated)
    return weights


def histories_of(
    columns: EventColumns,
    users: np.ndarray,
    items: np.ndarray,
    count: int,
    weights: np.ndarray,
    times: np.ndarray | None,
    kinds: np.ndarray | None,
) -> Histories:
    """Groups events into `count` users' histories, with the roles and the weights of their kinds.

    Undo events are not applied yet.
    """
    # A model that was saved without baskets takes each event alone, and so is given no times.
    times = times if columns.has_baskets else None
    if kinds is None:
        return Histories.of(users, items, count, weights, times)
    weights = weights * weights_of(kinds, columns.kinds)
    roles = roles_of(kinds, columns.kinds)
    return Histories.of(users, items, count, weights, times, roles, kinds)


def event_arrays(
    columns: EventColumns,
    users: np.ndarray,
    items: np.ndarray,
    weights: np.ndarray,
    times: np.ndarray | None,
    kinds: np.ndarray | None,
) -> EventArrays:
    """Returns the events as flat arrays with their roles. Without kinds, each is a goal event."""
    roles = np.full(len(users), GOAL, np.int8) if kinds is None else roles_of(kinds, columns.kinds)
    return EventArrays(users, items, times, roles, weights > 0)


def user_shares(histories: Histories, item_count: int) -> np.ndarray:
    """Returns, for each item, the share of the users who like it.

    Where events have kinds, a user counts by their summed weight on the item, up to 1. So one who
    has only viewed it counts as a fraction.
    """
    matrix = histories.matrix(item_count)
    fractions = None if histories.roles is None else np.minimum(matrix.data, 1)
    users = np.bincount(matrix.indices, fractions, item_count)
    return (users / max(len(histories), 1)).astype(np.float32)
