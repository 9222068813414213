"""What an arm's units say of one metric, in a few numbers, and the difference between two arms."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# Rounding can leave nothing of a variance that the adjustments explain in full.
_LEAST_SHARE_OF_VARIANCE = 1e-12


@dataclass(frozen=True)
class Moments:
    """Its variables are the metric, then its denominator if it has one, then those from before."""

    units: int
    means: np.ndarray
    products: np.ndarray  # The sums of the products of the variables' deviations from their means
    has_denominator: bool
    # The metric's own smallest value, largest value and mean absolute value
    lowest: float
    highest: float
    mean_size: float

    @classmethod
    def of_no_units(cls) -> "Moments":
        return cls(0, np.zeros(1), np.zeros((1, 1)), False, 0.0, 0.0, 0.0)

    @property
    def first_before(self) -> int:
        return 2 if self.has_denominator else 1

    @property
    def mean(self) -> float | None:
        """With a denominator, it is the ratio of the two sums."""
        denominator = self.means[1] if self.has_denominator else 1.0
        if not self.units or not denominator:
            return None
        return float(self.means[0] / denominator)

    def weights(self) -> np.ndarray:
        """How much each variable moves the mean. For a ratio, this is the delta method."""
        weights = np.zeros(len(self.means))
        weights[0] = 1.0
        if self.has_denominator:
            weights[1] = -self.means[0] / self.means[1]
            weights /= self.means[1]
        return weights


class Difference(NamedTuple):
    """An arm's mean less the control's."""

    value: float
    variance: float
    degrees_of_freedom: float
    # The variance if the units of both arms vary alike, as they do when there is no difference
    pooled_variance: float
    even_units: float  # Two equal arms with this many units in all would be as precise.
    fewest_units: int  # Of the smaller arm
    informative_share: float  # See `informative_share`.


def differences(arms: Mapping[str, Moments], control: str) -> dict[str, Difference]:
    """For each other arm that has enough units for a variance, if the control has too."""
    usable = {name: arm for name, arm in arms.items() if arm.units > 1 and arm.mean is not None}
    if control not in usable:
        return {}
    slopes = _slopes(list(usable.values()))
    return {
        name: _difference(arm, usable[control], slopes)
        for name, arm in usable.items()
        if name != control
    }


def paired_difference(wins: int, losses: int, units: int) -> Difference | None:
    """Each unit is in both arms, and is a win, a loss or a tie."""
    if units < 2:
        return None
    mean = (wins - losses) / units
    decided_share = (wins + losses) / units
    variance = (decided_share - mean**2) / (units - 1)
    return Difference(mean, variance, units - 1, variance, units, units, decided_share)


def informative_share(first: Moments, second: Moments) -> float:
    """The share of the units that carry the metric, which is 1 unless it is rare or skewed.

    For a flag it is the rate of the rarer value. For revenue it is somewhat under the share of
    buyers. This is Kish's effective sample size, of the distances from zero and from each end.
    """
    units = first.units + second.units
    mean = (first.units * first.means[0] + second.units * second.means[0]) / units
    mean_size = (first.units * first.mean_size + second.units * second.mean_size) / units
    squares = sum(
        arm.products[0, 0] + arm.units * (arm.means[0] - mean) ** 2 for arm in (first, second)
    )
    lowest = min(first.lowest, second.lowest)
    highest = max(first.highest, second.highest)
    if lowest == highest or not squares:
        return 1.0
    variance = squares / units
    from_ends = [gap**2 / (gap**2 + variance) for gap in (mean - lowest, highest - mean)]
    return float(min(mean_size**2 / (mean**2 + variance), *from_ends))


def _slopes(arms: list[Moments]) -> np.ndarray:
    """CUPED (Deng and others, 2013): how the metric follows each earlier variable, within the arms."""
    before = slice(arms[0].first_before, None)
    among_before = sum(arm.products[before, before] for arm in arms)
    with_metric = sum(arm.products[before] @ arm.weights() for arm in arms)
    count = len(arms[0].means[before])
    # A regression on too few units would explain their noise away.
    if not count or sum(arm.units - 1 for arm in arms) < 10 * count:
        return np.zeros(count)
    # On one scale, a column in cents does not hide a column of flags.
    scales = np.sqrt(np.diag(among_before))
    scales[scales == 0] = 1.0
    correlations = among_before / np.outer(scales, scales)
    return np.linalg.lstsq(correlations, with_metric / scales, rcond=1e-10)[0] / scales


def _difference(arm: Moments, control: Moments, slopes: np.ndarray) -> Difference:
    assert arm.mean is not None and control.mean is not None
    before = slice(arm.first_before, None)
    head_start = float(slopes @ (arm.means[before] - control.means[before]))
    units = np.array([arm.units, control.units], np.float64)
    of_a_unit = np.array([_variance_of_a_unit(each, slopes) for each in (arm, control)])
    of_the_means = of_a_unit / units
    variance = float(of_the_means.sum())
    # Welch and Satterthwaite's approximation
    degrees = 1 / ((of_the_means / variance) ** 2 / (units - 1)).sum() if variance else units.sum()
    pooled = np.average(of_a_unit, weights=units - 1)
    return Difference(
        value=arm.mean - control.mean - head_start,
        variance=variance,
        degrees_of_freedom=float(degrees),
        pooled_variance=float(pooled * (1 / units).sum()),
        even_units=float(4 / (1 / units).sum()),
        fewest_units=min(arm.units, control.units),
        informative_share=informative_share(arm, control),
    )


def _variance_of_a_unit(arm: Moments, slopes: np.ndarray) -> float:
    weights = arm.weights()
    weights[arm.first_before :] = -slopes
    least = _LEAST_SHARE_OF_VARIANCE * (weights**2 @ np.diag(arm.products))
    return float(max(weights @ arm.products @ weights, least)) / (arm.units - 1)
