"""Builds the result of TO COMPARE and SHOW EXPERIMENT: a row for each metric and arm, and notes.

An arm is one variant of an A/B test, and a unit is what was assigned to an arm, usually a user.
Each arm is compared with the control. `moments.py` estimates the differences and `intervals.py`
their margins. This module adds the verdicts, and checks that the split of the units is sound.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlrec_runtime.errors import count_of, listing
from sqlrec_runtime.experiments.assignment import CONTROL, TREATMENT
from sqlrec_runtime.experiments.intervals import (
    BROKEN_SPLIT,
    ERROR_RATE,
    LEAST_UNITS,
    MAX_GROWTH,
    Intervals,
    least_units,
    split_p_value,
)
from sqlrec_runtime.experiments.moments import Difference, Moments, differences, paired_difference
from sqlrec_runtime.spec.events import Notice

WINS = "wins"  # The one metric of an interleaving experiment


class Row(NamedTuple):
    """One row of the result. The control's row ends with its mean."""

    metric: str
    arm: str
    units: int
    mean: float | None
    difference: float | None = None  # From the control
    low: float | None = None  # The ends of the difference's confidence interval
    high: float | None = None
    lift: float | None = None  # The difference, relative to the control's mean
    verdict: str | None = None  # higher, lower, undecided or invalid


@dataclass
class Comparison:
    rows: list[Row] = field(default_factory=list)
    notes: list[Notice] = field(default_factory=list)

    def warn(self, text: str) -> None:
        self.notes.append(Notice(text, warning=True))


@dataclass(frozen=True)
class Design:
    """How the experiment was planned, and the words that its notes use."""

    shares: Mapping[str, float]  # Each arm's planned share, in the order of their names
    control: str
    is_final: bool = False  # Whether this is the one planned look at the result
    noun: str = "unit"  # What the notes call a unit
    # The advice that ends the warning of a broken split
    if_broken: str = (
        "Find where units were lost, or give the plan in compare.shares, in this order."
    )


def compare_arms(
    units: Mapping[str, int], metrics: Mapping[str, Mapping[str, Moments]], design: Design
) -> Comparison:
    """Compares each arm with the control, on each metric.

    `units` counts each arm's units. `metrics` has the moments by metric and then by arm. Those may
    count fewer units, where the metric is NULL.
    """
    comparison = Comparison()
    treatments = [arm for arm in design.shares if arm != design.control]
    # Bonferroni's correction for comparing several arms with one control
    intervals = Intervals(ERROR_RATE / len(treatments), design.is_final)
    is_split_sound = _check_split(units, design, comparison)
    for metric, arms in metrics.items():
        is_valid = _check_nulls(metric, arms, units, design, comparison) and is_split_sound
        judge = _Judge(comparison, intervals, sum(units.values()), design.noun, is_valid)
        control = arms[design.control]
        comparison.rows.append(Row(metric, design.control, control.units, control.mean))
        difference_by_arm = differences(arms, design.control)
        for arm in treatments:
            row = Row(metric, arm, arms[arm].units, arms[arm].mean)
            title = metric if len(treatments) == 1 else f"{metric} in {arm}"
            judge.add(row, control, difference_by_arm.get(arm), title)
    return comparison


def compare_wins(wins: Mapping[str, int], users: int, is_final: bool) -> Comparison:
    """Compares the two arms of an interleaving experiment, in which each user saw items of both.

    `wins` counts, for each arm, the users who had more events on its items than on the other's.
    """
    control, treatment = (
        Row(WINS, arm, users, wins[arm] / users if users else None) for arm in (CONTROL, TREATMENT)
    )
    comparison = Comparison([control])
    judge = _Judge(comparison, Intervals(ERROR_RATE, is_final), users, "user", is_valid=True)
    judge.add(treatment, control, paired_difference(wins[TREATMENT], wins[CONTROL], users), WINS)
    return comparison


