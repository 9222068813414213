"""Confidence intervals of metrics, by the bootstrap.

A *unit* is what is resampled: a row, a user, or a group of rows.
"""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np

from sqlrec_runtime.errors import Error
from sqlrec_runtime.reporting import Meter

_RESAMPLES = (200, 1000)  # The fewest and the most resamples
_RESAMPLED_ROWS = 50_000_000  # Within those limits, all resamples together have this many rows.

# Computes a metric, given how many times each unit counts
Reweighed = Callable[[np.ndarray], float]


def mean_of(values: np.ndarray) -> Reweighed:
    return partial(_weighted_mean, values)


def interval(measure: Reweighed, units: int, rows: int) -> tuple[float, float]:
    """Returns the 95% interval of a metric.

    The units have `rows` rows in all, which sets the cost.

    Raises an Error if there are fewer than two units.
    """
    if units < 2:
        raise Error(
            "An interval needs at least two rows, or two users or values of validation.group."
        )
    count = int(np.clip(_RESAMPLED_ROWS // rows, *_RESAMPLES))
    meter = Meter("Resampling", count * rows)
    random = np.random.default_rng(0)
    values = []
    with warnings.catch_warnings(action="ignore"):
        for _ in range(count):
            counts = np.bincount(random.integers(units, size=units), minlength=units)
            values.append(measure(counts.astype(np.float64)))
            meter.advance(rows)
        low, high = np.nanquantile(values, [0.025, 0.975])
    return float(low), float(high)


def _weighted_mean(values: np.ndarray, counts: np.ndarray) -> float:
    return float(np.average(values, weights=counts))
