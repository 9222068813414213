"""The periods that the console's charts cover, such as the last hour or week.

A `Period` is the viewer's choice, and a `Window` is the span of time that it stands for now, cut
into the chart's steps. Times are microseconds since 1970.
"""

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
    """A span of `steps` steps, each `step` long. The last step is unfinished, and ends at `until`."""

    since: int
    until: int
    step: int
    steps: int

    @property
    def earlier(self) -> "Window":
        """The window before this one, cut short at the same point so that the two compare."""
        length = self.step * self.steps
        return self._replace(since=self.since - length, until=self.until - length)


class Period(NamedTuple):
    name: PeriodName
    utc_offset_minutes: int  # The viewer's, whose days begin at their own midnight

    def window_until(self, now: int) -> Window:
        """Returns the window that ends now. Its steps begin at round times in the viewer's zone."""
        step, steps = _STEPS[self.name]
        offset = round(self.utc_offset_minutes * MINUTE / QUARTER_HOUR) * QUARTER_HOUR
        last_step = now - (now + offset) % step
        return Window(last_step - (steps - 1) * step, now, step, steps)

    def window_between(self, start: int, now: int) -> Window:
        """Returns the window for data that is known only from `start` on.

        If a shorter period covers all of that data, its window is taken, for its finer steps.
        """
        full_window = self.window_until(now)
        for name in _STEPS:
            window = self._replace(name=name).window_until(now)
            if full_window.since < window.since <= start:
                return window
        return full_window
