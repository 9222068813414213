"""Parses lengths of time such as '7 days', and defines the units of Unix times."""

import re

DAY_SECONDS = 86_400
UNIX_SECONDS = (3 * 10**8, 4 * 10**9)  # The range of a plausible Unix time: 1979 to 2096
# The name of each unit, by how many of it make a second
UNIX_UNITS = {1: "seconds", 10**3: "milliseconds", 10**6: "microseconds", 10**9: "nanoseconds"}
# Each key is a regular expression for a unit's spellings.
_SECONDS_BY_UNIT = {
    "ms|milliseconds?": 0.001,
    "s|secs?|seconds?": 1,
    "mins?|minutes?": 60,
    "h|hrs?|hours?": 3600,
    "d|days?": DAY_SECONDS,
    "w|weeks?": 7 * DAY_SECONDS,
    "months?": 30 * DAY_SECONDS,
    "y|years?": 365 * DAY_SECONDS,
}
# Matches one part of a length, such as '1.5 hours'
_COUNT_AND_UNIT = re.compile(r"(\d{1,15}(?:\.\d{1,15})?)\s*([a-z]+)\s*", re.ASCII)
_ADVICE = (
    "give a number, or a length such as '7 days', in seconds, minutes, hours, days, weeks, "
    "months or years"
)


def seconds_in(text: str) -> float:
    """The seconds in '90 minutes' or '1 day 12 hours'. Other text raises a ValueError."""
    text = text.strip().lower()
    if not text or _COUNT_AND_UNIT.sub("", text):
        raise ValueError(_ADVICE)
    return sum(float(count) * _seconds_of(unit) for count, unit in _COUNT_AND_UNIT.findall(text))


def seconds_of_length(length: object) -> float:
    """The seconds in an option's length of real time, given as text with a unit or as a number.

    Raises a ValueError for anything else. A bare number under 60 is refused too, since its writer
    probably meant a larger unit.
    """
    if isinstance(length, str) and re.fullmatch(r"[0-9]{1,14}", length):
        length = int(length)
    if isinstance(length, str):
        seconds = seconds_in(length)
        if seconds > 0:
            return seconds
    if isinstance(length, bool) or not isinstance(length, int | float) or not 0 < length < 1e15:
        raise ValueError("give a length above 0, such as '30 minutes'")
    if length < 60:
        raise ValueError("a bare number is in seconds. Write the unit, as in '7 days'")
    return length


def _seconds_of(unit: str) -> float:
    for spellings, seconds in _SECONDS_BY_UNIT.items():
        if re.fullmatch(spellings, unit):
            return seconds
    raise ValueError(_ADVICE)
