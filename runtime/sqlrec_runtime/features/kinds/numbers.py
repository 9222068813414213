"""Scales numeric features, single numbers or vectors, so that a model trains on any magnitude or skew.

The center and the spread come from quantiles, so outliers do not distort them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.values import read_matrix, reading
from sqlrec_runtime.spec.columns import Number

LINEAR_RANGE = 3.0  # Within about this many spreads of the center, the scaling is nearly linear.
LIMIT = 12.0  # The largest scaled value
_EXTREME = np.float32(np.sinh(LIMIT / LINEAR_RANGE))  # The argument of asinh that gives LIMIT
_NORMAL_10_TO_90 = 2.563  # Standard deviations from a normal's 10th percentile to its 90th


def number_values(feature: Number, columns: Mapping[str, pa.Array]) -> np.ndarray:
    """Reads the feature's column as (rows, feature.size), with NaN for NULL."""
    with reading(feature.column, columns[feature.column], "numbers"):
        return read_matrix(feature, columns[feature.column])


class ScalerState(TypedDict):
    center: list[float]
    spread: list[float]
    flags_nulls: bool


@dataclass(frozen=True)
class Scaler:
    """Maps x to 3 asinh((x - center) / spread / 3), within ±12: linear in the bulk, a log in the tails.

    NULL becomes 0. If training met NULLs, one more output is 1 where the input was NULL.
    """

    center: np.ndarray
    spread: np.ndarray
    flags_nulls: bool

    @classmethod
    def fit(cls, sample: np.ndarray, has_nulls: bool) -> "Scaler":
        center, spread = np.array([_center_and_spread(column) for column in sample.T]).T
        return cls(center, spread, has_nulls)

    @property
    def width(self) -> int:
        """The number of outputs: one for each element, and one for any NULL flag."""
        return len(self.center) + self.flags_nulls

    def scale(self, matrix: np.ndarray) -> np.ndarray:
        missing = np.isnan(matrix)
        values = scaled(matrix, self.center, self.spread, missing)
        return np.column_stack([values, missing.any(axis=1)]) if self.flags_nulls else values

    def to_json(self) -> ScalerState:
        center = self.center.tolist()
        spread = self.spread.tolist()
        return {"center": center, "spread": spread, "flags_nulls": self.flags_nulls}

    @classmethod
    def from_json(cls, state: ScalerState) -> "Scaler":
        return cls(np.array(state["center"]), np.array(state["spread"]), state["flags_nulls"])


def scaled(
    values: np.ndarray, center: np.ndarray, spread: np.ndarray, missing: np.ndarray
) -> np.ndarray:
    """Applies the formula of `Scaler`, in float32. Where `missing` is true, the result is 0."""
    with np.errstate(over="ignore"):
        standard = values - center
        standard /= spread * LINEAR_RANGE
        standard = standard.astype(np.float32)
    # asinh(x) = sign(x) log(|x| + sqrt(x² + 1)). NumPy's log is faster, as it has vector instructions.
    sizes = np.minimum(np.abs(standard), _EXTREME)
    sizes += np.sqrt(np.square(sizes) + 1)
    np.copysign(np.log(sizes, out=sizes), standard, out=sizes)
    sizes *= LINEAR_RANGE
    sizes[missing] = 0
    return sizes


def _center_and_spread(column: np.ndarray) -> tuple[float, float]:
    """Returns the median, and an estimate of the standard deviation that outliers do not sway."""
    values = np.clip(column[np.isfinite(column)], -1e300, 1e300)
    if not len(values):
        return 0.0, 1.0
    low, center, high = np.quantile(values, [0.1, 0.5, 0.9])
    if high > low:
        return center, (high - low) / _NORMAL_10_TO_90
    # Mostly one value: measure the others' distance from it.
    distances = np.abs(values[values != center] - center)
    return center, float(np.median(distances)) if len(distances) else max(abs(center), 1.0)
