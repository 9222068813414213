"""Intervals for a difference, when they may decide, and the check of the split."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from sqlrec_runtime.experiments.moments import Difference

ERROR_RATE = 0.05
BROKEN_SPLIT = 0.001  # A split whose p-value is under this is broken.
LEAST_UNITS = 100
LEAST_INFORMATIVE_UNITS = 10
MAX_GROWTH = 1000

# A sequence is at its narrowest, compared with a single look, near this many units. It widens
# only slowly after that.
_NARROWEST_AT_UNITS = 5000
# Student's quantile is about the normal one, z, times 1 + (z² + 1) / 4 / degrees. Here z is near 4.
_WIDENING = 4.25


@dataclass(frozen=True)
class Intervals:
    error_rate: float
    is_final: bool  # Whether there is one planned look, rather than any number of them

    def margin(self, difference: Difference, growth: float = 1.0) -> float:
        """Half an interval's width, if there were `growth` times as many units."""
        # A small arm that has not met its rare large values yet understates its own variance.
        variance = max(difference.variance, difference.pooled_variance)
        if self.is_final:
            if not _is_lopsided(difference):
                variance = difference.variance
            degrees = difference.degrees_of_freedom * growth
            errors = float(special.stdtrit(degrees, 1 - self.error_rate / 2))
            return errors * math.sqrt(variance / growth)
        errors = self._errors_of_a_sequence(difference.even_units * growth)
        # The variance of a rare metric rests on few units, so the margin widens as Student's does.
        degrees = max(1.0, 2 * difference.fewest_units * growth * difference.informative_share)
        errors *= 1 + _WIDENING / degrees
        return errors * math.sqrt(variance / growth)

    def decides(self, difference: Difference, growth: float = 1.0) -> bool:
        has_enough = difference.fewest_units * growth >= least_units(difference)
        return has_enough and abs(difference.value) > self.margin(difference, growth)

    def growth_needed(self, difference: Difference) -> float | None:
        """How many times as many units would decide this difference. None if MAX_GROWTH would not."""
        too_few = 1.0
        enough = float(MAX_GROWTH)
        if not self.decides(difference, enough):
            return None
        while enough > too_few * 1.002:
            middle = math.sqrt(too_few * enough)
            if self.decides(difference, middle):
                enough = middle
            else:
                too_few = middle
        return enough

    def _errors_of_a_sequence(self, units: float) -> float:
        """The margin in standard errors, which is 3 or more where a single look has 1.96.

        It is the asymptotic confidence sequence of Waudby-Smith and others, "Time-uniform central
        limit theory and asymptotic confidence sequences".
        """
        evidence = -2 * math.log(self.error_rate)
        time = (evidence + math.log(evidence + 1)) * units / _NARROWEST_AT_UNITS
        return math.sqrt((time + 1) / time * (math.log(time + 1) + evidence))


def least_units(difference: Difference) -> float:
    """What each arm needs for a verdict. With fewer, a mean is not normally distributed."""
    share = difference.informative_share
    return max(LEAST_UNITS, LEAST_INFORMATIVE_UNITS / share) if share else LEAST_UNITS


def _is_lopsided(difference: Difference) -> bool:
    """Whether Welch's interval would err too often. In even arms, the two skews cancel."""
    share = difference.informative_share
    is_uneven = difference.most_units > 1.5 * difference.fewest_units
    return is_uneven and share < 0.25 and share * difference.fewest_units < 100


def split_p_value(counts: Sequence[int], shares: Sequence[float]) -> float:
    """The chance of arms at least this far from their shares, if only chance decided."""
    total = sum(counts)
    if not total:
        return 1.0
    planned = np.array(shares, np.float64) / sum(shares)
    if len(counts) == 2:  # The exact test also holds for the first few units of a small arm.
        tails = special.betainc(np.maximum(counts, 1), total - np.array(counts) + 1, planned)
        return min(1.0, 2 * float(np.where(counts, tails, 1.0).min()))
    expected = planned * total
    return float(special.chdtrc(len(counts) - 1, ((counts - expected) ** 2 / expected).sum()))
