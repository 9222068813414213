"""When each step of a forecast begins, also where days begin at a local midnight.

A database gives instants in UTC and not their zone, so the zone is told from the series itself.
"""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from sqlrec_runtime.features.kinds.moments import Times

# Python's dates end a little beyond these.
_EARLIEST, _LATEST = np.datetime64("0002-01-01", "s"), np.datetime64("9990-01-01", "s")
_WEEKS_COMPARED = 106


@dataclass(frozen=True)
class Periods:
    """Step n lasts from starts[…, n] until starts[…, n + 1].

    Row 0 is on the local clock. Row 1 is in UTC, for the likeliest zone. Any later rows are for the
    other zones that fit the series, whose clocks change on other days or never.
    """

    starts: np.ndarray

    @classmethod
    def of(cls, local_starts: np.ndarray, zones: list[ZoneInfo]) -> "Periods":
        in_utc = [_in_utc(local_starts, zone) for zone in zones] or [local_starts]
        return cls(np.stack([local_starts, *in_utc]))

    def numbers(self, times: Times) -> np.ndarray:
        """The step that holds each time. It is -1 before the first."""
        local_starts, likeliest, *others = self.starts
        numbers = np.searchsorted(likeliest, times.utc, "right") - 1
        # An instant that is a midnight in another of the zones is surely meant as that day.
        for starts in others:
            is_start = times.is_zoned & np.isin(times.utc, starts)
            numbers[is_start] = np.searchsorted(starts, times.utc[is_start])
        is_date = times.is_date
        numbers[is_date] = np.searchsorted(local_starts, times.utc[is_date], "right") - 1
        return numbers


def midnight_zones(times: Times) -> list[ZoneInfo]:
    """The zones in which each time starts a day, likeliest first, and one for each set of rules."""
    instants = times.utc[~np.isnat(times.utc)]
    # Times without a zone are taken as they are, unless their hour moves as UTC's does.
    has_one_clock = len(np.unique(instants - instants.astype("datetime64[D]"))) == 1
    if not len(instants) or (has_one_clock and not times.is_zoned.any()):
        return []
    moments = _moments(instants)
    weeks = [max(moments) + timedelta(weeks=count) for count in range(_WEEKS_COMPARED)]
    by_rules = defaultdict(list)
    for zone in map(ZoneInfo, sorted(available_timezones() - {"localtime"})):
        if all(_starts_a_day(moment, zone) for moment in moments):
            offsets = tuple(week.astimezone(zone).utcoffset() for week in weeks)
            by_rules[offsets].append(zone)

    def likelihood(offsets: tuple[timedelta | None, ...]) -> tuple[bool, bool, int]:
        """UTC comes first. Then come clocks that change, under the rules that most zones share."""
        return not any(offsets), len(set(offsets)) > 1, len(by_rules[offsets])

    zones = [by_rules[offsets][0] for offsets in sorted(by_rules, key=likelihood, reverse=True)]
    # Across the date line, the same instant starts another day.
    dates = [moments[0].astimezone(zone).date() for zone in zones]
    return [zone for zone, date in zip(zones, dates, strict=True) if date == dates[0]]


def local_dates(instants: np.ndarray, zone: ZoneInfo) -> np.ndarray:
    """The date whose start is nearest to each instant."""
    noons = _moments(instants + np.timedelta64(12, "h"))
    return np.array([noon.astimezone(zone).date() for noon in noons], "datetime64[s]")


def _starts_a_day(moment: datetime, zone: ZoneInfo) -> bool:
    """Where clocks skip midnight, a day starts at one o'clock."""
    just_before = moment - timedelta(seconds=1)
    return moment.astimezone(zone).date() != just_before.astimezone(zone).date()


def _moments(instants: np.ndarray) -> list[datetime]:
    return [each.replace(tzinfo=UTC) for each in instants.clip(_EARLIEST, _LATEST).tolist()]


def _in_utc(local_times: np.ndarray, zone: ZoneInfo) -> np.ndarray:
    offsets = [zone.utcoffset(each) for each in local_times.clip(_EARLIEST, _LATEST).tolist()]
    return local_times - np.array(offsets, "timedelta64[s]")
