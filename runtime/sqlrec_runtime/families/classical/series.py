"""Turns dated values into a series of even steps, each a fixed number of months, days or seconds.

The step is inferred from the dates, and gaps are filled in. A step's *stamp* is the time by which
the series names it. A step is *closed* if it recurs in a calendar cycle and never has a row, as a
shop's Sundays do.
"""

from dataclasses import dataclass

import numpy as np

from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.families.classical.periods import (
    CLOCK_CHANGE,
    Clock,
    Periods,
    zone_of_moving_midnights,
)
from sqlrec_runtime.features.kinds.moments import Times
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Notice

_SHORTEST_MONTH = np.timedelta64(28, "D")
# Stamps whose times of day differ by no more than this may still be whole days apart.
_CLOCK_LEEWAY = np.timedelta64(2, "h")
_HOUR_SECONDS = 3600
_DAY_SECONDS = 86_400
_WEEK_SECONDS = 604_800
_CHANCE = 0.05  # Recurring gaps count as closed if chance explains less than this share of them.
# If a smaller share of the steps has a row, that is a sign of uneven times and not of opening
# hours, so no step counts as closed.
_LEAST_OPEN_SHARE = 0.1


@dataclass(frozen=True)
class Steps:
    """Step n starts at first + n * stride on the local clock. `first` is a month, a day or a second."""

    first: np.datetime64
    stride: int
    # The time from a step's start to its stamp. A negative shift counts back from the step's end.
    shift: np.timedelta64

    @classmethod
    def of(cls, times: np.ndarray) -> "Steps":
        """Infers the steps from distinct local times in ascending order."""
        days = times.astype("datetime64[D]")
        clocks = times - days
        if np.ptp(clocks) > _CLOCK_LEEWAY or not np.diff(days).all():
            return cls(times[0], _stride(times), np.timedelta64(0, "s"))
        months = days.astype("datetime64[M]")
        stride = _stride(months)
        if _is_one_day_of_the_month(days - months):
            return cls(months[0], stride, times[0] - months[0])
        # A month or a quarter that is stamped with its last day ends there.
        if _is_one_day_of_the_month(days - (months + 1)):
            return cls(months[0] + 1 - stride, stride, times[0] - (months[0] + 1))
        return cls(days[0], _stride(days), clocks.min())

    def starts(self, count: int) -> np.ndarray:
        return (self.first + self.stride * np.arange(count)).astype("datetime64[s]")

    def stamps(self, count: int) -> np.ndarray:
        """Returns the stamps of the first `count` steps."""
        bounds = self.starts(count + 1)
        return (bounds[1:] if self.shift < np.timedelta64(0) else bounds[:-1]) + self.shift

    def numbers(self, times: np.ndarray) -> np.ndarray:
        """Returns the number of the step in which each time lies."""
        return (times.astype(self.first.dtype) - self.first).astype(np.int64) // self.stride

    def periods(self, count: int, clock: Clock) -> Periods:
        return Periods(clock, self.starts(count + 1), self.stamps(count + 1))

    @property
    def length(self) -> np.timedelta64:
        """The duration of the first step."""
        return np.diff(self.starts(count=2))[0]

    @property
    def is_whole_days(self) -> bool:
        return self._unit != "s"

    @property
    def cycles(self) -> list[int]:
        """The lengths of the calendar's cycles that are a whole number of steps, shortest first."""
        in_units = {"M": [12], "D": [7], "s": [_HOUR_SECONDS, _DAY_SECONDS, _WEEK_SECONDS]}
        lengths = in_units[self._unit]
        return [
            length // self.stride
            for length in lengths
            if length > self.stride and length % self.stride == 0
        ]

    @property
    def usual_seasons(self) -> list[int]:
        """The seasons to look for: the cycles, and for days and weeks also roughly a year."""
        if self._unit == "D" and self.stride in (1, 7, 14, 28):
            return [*self.cycles, 365 // self.stride]
        return self.cycles

    @property
    def _unit(self) -> str:
        return np.datetime_data(self.first.dtype)[0]


@dataclass(frozen=True)
class Series:
    steps: Steps
    clock: Clock
    values: np.ndarray  # For every step from the first to the last
    closed: np.ndarray  # For each step of a cycle, whether it never has a row

    def is_closed(self, count: int) -> np.ndarray:
        """Returns a mask of the closed steps among the first `count`."""
        return np.resize(self.closed, count)


def even_series(column: str, times: Times, values: np.ndarray, zone: str | None) -> Series:
    """Returns the values as an even series, in which straight lines bridge the gaps.

    `column` names the dates in messages. `zone` is the time zone of the series' days and hours, if
    it is known.

    Raises an Error if a date repeats, or if the dates are too few or too uneven.
    """
    undated = int(np.isnat(times.utc).sum())
    if undated:
        emit(Notice(f"Skipped {count_of(undated, 'row')} with no date in {column}."))
    order = np.argsort(times.utc)[: len(values) - undated]
    stamps = times.utc[order]
    repeated = stamps[1:][stamps[1:] == stamps[:-1]]
    if len(repeated):
        raise Error(
            f"{column} is {spelled_time(repeated[0])} in several rows, and a series has one value at "
            f"a time. Sum them with GROUP BY {column}, or select one series."
        )
    if len(stamps) < 2:
        raise Error(f"A series needs at least two dates in {column}. Select more rows.")
    times = Times(stamps, times.is_zoned[order])
    clock = _clock_of(times, zone)
    if times.is_zoned.any():
        text = f"Days and hours are those of the time zone {clock.zone}."
        emit(Notice(f"{text} For another, set model.time_zone."))
    # When the clocks go back, an hour occurs twice, and gets the mean of its two values.
    stamps, positions = np.unique(clock.local(times), return_inverse=True)
    means = np.bincount(positions, values[order]) / np.bincount(positions)
    steps = Steps.of(stamps)
    numbers = steps.numbers(stamps)
    length = int(numbers[-1]) + 1
    closed = _closed_steps(numbers, steps.cycles)
    closed_count = int(_occurrences(len(closed), length)[closed].sum())
    gaps = length - len(stamps) - closed_count
    if gaps > len(stamps):
        raise Error(
            f"The dates in {column} are not evenly spaced, or most are missing. Round them to "
            "hours, days or months in the query, and give each a value. If they follow the clocks "
            "of a time zone, name it in model.time_zone."
        )
    if closed_count:
        example = spelled_time(steps.stamps(len(closed))[closed.argmax()])
        text = f"The same {closed.sum():,} of every {len(closed):,} steps never have a row"
        text = f"{text}, such as {example}, so their forecast is NULL."
        emit(Notice(f"{text} If no row means 0, add those rows."))
    if gaps and not steps.is_whole_days:  # An hour that the clocks skipped is not lacking.
        is_lacking = ~np.resize(closed, length)
        is_lacking[numbers] = False
        gaps -= int(np.isnat(clock.instants(steps.stamps(length)[is_lacking])).sum())
    if gaps:
        text = f"The series lacks {count_of(gaps, 'date')}, filled in from the neighbours."
        emit(Notice(f"{text} If no row means 0, add those rows."))
    return Series(steps, clock, np.interp(np.arange(length), numbers, means), closed)


def _clock_of(times: Times, zone: str | None) -> Clock:
    """Chooses the clock on which the steps are even. `times` are in ascending order."""
    if not times.is_zoned.any():
        return Clock(zone=zone or "UTC")
    steps_in_utc = Steps.of(times.utc)
    if zone is None:
        zone = zone_of_moving_midnights(times.utc)
        has_long_steps = zone is not None or steps_in_utc.length > 2 * CLOCK_CHANGE
        return Clock(zone=zone or "UTC", stamps_may_move=bool(has_long_steps))
    clock = Clock(zone=zone)
    local = np.unique(clock.local(times))
    # Readings that keep to UTC, such as every sixth hour, are uneven on a clock that has changed.
    if len(local) < 2 or Steps.of(local).length < steps_in_utc.length:
        return Clock()
    return clock


def spelled_time(time: np.datetime64) -> str:
    return str(time).removesuffix("T00:00:00").replace("T", " ")


def _stride(units: np.ndarray) -> int:
    """Returns the largest step that divides all gaps between the times, in their own unit."""
    return int(np.gcd.reduce(np.diff(units).astype(np.int64)))


def _is_one_day_of_the_month(offsets: np.ndarray) -> bool:
    return bool((offsets == offsets[0]).all() and abs(offsets[0]) < _SHORTEST_MONTH)


def _closed_steps(numbers: np.ndarray, cycles: list[int]) -> np.ndarray:
    """Returns a mask over a calendar cycle of the steps that never have a row.

    `numbers` are the steps that have rows. If no step is closed, the mask is a single False.
    """
    length = int(numbers[-1]) + 1
    closed = np.zeros(1, bool)
    if len(numbers) < _LEAST_OPEN_SHARE * length:
        return closed
    for cycle in cycles:
        occurrences = _occurrences(cycle, length)
        is_empty = np.bincount(numbers % cycle, minlength=cycle) == 0
        was_closed = np.resize(closed, cycle)
        is_new = is_empty & ~was_closed & (occurrences >= 2)
        if not is_new.any():
            continue
        gap_rate = 1 - len(numbers) / occurrences[~(was_closed | is_new)].sum()
        # How many such steps there would be if the other gaps fell at random
        by_chance = (gap_rate ** occurrences[~was_closed & (occurrences >= 2)]).sum()
        if by_chance < _CHANCE * is_new.sum():
            closed = was_closed | is_new
    return closed


def _occurrences(cycle: int, length: int) -> np.ndarray:
    """How often each step of a cycle occurs in a series of this length."""
    return length // cycle + (np.arange(cycle) < length % cycle)
