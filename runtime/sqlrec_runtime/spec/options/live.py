"""The options of the statements that read the live store, where a server logs events and lists."""

from typing import Annotated

from pydantic import AfterValidator

from sqlrec_runtime.spec.options.declaration import OptionGroup, option
from sqlrec_runtime.spec.values.durations import seconds_of_length
from sqlrec_runtime.spec.values.moments import SECOND, microseconds_of, wall_clock

_EARLIEST = -(2**62)  # A time before any row, in microseconds since 1970


def _first_time(since: str | float) -> int:
    """Converts a time, or a length of time before now, to microseconds since 1970."""
    try:
        return microseconds_of(since)
    except ValueError:
        pass
    try:
        return max(wall_clock() - round(seconds_of_length(since) * SECOND), _EARLIEST)
    except ValueError:
        raise ValueError(
            "give a time such as '2026-03-14 20:00', or a length such as '1 day'"
        ) from None


def _checked(since: str | float) -> str | float:
    _first_time(since)
    return since


class LiveOptions(OptionGroup):
    since: Annotated[str | int | float, AfterValidator(_checked)] | None = option(
        None,
        "Read only the rows since this time in UTC, or those of the last stretch of this length, "
        "such as '1 day'.",
    )

    def first_time(self) -> int:
        """The earliest time to read, in microseconds since 1970."""
        return _EARLIEST if self.since is None else _first_time(self.since)
