"""Maps times to the steps of a forecast, on the clock of the series' time zone.

An *instant* is a time with a zone, held in UTC. A *local* time is what the series' clock shows. A
step's *stamp* is the local time by which the series names it, such as the last day of a month.
"""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
from pydantic import BaseModel, ConfigDict

from sqlrec_runtime.features.kinds.moments import Times
from sqlrec_runtime.spec.values.zones import find_zone

CLOCK_CHANGE = np.timedelta64(1, "h")  # By how much daylight saving time moves a clock
# Python's dates end a little beyond these.
_EARLIEST = np.datetime64("0002-01-01", "s")
_LATEST = np.datetime64("9990-01-01", "s")
_WEEKS_COMPARED = 106  # Zones are told apart by their offsets over the next two years.


class Clock(BaseModel):
    """The clock on which a series counts its steps."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    zone: str = "UTC"
    # If nothing named the series' zone, its stamps may move by an hour on this clock.
    stamps_may_move: bool = False

    def local(self, times: Times) -> np.ndarray:
        """Returns what the clock shows at each time.

        A time without a zone is on this clock already.
        """
        is_instant = times.is_zoned & ~np.isnat(times.utc)
        if self.zone == "UTC" or not is_instant.any():
            return times.utc
        zone = find_zone(self.zone)
        instants, positions = np.unique(times.utc[is_instant], return_inverse=True)
        offsets = [moment.astimezone(zone).utcoffset() for moment in _moments(instants)]
        local = times.utc.copy()
        local[is_instant] += np.array(offsets, "timedelta64[s]")[positions]
        return local

    def instants(self, local: np.ndarray) -> np.ndarray:
        """Returns when the clock first shows each local time, in UTC. A skipped time gives NaT."""
        zone = find_zone(self.zone)
        offsets = [moment.replace(tzinfo=zone).utcoffset() for moment in _moments(local)]
        instants = local - np.array(offsets, "timedelta64[s]")
        exists = self.local(Times(instants, np.ones(len(local), bool))) == local
        return np.where(exists, instants, np.datetime64("NaT", "s"))


@dataclass(frozen=True)
class Periods:
    """On the clock, step n lasts from starts[n] until starts[n + 1], and stamps[n] names it."""

    clock: Clock
    starts: np.ndarray
    stamps: np.ndarray

    def numbers(self, times: Times) -> np.ndarray:
        """Returns the number of the step that holds each time, or -1 before the first step."""
        local = self.clock.local(times)
        numbers = np.searchsorted(self.starts, local, "right") - 1
        if self.clock.stamps_may_move:
            for moved in (local - CLOCK_CHANGE, local + CLOCK_CHANGE):
                is_stamp = times.is_zoned & np.isin(moved, self.stamps)
                numbers[is_stamp] = np.searchsorted(self.stamps, moved[is_stamp])
        return numbers


def zone_of_moving_midnights(instants: np.ndarray) -> str | None:
    """Guesses the time zone of daily instants whose hour in UTC moves with daylight saving time.

    Returns a zone in which each instant starts a day, or None. One fixed hour is no evidence, since
    nearly every hour is midnight somewhere.
    """
    # Daylight saving time gives midnight two times of day in UTC, or three if the rules changed.
    if len(np.unique(instants - instants.astype("datetime64[D]"))) not in (2, 3):
        return None
    moments = _moments(instants)
    weeks = [max(moments) + timedelta(weeks=count) for count in range(_WEEKS_COMPARED)]
    by_rules = defaultdict(list)
    for zone in map(ZoneInfo, sorted(available_timezones() - {"localtime"})):
        if all(_starts_a_day(moment, zone) for moment in moments):
            offsets = tuple(week.astimezone(zone).utcoffset() for week in weeks)
            by_rules[offsets].append(zone.key)
    # Where the zones differ in the future, the rules that most of them share are the likeliest.
    return max(by_rules.values(), key=len)[0] if by_rules else None


def _starts_a_day(moment: datetime, zone: ZoneInfo) -> bool:
    """Whether the date changes at this moment.

    Where clocks skip midnight, that is at one o'clock.
    """
    just_before = moment - timedelta(seconds=1)
    return moment.astimezone(zone).date() != just_before.astimezone(zone).date()


def _moments(instants: np.ndarray) -> list[datetime]:
    return [each.replace(tzinfo=UTC) for each in instants.clip(_EARLIEST, _LATEST).tolist()]
