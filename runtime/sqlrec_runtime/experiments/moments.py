"""Estimates the difference between two arms of an A/B test from each arm's means and covariances.

A unit is what was assigned to an arm, usually a user. A metric is a mean over the units, or the
ratio of two sums. Variables "from before" were measured before the experiment. Subtracting what
they predict (CUPED) takes noise out of the difference. `sums.py` makes the `Moments`, and
`intervals.py` turns a `Difference` into an interval.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

# Relative errors of rounding. About this share is left of a variance that the denominator or the
# variables from before explain in full.
_ROUNDING_OF_VARIANCES = 1e-12
_ROUNDING_OF_MEANS = 1e-14
# The factor on the informative share of one arm alone. An arm that has not met the metric's large
# values yet overstates that share.
_TRUST_IN_ONE_ARM = 1 / 3
_LEAST_UNITS_PER_SLOPE = 10  # With fewer for each variable from before, CUPED is left out.


@dataclass(frozen=True)
class Moments:
    """One arm's summary of one metric.

    Its variables are, in order: the metric, its denominator if it has one, and those from before.
    """

    units: int
    means: np.ndarray  # (variables,)
    # (variables, variables): the sums of the products of the deviations from the means
    products: np.ndarray
    has_denominator: bool
    # The metric's own smallest value, largest value and mean absolute value
    lowest: float
    highest: float
    mean_size: float
    mean_gap: float = 0.0  # Of a ratio: the mean distance between the metric and its denominator

    @classmethod
    def of_no_units(cls) -> "Moments":
        return cls(
            units=0,
            means=np.zeros(1),
            products=np.zeros((1, 1)),
            has_denominator=False,
            lowest=0.0,
            highest=0.0,
            mean_size=0.0,
        )

    @property
    def first_before(self) -> int:
        """The index of the first variable from before."""
        return 2 if self.has_denominator else 1

    @property
    def mean(self) -> float | None:
        """The arm's value of the metric, or None if it has none. A ratio is that of the two sums."""
        denominator = self.means[1] if self.has_denominator else 1.0
        if not self.units or not denominator:
            return None
        return float(self.means[0] / denominator)

    def weights(self) -> np.ndarray:
        """Returns the gradient of `mean` in the variables' means (the delta method, for a ratio)."""
        weights = np.zeros(len(self.means))
        weights[0] = 1.0
        if self.has_denominator:
            weights[1] = -self.means[0] / self.means[1]
            weights /= self.means[1]
        return weights


class Difference(NamedTuple):
    """An arm's mean less the control's, adjusted for the variables from before, and its precision."""

    value: float
    variance: float
    degrees_of_freedom: float
    # The variance if the units of both arms vary alike, as they do when there is no difference
    pooled_variance: float
    even_units: float  # Two equal arms with this many units in all would be as precise.
    fewest_units: int  # Of the smaller arm
    most_units: int
    # The function `informative_share` of both arms together, or 1 if the metric is constant. It is
    # raised to _TRUST_IN_ONE_ARM times the smaller arm's own share, if that is more. For interleaving
    # it is the share of the units that are not ties.
    informative_share: float


def differences(arms: Mapping[str, Moments], control: str) -> dict[str, Difference]:
    """Returns each arm's difference from the control, by the arm's name.

    An arm is left out if it has no mean, or too few units for a variance. If the control is such an
    arm, the result is empty.
    """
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
    """Returns the share of wins less the share of losses, or None with under two units.

    This is for interleaving, where each unit is in both arms and is a win, a loss or a tie.
    """
    if units < 2:
        return None
    mean = (wins - losses) / units
    decided_share = (wins + losses) / units
    variance = (decided_share - mean**2) / (units - 1)
    return Difference(
        value=mean,
        variance=variance,
        degrees_of_freedom=units - 1,
        pooled_variance=variance,
        even_units=units,
        fewest_units=units,
        most_units=units,
        informative_share=decided_share,
    )


