"""Measures a model of rows on validation rows that are already encoded, as early stopping needs.

Most models are measured row by row. A model of two towers (one gives user vectors, and one item
vectors) is measured by its lists: the ordinary pipeline makes them from those vectors.
"""

import numpy as np
import pyarrow as pa

from sqlrec_runtime.features.encoded import Examples
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.recommending.metrics import ListMeasures, measure_pipeline
from sqlrec_runtime.recommending.pipeline import Pipeline
from sqlrec_runtime.recommending.sources import DenseSource, Queries, batch_size_for
from sqlrec_runtime.scoring.scorer import HasTowers, Scorer

_MAX_SCORES = 2**35  # The most scores (users times items) that one measurement may compute


def measure_examples(
    model: Scorer, examples: Examples, names: list[str], quiet: bool = False
) -> dict[str, float | None]:
    """Returns the metrics of `names` on these examples. `quiet` is passed on to the metrics of rows."""
    # scikit-learn takes a second to import, which a run without validation need not wait for.
    from sqlrec_runtime.metrics.rows import measure

    targets = examples.targets.take(examples.rows)
    outputs = model.outputs(examples.data, examples.rows)
    losses = model.losses(examples.data, examples.rows, targets.labels, outputs)
    if model.objective.label.task != "retrieval":
        return measure(model.objective, outputs, targets, names, losses, quiet)
    return {"loss": float(losses.mean()), **measure_towers(model, examples, names).means()}


def measure_towers(
    model: Scorer, examples: Examples, names: list[str], max_scores: int = _MAX_SCORES
) -> ListMeasures:
    """Measures the lists of two towers for the users of `examples`.

    A list holds items of the training rows, less those that the user has there (where events have
    kinds, by a goal event). A user's list is made from their first row. If that would take more
    than `max_scores` scores, some users are left out.
    """
    assert isinstance(model, HasTowers)
    # The training rows, which may be none
    training = examples.known or examples._replace(rows=examples.rows[:0])
    # The rows whose items a list may hold
    listable = examples.known or examples
    item_rows = listable.rows if listable.others is None else listable.others
    item_rows = np.sort(item_rows)[::-1]  # An item is described by its last row.
    item_keys, last_rows = np.unique(_item_keys(listable, item_rows), return_index=True)
    item_vectors = model.vectors(listable.data, item_rows[last_rows], "item")
    rows = np.sort(examples.rows)
    user_keys, first_rows = np.unique(_user_keys(examples, rows), return_index=True)
    user_count = min(len(user_keys), max(1, max_scores // len(item_keys)))
    user_keys = user_keys[:user_count]
    user_vectors = model.vectors(examples.data, rows[first_rows[:user_count]], "user")

    def by_user(events: Examples) -> Histories:
        """Groups the rows' items by user. Items that no list can hold are numbered after the last."""
        owners = _positions(user_keys, _user_keys(events, events.rows))
        keys = _item_keys(events, events.rows)
        places = _positions(item_keys, keys)
        absent = np.flatnonzero(places < 0)
        places[absent] = len(item_keys) + np.unique(keys[absent], return_inverse=True)[1]
        return Histories.of(owners, places, user_count)

    barring = training
    is_barring = training.targets.is_barring  # Whether a row keeps its item off its user's list
    if is_barring is not None:
        barring = training._replace(rows=training.rows[is_barring[training.rows]])
    users = pa.table({"number": np.arange(user_count)})
    nothing = Histories.empty(user_count)
    queries = Queries(users, users, nothing, np.zeros(user_count, bool), by_user(barring))
    items = ItemIndex(pa.table({"key": item_keys}), ids=None)
    pipeline = Pipeline.plain(items, _VectorSource(user_vectors, item_vectors))
    return measure_pipeline(
        pipeline, queries, by_user(examples), names, _shares(training, item_keys)
    )


class _VectorSource(DenseSource):
    """Scores by products of ready vectors. A query's column `number` is its row of `user_vectors`."""

    is_thread_safe = True

    def __init__(self, user_vectors: np.ndarray, item_vectors: np.ndarray) -> None:
        self._user_vectors = user_vectors
        self._item_vectors = item_vectors

    @property
    def batch_size(self) -> int:
        return batch_size_for(len(self._item_vectors))

    def every_score(self, queries: Queries) -> np.ndarray:
        return self._user_vectors[queries.rows["number"].to_numpy()] @ self._item_vectors.T


def _user_keys(examples: Examples, rows: np.ndarray) -> np.ndarray:
    assert examples.targets.groups is not None
    return examples.targets.groups[rows]


def _item_keys(examples: Examples, rows: np.ndarray) -> np.ndarray:
    assert examples.targets.items is not None
    return examples.targets.items[rows]


def _positions(sorted_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Returns the position of each of `keys` in `sorted_keys`, or -1."""
    positions = sorted_keys.searchsorted(keys)
    return np.where(sorted_keys.take(positions, mode="clip") == keys, positions, -1)


def _shares(training: Examples, item_keys: np.ndarray) -> np.ndarray:
    """Returns, for each item, the share of the training's users who have it."""
    user_keys, users = np.unique(_user_keys(training, training.rows), return_inverse=True)
    pairs = np.unique(
        users * len(item_keys) + _positions(item_keys, _item_keys(training, training.rows))
    )
    return np.bincount(pairs % len(item_keys), minlength=len(item_keys)) / max(len(user_keys), 1)