@dataclass(frozen=True)
class _Judge:
    """Gives one metric's rows their intervals and verdicts, and adds them to `comparison`."""

    comparison: Comparison
    intervals: Intervals
    all_units: int
    noun: str
    is_valid: bool  # False makes every verdict "invalid".

    def add(
        self, row: Row, control: Row | Moments, difference: Difference | None, title: str
    ) -> None:
        """Adds an arm's row with its difference and verdict. An undecided one gets a note."""
        if difference is not None:
            row = row._replace(difference=difference.value)
            # Units that all agree show no spread, and an interval of no width would be untrue.
            if difference.variance or self.intervals.decides(difference):
                margin = self.intervals.margin(difference)
                row = row._replace(low=difference.value - margin, high=difference.value + margin)
        elif row.mean is not None and control.mean is not None:
            row = row._replace(difference=row.mean - control.mean)
        if row.difference is not None and control.mean:
            row = row._replace(lift=row.difference / abs(control.mean))
        if not self.is_valid:
            verdict = "invalid"
        elif difference is not None and self.intervals.decides(difference):
            verdict = "higher" if difference.value > 0 else "lower"
        else:
            verdict = "undecided"
            reason = self._why_undecided(difference, row.units, control.units)
            self.comparison.notes.append(Notice(f"{title} is undecided. {reason}"))
        self.comparison.rows.append(row._replace(verdict=verdict))

    def _why_undecided(self, difference: Difference | None, *arm_sizes: int) -> str:
        """Says why there is no verdict and, where it can, how many more units one would need."""
        units = f"{self.noun}s"
        fewest_units = min(arm_sizes)
        if self.all_units and not any(arm_sizes):
            return f"It is NULL for all {units}."
        if difference is None and fewest_units > 1:
            return "Its denominator adds up to 0 in an arm."
        if difference is None:
            return f"A verdict needs {LEAST_UNITS} {units} in each arm."
        if not difference.variance and not difference.value:
            return f"It is the same for all {units}."
        sentences = []
        least = least_units(difference)
        if fewest_units < least:
            cause = "It is rare or skewed, so a" if least > LEAST_UNITS else "A"
            sentences.append(f"{cause} verdict needs {_rounded_up(least):,} {units} in each arm.")
        growth = self.intervals.growth_needed(difference)
        if growth is None:
            more = f"over {MAX_GROWTH:,} times as many {units}"
        else:
            more = f"about {_rounded_up((growth - 1) * self.all_units):,} more {units} in all"
        return " ".join([*sentences, f"The present difference would need {more}."])


def _check_split(units: Mapping[str, int], design: Design, comparison: Comparison) -> bool:
    """Whether the arms' sizes fit their planned shares. If they do not, adds a warning."""
    counts = {arm: units[arm] for arm in design.shares}
    p_value = split_p_value(list(counts.values()), list(design.shares.values()))
    if p_value >= BROKEN_SPLIT:
        return True
    total = sum(design.shares.values())
    planned = listing(f"{100 * share / total:.3g}%" for share in design.shares.values())
    comparison.warn(
        f"The split is broken, so every verdict is invalid. The {design.noun}s are "
        f"{_by_arm(counts)}, where {planned} were planned ({_as_p(p_value)}). {design.if_broken}"
    )
    return False


def _check_nulls(
    metric: str,
    arms: Mapping[str, Moments],
    units: Mapping[str, int],
    design: Design,
    comparison: Comparison,
) -> bool:
    """Warns of units whose metric is NULL, and returns whether the metric is still valid.

    It is invalid if it is NULL more often in one arm, since the arms' remaining units are then no
    longer alike.
    """
    counts = {name: arm.units for name, arm in arms.items()}
    null_count = sum(units.values()) - sum(counts.values())
    if not null_count:
        return True
    advice = "If NULL means none, make it 0 with coalesce in the query."
    nulls = {arm: units[arm] - count for arm, count in counts.items()}
    sizes = [units[arm] for arm in counts]
    p_value = min(split_p_value(list(each.values()), sizes) for each in (counts, nulls))
    if p_value >= BROKEN_SPLIT:
        left_out = count_of(null_count, design.noun)
        comparison.warn(f"{metric} leaves out {left_out} where it is NULL, as avg does. {advice}")
        return True
    comparison.warn(
        f"{metric} is invalid, since it is NULL more often in one arm than in another: "
        f"{_by_arm(nulls)} ({_as_p(p_value)}). {advice}"
    )
    return False


def _by_arm(counts: Mapping[str, int]) -> str:
    """Spells each arm's count. Quotes reveal a name that is empty, or that differs only by a space."""
    return listing(f"{count:,} in {arm[:60]!r}" for arm, count in counts.items())


def _as_p(p_value: float) -> str:
    return f"p = {p_value:.1g}" if p_value > 1e-9 else "p < 1e-9"


def _rounded_up(count: float) -> int:
    """Rounds up to two significant digits, since more would claim too much precision."""
    step = 10 ** max(0, len(str(math.ceil(count))) - 2)
    return math.ceil(count / step) * step