def informative_share(*arms: Moments) -> float | None:
    """Returns the share of the units that inform the metric's mean, or None if it is constant.

    The share is small if most units have the same value, so that a few others decide the mean.
    For a flag it is the rate of the rarer value. For revenue it is somewhat under the share of
    buyers. It is Kish's effective sample size as a share of the units, computed for the values'
    distances from zero, from the lowest value and from the highest. A ratio has a fourth distance,
    that between the metric and its denominator. The smallest result counts.
    """
    units = np.array([arm.units for arm in arms])
    shares = units / units.sum()
    means = shares @ np.array([arm.means for arm in arms])
    covariances = np.zeros_like(arms[0].products)
    for arm in arms:
        offsets = arm.means - means
        covariances += (arm.products + arm.units * np.outer(offsets, offsets)) / units.sum()
    mean = means[0]
    variance = covariances[0, 0]
    lowest = min(arm.lowest for arm in arms)
    highest = max(arm.highest for arm in arms)
    # Pairs of a mean distance and the mean of its square
    distances = []
    if lowest < highest:
        distances.append((shares @ [arm.mean_size for arm in arms], mean**2 + variance))
        distances += [(gap, gap**2 + variance) for gap in (mean - lowest, highest - mean)]
    if mean_gap := shares @ [arm.mean_gap for arm in arms]:  # A rate may also lie near 100%.
        gap_variance = variance - 2 * covariances[0, 1] + covariances[1, 1]
        distances.append((mean_gap, (mean - means[1]) ** 2 + gap_variance))
    return min((float(size**2 / square) for size, square in distances if square > 0), default=None)


def chance_of_head_starts(arms: Iterable[Moments]) -> np.ndarray:
    """Returns, for each variable from before, the p-value of the differences among the arms' means.

    A small one says that the arms already differed before the experiment.
    """
    filled = [arm for arm in arms if arm.units]
    if len(filled) < 2:
        return np.zeros(0)
    before = slice(filled[0].first_before, None)
    units = np.array([arm.units for arm in filled])
    means = np.array([arm.means[before] for arm in filled])
    between = units @ (means - units @ means / units.sum()) ** 2
    total = between + np.sum([np.diag(arm.products)[before] for arm in filled], axis=0)
    is_varied = np.ptp(means, axis=0) > 0
    statistic = np.divide(
        between * (units.sum() - 1), total, out=np.zeros(len(total)), where=is_varied
    )
    return special.chdtrc(len(filled) - 1, statistic)


def _slopes(arms: list[Moments]) -> np.ndarray:
    """Returns the slopes of the metric's regression on the variables from before, within the arms.

    This is CUPED (Deng and others, 2013).
    """
    before = slice(arms[0].first_before, None)
    among_before = sum(arm.products[before, before] for arm in arms)
    with_metric = sum(arm.products[before] @ arm.weights() for arm in arms)
    count = len(arms[0].means[before])
    # A regression on too few units would explain their noise away.
    if not count or sum(arm.units - 1 for arm in arms) < _LEAST_UNITS_PER_SLOPE * count:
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
    unit_variances, rounding = np.transpose(
        [_variance_of_a_unit(moments, slopes) for moments in (arm, control)]
    )
    mean_variances = unit_variances / units
    variance = float(mean_variances.sum())
    value = arm.mean - control.mean - head_start
    # A difference that rounding alone could cause counts as none.
    if abs(value) <= np.sqrt(rounding @ (1 / units)) + _ROUNDING_OF_MEANS * abs(control.mean):
        value = 0.0
    # Welch and Satterthwaite's approximation
    degrees = units.sum()
    if variance:
        degrees = 1 / ((mean_variances / variance) ** 2 / (units - 1)).sum()
    pooled = unit_variances @ (units - 1) / (units.sum() - 2)
    smaller, larger = sorted((arm, control), key=lambda moments: moments.units)
    share = informative_share(arm, control) or 1.0
    if share < _TRUST_IN_ONE_ARM:  # The smaller arm may have far more of the metric than the other.
        share = max(share, _TRUST_IN_ONE_ARM * (informative_share(smaller) or 0.0))
    return Difference(
        value=value,
        variance=variance,
        degrees_of_freedom=float(degrees),
        pooled_variance=float(pooled * (1 / units).sum()),
        even_units=float(4 / (1 / units).sum()),
        fewest_units=smaller.units,
        most_units=larger.units,
        informative_share=share,
    )


def _variance_of_a_unit(arm: Moments, slopes: np.ndarray) -> tuple[float, float]:
    """Returns the adjusted metric's variance among the arm's units, and what rounding could cause.

    A variance that is no larger than the second value is returned as 0.
    """
    weights = arm.weights()
    weights[arm.first_before :] = -slopes
    variance = float(weights @ arm.products @ weights) / (arm.units - 1)
    rounding = _ROUNDING_OF_VARIANCES * float(weights**2 @ np.diag(arm.products)) / (arm.units - 1)
    return (variance if variance > rounding else 0.0), rounding
