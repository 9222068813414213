"""The periods that the console's charts cover. Times are microseconds since 1970."""

from typing import Literal, NamedTuple

from sqlrec_runtime.spec.values.moments import DAY, SECOND

MINUTE = 60 * SECOND
QUARTER_HOUR = 15 * MINUTE
HOUR = 60 * MINUTE

PeriodName = Literal["hour", "day", "week", "month"]
# The length of a step, and how many there are
_STEPS: dict[PeriodName, tuple[int, int]] = {
    "hour": (MINUTE, 60),
    "day": (HOUR, 24),
    "week": (6 * HOUR, 28),
    "month": (DAY, 30),
}


class Window(NamedTuple):
    """Its last step is still going on."""

    since: int
    until: int
    step: int
    steps: int

    @property
    def earlier(self) -> "Window":
        """The one before it, cut short at the same point so that the two compare."""
        length = self.step * self.steps
        return self._replace(since=self.since - length, until=self.until - length)


class Period(NamedTuple):
    name: PeriodName
    utc_offset_minutes: int  # The viewer's, whose days begin at their own midnight

    def window_until(self, now: int) -> Window:
        step, steps = _STEPS[self.name]
        offset = round(self.utc_offset_minutes * MINUTE / QUARTER_HOUR) * QUARTER_HOUR
        last_step = now - (now + offset) % step
        return Window(last_step - (steps - 1) * step, now, step, steps)

    def window_between(self, start: int, now: int) -> Window:
        """For what is known only from `start` on. A shorter period that covers that has finer steps."""
        own = self.window_until(now)
        windows = (self._replace(name=name).window_until(now) for name in _STEPS)
        return next((each for each in windows if own.since < each.since <= start), own)
