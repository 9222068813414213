"""Regular expressions for the ways of writing a date as text. Python and RE2 read them alike.

`data/dates.py` parses dates with them. They are kept apart from it so that a date can be recognized
without importing Arrow.
"""

import re
from typing import Literal

DateOrder = Literal["dmy", "mdy", "ymd"]
DATE_ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")

MONTH_NAME = (
    "(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
WEEKDAY_NAME = "(?i:(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?)"
ZONE = r"(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)"  # A time zone, such as Z or +01:00
# A time such as 9:30, 09:30:00.5 or 9:30 PM, with any zone. The group `half` is AM or PM.
_CLOCK = (
    r"(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    rf" ?(?P<half>[AaPp][Mm])? ?(?P<zone>{ZONE})?"
)
TIME_OF_DAY = rf"(?:T|,? +){_CLOCK}"  # A time, with the separator between the date and it

# The groups `left`, `middle` and `right` are numbers whose meaning depends on the DateOrder.
DAY_SHAPES = {
    "year first": [r"(?P<year>\d{4})[-/.](?P<month>\d{1,2})[-/.](?P<day>\d{1,2})"],
    "year last": [r"(?P<left>\d{1,2})(?P<mark>[-/.])(?P<middle>\d{1,2})[-/.](?P<year>\d{4})"],
    "short year": [
        r"(?P<left>\d{1,2})/(?P<middle>\d{1,2})/(?P<right>\d\d)",
        r"(?P<left>\d\d)[-.](?P<middle>\d\d)[-.](?P<right>\d\d)",
    ],
    "named month": [
        rf"(?P<day>\d{{1,2}})\.?[- ](?P<name>{MONTH_NAME})[-, ]+(?P<year>(?:\d\d)?\d\d)",
        rf"(?P<name>{MONTH_NAME})\.? (?P<day>\d{{1,2}}),? (?P<year>\d{{4}})",
    ],
}
# A month stands for its first day.
MONTH_SHAPES = [
    r"(?P<year>\d{4})[-/](?P<month>\d{1,2})",
    r"(?P<month>\d{1,2})[-/](?P<year>\d{4})",
    rf"(?P<name>{MONTH_NAME})\.?[-, ]+(?P<year>\d{{4}})",
]
# As web servers write a time, 06/Feb/2026:09:30:00 +0000, and as C does, Feb  6 09:30:00 2026
LOG_SHAPES = [
    rf"(?P<day>\d{{1,2}})/(?P<name>{MONTH_NAME})/(?P<year>\d{{4}})(?:[: ]{_CLOCK})?",
    rf"(?P<name>{MONTH_NAME}) +(?P<day>\d{{1,2}}) {_CLOCK} (?P<year>\d{{4}})",
]


def date_pattern(*shapes: str) -> str:
    """A pattern without groups for a date, with or without a time of day.

    `shapes` are keys of DAY_SHAPES. If there are none, the pattern matches every shape.
    """
    shape_names = shapes or DAY_SHAPES
    days = "|".join(pattern for shape in shape_names for pattern in DAY_SHAPES[shape])
    return re.sub(r"\?P<\w+>", "?:", f"(?:{days})(?:{TIME_OF_DAY})?")
