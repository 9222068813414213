"""Confidence intervals for the difference between two arms of an A/B test, and the test of its split.

A unit is what was assigned to an arm, usually a user. A look is one reading of the result. With one
planned look, the interval is Welch's. Otherwise it comes from a confidence sequence, which is wider
but holds however often one looks. The informative share is the share of the units that carry the
metric, such as the buyers for revenue.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from sqlrec_runtime.experiments.moments import Difference

ERROR_RATE = 0.05  # The chance that an interval misses the truth, which makes it one of 95%
BROKEN_SPLIT = 0.001  # A split whose p-value is under this is broken.
# What each arm needs for a verdict
LEAST_UNITS = 100
LEAST_INFORMATIVE_UNITS = 10
MAX_GROWTH = 1000  # `growth_needed` looks up to this many times the present units.

# A sequence is at its narrowest, compared with a single look, near this many units. It widens
# only slowly after that.
_NARROWEST_AT_UNITS = 5000
# Student's quantile is about the normal one, z, times 1 + (z² + 1) / 4 / degrees. This constant is
# (z² + 1) / 4 for a sequence's usual z of 4.
_WIDENING = 4.25
_GROWTH_PRECISION = 1.002  # The bisection stops when its ends are within this factor.

# Welch's interval errs too often if the arms' sizes differ by over _UNEVEN_FACTOR, and the metric is
# rare: under _RARE_SHARE of the units carry it, and under _FEW_INFORMATIVE_UNITS in the smaller arm.
_UNEVEN_FACTOR = 1.5
_RARE_SHARE = 0.25
_FEW_INFORMATIVE_UNITS = 100


@dataclass(frozen=True)
class Intervals:
    """Makes intervals that miss the true difference with the chance `error_rate`."""

    error_rate: float
    is_final: bool  # Whether there is one planned look, rather than any number of them

    def margin(self, difference: Difference, growth: float = 1.0) -> float:
        """Returns half the interval's width, supposing that there were `growth` times as many units."""
        # A small arm that has not met its rare large values yet understates its own variance.
        variance = max(difference.variance, difference.pooled_variance)
        if self.is_final:
            if not _is_lopsided(difference):
                variance = difference.variance
            degrees = difference.degrees_of_freedom * growth
            standard_errors = float(special.stdtrit(degrees, 1 - self.error_rate / 2))
            return standard_errors * math.sqrt(variance / growth)
        standard_errors = self._errors_of_a_sequence(difference.even_units * growth)
        # The variance of a rare metric rests on few units, so the margin widens as Student's does.
        degrees = max(1.0, 2 * difference.fewest_units * growth * difference.informative_share)
        standard_errors *= 1 + _WIDENING / degrees
        return standard_errors * math.sqrt(variance / growth)

    def decides(self, difference: Difference, growth: float = 1.0) -> bool:
        """Whether the arms are large enough for a verdict, and the interval lies clear of zero."""
        has_enough = difference.fewest_units * growth >= least_units(difference)
        return has_enough and abs(difference.value) > self.margin(difference, growth)

    def growth_needed(self, difference: Difference) -> float | None:
        """Returns how many times as many units would decide this difference.

        Returns None if even MAX_GROWTH times as many would not.
        """
        too_few = 1.0
        enough = float(MAX_GROWTH)
        if not self.decides(difference, enough):
            return None
        while enough > too_few * _GROWTH_PRECISION:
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
        # `time` is the paper's t times rho squared, with rho tuned for _NARROWEST_AT_UNITS.
        evidence = -2 * math.log(self.error_rate)
        time = (evidence + math.log(evidence + 1)) * units / _NARROWEST_AT_UNITS
        return math.sqrt((time + 1) / time * (math.log(time + 1) + evidence))


def least_units(difference: Difference) -> float:
    """Returns the units that each arm needs for a verdict. With fewer, a mean is far from normal."""
    share = difference.informative_share
    return max(LEAST_UNITS, LEAST_INFORMATIVE_UNITS / share) if share else LEAST_UNITS


def _is_lopsided(difference: Difference) -> bool:
    """Whether Welch's interval would err too often. In even arms, the two skews cancel."""
    share = difference.informative_share
    is_uneven = difference.most_units > _UNEVEN_FACTOR * difference.fewest_units
    is_rare = share < _RARE_SHARE and share * difference.fewest_units < _FEW_INFORMATIVE_UNITS
    return is_uneven and is_rare


def split_p_value(counts: Sequence[int], shares: Sequence[float]) -> float:
    """Returns the chance that arms' sizes lie at least this far from their planned shares by luck.

    Two arms get the exact binomial test, and more get the chi-squared test.
    """
    total = sum(counts)
    if not total:
        return 1.0
    planned = np.array(shares, np.float64) / sum(shares)
    if len(counts) == 2:  # The exact test also holds for the first few units of a small arm.
        tails = special.betainc(np.maximum(counts, 1), total - np.array(counts) + 1, planned)
        return min(1.0, 2 * float(np.where(counts, tails, 1.0).min()))
    expected = planned * total
    return float(special.chdtrc(len(counts) - 1, ((counts - expected) ** 2 / expected).sum()))
