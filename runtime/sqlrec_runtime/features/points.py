"""Turns encoded rows into points in space, for models that need a plain matrix, such as k-means.

A point's coordinates are the row's numbers, and then one for each id of each indicator (multi-hot)
column.
"""

from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from sqlrec_runtime.features.encoded import Batch
from sqlrec_runtime.features.encoder import Encoder

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

Points: TypeAlias = "np.ndarray | csr_matrix"  # Sparse if there are indicators


def known_means(numbers: np.ndarray) -> np.ndarray:
    """Returns each column's mean, leaving out NULL and infinite values."""
    is_known = _is_known(numbers)
    return numbers.sum(axis=0, dtype=np.float64, where=is_known) / np.maximum(
        is_known.sum(axis=0), 1
    )


def points_of(encoder: Encoder, batch: Batch, means: np.ndarray | None = None) -> Points:
    """Returns the batch as (rows, coordinates).

    Unscaled numbers can be NULL or infinite. If `means` are given, they replace such values.
    """
    numbers = batch.numbers
    if means is not None:
        numbers = np.where(_is_known(numbers), numbers, means)
    if not encoder.indicators:
        return numbers
    from scipy import sparse

    rows, columns, values = encoder.indicator_cells(batch)
    places = (np.int32(rows), np.int32(columns))
    shape = (len(numbers), encoder.indicator_width)
    indicators = sparse.csr_array((values, places), shape, numbers.dtype)
    return sparse.hstack([sparse.csr_array(numbers), indicators], "csr")


def as_array(points: Points) -> np.ndarray:
    return points if isinstance(points, np.ndarray) else points.toarray()


def squared_distances(points: Points, others: Points) -> np.ndarray:
    """Returns the squared Euclidean distance of each pair, as (points, others)."""
    if isinstance(points, np.ndarray):
        # Centre them first. Far from 0, rounding the large squares would lose their difference.
        middle = others.mean(axis=0)
        points = points - middle
        others = others - middle
    squares = (points * points).sum(axis=1)[:, None] + (others * others).sum(axis=1)
    return np.maximum(squares - 2 * as_array(points @ others.T), 0)


def _is_known(numbers: np.ndarray) -> np.ndarray:
    return np.abs(numbers) < np.finfo(np.float32).max  # The encoder clips infinities to that.
