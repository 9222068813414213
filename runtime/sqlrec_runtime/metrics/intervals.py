"""How far a metric might be from its value, had the rows or users been others."""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np

from sqlrec_runtime.errors import Error
from sqlrec_runtime.reporting import Meter

_RESAMPLES = (200, 1000)
_RESAMPLED_ROWS = 50_000_000

# The metric, when each unit counts so many times
Reweighed = Callable[[np.ndarray], float]


def mean_of(values: np.ndarray) -> Reweighed:
    return partial(_weighted_mean, values)


def interval(measure: Reweighed, units: int, rows: int) -> tuple[float, float]:
    """The bootstrap's middle 95%."""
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
